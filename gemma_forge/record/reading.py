"""Read a run for review, whether it has ended, has crashed or is going on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from gemma_forge import named_secrets, text
from gemma_forge.errors import UsageError
from gemma_forge.record import liveness
from gemma_forge.record.database import parse, query, reporting_damage
from gemma_forge.record.events import Actor, Ending, Kind
from gemma_forge.record.past import UNDO

RUNNING = "running"
CRASHED = "crashed"
LISTED_RUNS = 20
_PROSE = ("reason", "reasoning", "plan", "summary", "fault", "error")  # which may quote the host


@dataclass(frozen=True)
class StoredEvent:
    id: int
    time: datetime
    actor: Actor
    kind: Kind
    text: str
    data: dict[str, Any]


@dataclass(frozen=True)
class StoredRun:
    state_dir: Path
    id: str
    started: datetime
    mode: str
    status: str
    target: str
    summary: dict[str, Any]  # empty until the run has ended

    def events(self, after: int = 0) -> list[StoredEvent]:
        """Without the requests' bodies, which are most of a record."""
        rows = query(
            self.state_dir,
            "SELECT id, time, actor, kind, text, iif(kind = ?, '{}', data) FROM events "
            "WHERE run_id = ? AND id > ? ORDER BY id",
            *(Kind.MODEL_REQUEST, self.id, after),
        )
        with reporting_damage(self.state_dir):
            return [
                StoredEvent(
                    *(n, datetime.fromisoformat(at), Actor(by), Kind(kind)),
                    named_secrets.hide_in_prose(said),
                    without_secrets(parse(self.state_dir, data)),
                )
                for n, at, by, kind, said, data in rows
            ]

    def changes(self) -> list[str]:
        """As JSON, in their order."""
        statement = "SELECT data FROM changes WHERE run_id = ? ORDER BY number"
        return [data for (data,) in query(self.state_dir, statement, self.id)]

    def change_states(self) -> dict[int, str]:
        statement = "SELECT number, state FROM changes WHERE run_id = ?"
        rows = query(self.state_dir, statement, self.id)
        with reporting_damage(self.state_dir):
            return {number: Ending(state) for number, state in rows}

    def request(self, turn: int) -> tuple[Actor, dict[str, Any]]:
        """Who was asked in that turn, and the body that was sent."""
        statement = "SELECT id FROM events WHERE run_id = ? AND kind = ? ORDER BY id"
        ids = query(self.state_dir, statement, self.id, Kind.MODEL_REQUEST)
        if not 1 <= turn <= len(ids):
            raise UsageError(
                f"Run {self.id} has {text.count(len(ids), 'turn')} of a model, so no turn {turn}.",
                f"`gemma-forge transcript {self.id}` shows their numbers.",
            )
        statement = "SELECT actor, data FROM events WHERE id = ?"
        [(actor, data)] = query(self.state_dir, statement, *ids[turn - 1])
        with reporting_damage(self.state_dir):
            return Actor(actor), parse(self.state_dir, data)

    def undone_rules(self) -> dict[str, str]:
        """Rules whose fixes a later `undo` took back, with that run's id."""
        statement = "SELECT run_id, data FROM events WHERE kind = ? AND json_extract(data, ?) = ?"
        rows = query(self.state_dir, statement, Kind.UNDO, "$.run", self.id)
        return {rule: by for by, data in rows for rule in parse(self.state_dir, data)["rules"]}


def without_secrets(data: Any) -> Any:
    """An older release may have recorded secrets that it did not know. Scripts stay as they ran."""
    if isinstance(data, list):
        return list(map(without_secrets, data))
    if not isinstance(data, dict):
        return data
    return {
        key: named_secrets.hide_in_prose(value)
        if key in _PROSE and isinstance(value, str)
        else without_secrets(value)
        for key, value in data.items()
    }


def latest(events: Sequence[StoredEvent], kind: Kind) -> dict[str, Any]:
    """The data of the last event of a kind."""
    return next((event.data for event in reversed(events) if event.kind is kind), {})


def all_runs(state_dir: Path) -> list[StoredRun]:
    """Oldest first."""
    statement = (
        "SELECT id, started, mode, status, target, summary FROM runs ORDER BY started, rowid"
    )
    runs = []
    for run_id, started, mode, status, target, summary in query(state_dir, statement):
        has_crashed = status == RUNNING and not liveness.is_alive(state_dir, run_id)
        # A resumed run still has the summary of its last end.
        ended = without_secrets(parse(state_dir, summary)) if summary and status != RUNNING else {}
        with reporting_damage(state_dir):
            began = datetime.fromisoformat(started)
        runs.append(
            StoredRun(
                state_dir, run_id, began, mode, CRASHED if has_crashed else status, target, ended
            )
        )
    return runs


def find(state_dir: Path, run_id: str | None) -> StoredRun:
    """By default the latest, passing over an `undo` and a run that was refused at its start."""
    runs = all_runs(state_dir)
    if not runs:
        raise UsageError(
            f"No run is recorded in {state_dir}.",
            "Start one with `gemma-forge remediate`, or check FORGE_STATE_DIR.",
        )
    if run_id is None:
        real = [r for r in runs if r.mode != UNDO and (not r.summary or r.summary.get("before"))]
        return (real or runs)[-1]
    if found := next((run for run in runs if run.id == run_id.strip().lower()), None):
        return found
    known = text.some([run.id for run in reversed(runs)], LISTED_RUNS)
    raise UsageError(
        f"There is no run {text.shorten(run_id, 40)!r} in {state_dir}.",
        f"The known runs, newest first: {known}.",
    )
