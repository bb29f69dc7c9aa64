"""The host's answer to what an undo would do."""

from pydantic import BaseModel

from gemma_forge.protocol.undo_obstacles import Effects, Obstacle


class UndoPreview(BaseModel, frozen=True):
    obstacles: list[Obstacle] = []
    effects: list[Effects] = []
    leftovers: dict[str, str] = {}  # by path or package: why it stays although its fix goes
    in_doubt: dict[str, str] = {}  # by what may be someone else's work: what becomes of it
