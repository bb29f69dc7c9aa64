"""Handlers for listing and undoing kept changes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict

from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.checkpoint.open_change import SessionConfig
from gemma_forge.on_host.store import kept_changes, store_dir
from gemma_forge.on_host.undo import undoing
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.changes import ChangeMetadata
from gemma_forge.protocol.messages.undo import (
    Format1Hints,
    Kept,
    ListKept,
    PreviewUndo,
    Share,
    UndoFixes,
    UndoPreview,
    UndoResult,
)


def routes(checkpoints: Checkpoints) -> list[Route]:
    def undo(request: UndoFixes) -> UndoResult:
        done = checkpoints.change.take_back(_as_dicts(request.shares))
        return UndoResult(tuple(done["edited"]), tuple(done["left"]))

    return [
        ListKept.answered_by(lambda _: tuple(map(_kept, kept_changes.names()))),
        PreviewUndo.answered_by(_preview),
        UndoFixes.answered_by(undo),
    ]


def _kept(name: str) -> Kept:
    change = kept_changes.load(name)
    return Kept(
        name,
        codec.from_json(ChangeMetadata, change.label),
        frozenset(kept_changes.edited_paths(change)),
        knows_each_fix=change.by_fix is not None,
    )


def _preview(request: PreviewUndo) -> UndoPreview:
    if store_dir.manifest():
        raise OSError("a run has a change open, so what an undo would do is not known yet")
    covered = SessionConfig(app_data=request.app_data, content=request.content).coverage()
    return UndoPreview(**undoing.preview(_as_dicts(request.shares), request.held, covered))


def _as_dicts(shares: Mapping[str, Share]) -> dict[str, dict[str, object]]:
    return {
        name: {"fixes": share.fixes, **asdict(share.format1 or Format1Hints())}
        for name, share in shares.items()
    }
