"""Write one run to the record."""

import contextlib
import gzip
import json
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import structlog
from pydantic_core import to_jsonable_python

from gemma_forge.errors import ForgeError
from gemma_forge.record import database, liveness
from gemma_forge.record.events import Actor, Event, Kind, Phase
from gemma_forge.text import printable


def arf_path(state_dir: Path, run_id: str) -> Path:
    return state_dir / f"{run_id}.arf.xml.gz"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _json(value: object) -> str:
    return json.dumps(value, default=to_jsonable_python)


class Record:
    """Every write is committed at once, so a crash loses nothing that had happened."""

    def __init__(
        self, state_dir: Path, listener: Callable[[Event], None], run_id: str | None = None
    ) -> None:
        """Nothing is written until `begin`, since a run that is to be resumed may be alive."""
        self.run_id = run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self._listener = listener
        self._log = structlog.get_logger(run=self.run_id)
        self._database = database.open_for_writing(state_dir)
        self._begun = False
        self._state_dir = state_dir
        self._life = contextlib.ExitStack()
        self.spent: dict[Phase, float] = defaultdict(float)

    def begin(self, mode: str, target: str, **options: object) -> None:
        self._begun = True
        self._life.enter_context(liveness.held(self._state_dir, self.run_id))
        self._write(
            "INSERT INTO runs (id, started, mode, status, target) VALUES (?, ?, ?, 'running', ?) "
            "ON CONFLICT (id) DO UPDATE SET mode = excluded.mode, status = 'running', ended = NULL",
            *(self.run_id, _now(), mode, target),
        )
        self.event(Actor.HARNESS, Kind.OPTIONS, "", mode=mode, **{"rules": (), **options})

    def event(self, actor: Actor, kind: Kind, text: str = "", **data: object) -> None:
        text = printable(text)
        self._write(
            "INSERT INTO events (run_id, time, actor, kind, text, data) VALUES (?, ?, ?, ?, ?, ?)",
            *(self.run_id, _now(), actor, kind, text, _json(data)),
        )
        if self._begun:
            self._log.info(kind.value, actor=actor.value, text=text)
        self._listener(Event(actor, kind, text, data))

    def note(self, text: str) -> None:
        self.event(Actor.HARNESS, Kind.NOTE, text)

    def change(self, number: int, state: str, change: object) -> None:
        self._write(
            "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?)",
            *(self.run_id, number, state, _json(change)),
        )

    def keep_arf(self, arf: bytes) -> None:
        """Only the latest scan's."""
        path = arf_path(self._state_dir, self.run_id)
        with self._writing():
            if self._begun:
                (draft := path.with_suffix(".new")).touch(0o600)
                draft.write_bytes(gzip.compress(arf, 3))
                draft.replace(path)

    @contextlib.contextmanager
    def timed(self, phase: Phase) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.spent[phase] += time.monotonic() - began

    def end(self, status: str, summary: object) -> None:
        if self.spent:
            seconds = {phase: round(spent, 1) for phase, spent in self.spent.items()}
            self.event(Actor.HARNESS, Kind.TIME, seconds=seconds)
        self._write(
            "UPDATE runs SET ended = ?, status = ?, summary = ? WHERE id = ?",
            *(_now(), status, _json(summary), self.run_id),
        )
        self._database.close()
        self._life.close()

    def _write(self, statement: str, *values: object) -> None:
        with self._writing():
            if self._begun:
                self._database.execute(statement, values)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise database.DamagedRecordError(error, self._state_dir) from error
            raise ForgeError(
                f"The record cannot be written: {error}.", "Free space in FORGE_STATE_DIR."
            ) from error
