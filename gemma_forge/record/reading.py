"""Read a run for review, whether it has ended, has crashed or is going on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.record import liveness
from gemma_forge.record.events import Actor, Kind
from gemma_forge.record.past import UNDO, query
from gemma_forge.record.store import FILE_NAME

RUNNING = "running"
CRASHED = "crashed"
LISTED_RUNS = 20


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
        return [
            StoredEvent(
                n, datetime.fromisoformat(at), Actor(by), Kind(kind), said, json.loads(data)
            )
            for n, at, by, kind, said, data in rows
        ]

    def changes(self) -> list[str]:
        """As JSON, in their order."""
        statement = "SELECT data FROM changes WHERE run_id = ? ORDER BY number"
        return [data for (data,) in query(self.state_dir, statement, self.id)]

    def change_states(self) -> dict[int, str]:
        statement = "SELECT number, state FROM changes WHERE run_id = ?"
        return dict(query(self.state_dir, statement, self.id))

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
        return Actor(actor), json.loads(data)

    def undone_rules(self) -> dict[str, str]:
        """Rules whose fixes a later `undo` took back, with that run's id."""
        statement = "SELECT run_id, data FROM events WHERE kind = ? AND json_extract(data, ?) = ?"
        rows = query(self.state_dir, statement, Kind.UNDO, "$.run", self.id)
        return {rule: by for by, data in rows for rule in json.loads(data)["rules"]}


def latest(events: Sequence[StoredEvent], kind: Kind) -> dict[str, Any]:
    """The data of the last event of a kind."""
    return next((event.data for event in reversed(events) if event.kind is kind), {})


def all_runs(state_dir: Path) -> list[StoredRun]:
    """Oldest first."""
    if not (state_dir / FILE_NAME).exists():
        return []
    rows = query(state_dir, "SELECT id, started, mode, status, target, summary FROM runs")
    return [
        StoredRun(
            *(state_dir, run_id, datetime.fromisoformat(started), mode),
            CRASHED if status == RUNNING and not liveness.is_alive(state_dir, run_id) else status,
            target,
            # A resumed run still has the summary of its last end.
            json.loads(summary) if summary and status != RUNNING else {},
        )
        for run_id, started, mode, status, target, summary in sorted(rows, key=lambda r: r[1])
    ]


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
