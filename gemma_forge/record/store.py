"""Write one run to the record, and keep its host's state up to date."""

import contextlib
import copy
import gzip
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import structlog

from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import ForgeError
from gemma_forge.record import events, reading
from gemma_forge.record.enums import Activity
from gemma_forge.record.events import Event, Recorded
from gemma_forge.record.replay.replayer import Replayer
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.record.storage import codec, database, liveness
from gemma_forge.record.storage.machines import RunOnHost
from gemma_forge.text import printable


class RunSoFar(NamedTuple):
    """A run and its host, as the events so far describe them. Both go on changing."""

    state: HostState
    run: RunState


# Gets each event with the run after it, or with None before the run has begun.
EventListener = Callable[[Event, RunSoFar | None], None]

ADD_EVENT = "INSERT INTO events (run_id, time, actor, kind, text, data) VALUES (?, ?, ?, ?, ?, ?)"


def arf_path(state_dir: Path, run_id: str, *, of_benchmark: bool = False) -> Path:
    """Return where the ARF file of a run's last scan is saved."""
    stem = f"{run_id}.benchmark" if of_benchmark else run_id
    return state_dir / f"{stem}.arf.xml.gz"


def _spelled(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")


def row_of(run_id: str, time: datetime, event: Event) -> tuple[str, ...]:
    """Return the values for `ADD_EVENT`."""
    data = codec.to_json(codec.data_of(event))
    return run_id, _spelled(time), event.actor, event.kind, event.text, data


class Record:
    """Writes one run's events, and applies each to the host's `state`.

    Every write is committed at once, so a crash loses nothing that had happened. Events before
    `begin` only reach the listener, since the run that is to be resumed may still be alive. A dry
    run has a state like any other, and writes nothing.
    """

    def __init__(
        self,
        state_dir: Path,
        listener: EventListener,
        run_id: str | None = None,
        *,
        dry: bool = False,
        is_checked: bool = False,
    ) -> None:
        self.run_id = run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.state_dir = state_dir
        self._replayer = Replayer()
        self._place = RunOnHost(self.run_id, "")
        self._listener = listener
        self._log = structlog.get_logger(run=self.run_id)
        if not is_checked:
            database.check(state_dir)  # writing to a damaged file would spread the damage
        self._database = None if dry else database.open_for_writing(state_dir)
        self._life = contextlib.ExitStack()
        self._spent: dict[Activity, float] = defaultdict(float)

    @property
    def state(self) -> HostState:
        return self._replayer.state

    @property
    def _is_dry(self) -> bool:
        return self._database is None

    @property
    def has_begun(self) -> bool:
        return self.run_id in self.state.runs

    @property
    def run(self) -> RunState:
        return self.state.runs[self.run_id]

    def begin(self, options: events.OptionsGiven) -> None:
        """Start the run, or resume it. It counts as alive until `close`."""
        if not self._is_dry:
            self._life.enter_context(liveness.held(self.state_dir, self.run_id))
        # An older release would misread this run's rows, so it must now refuse the file.
        self._write(f"PRAGMA user_version = {database.FORMAT}")
        self._write(
            "INSERT INTO runs (id, started, mode, status, target) VALUES (?, ?, ?, 'running', ?) "
            "ON CONFLICT (id) DO UPDATE SET mode = excluded.mode, status = 'running', ended = NULL",
            *(self.run_id, _spelled(datetime.now(UTC)), options.mode, options.target),
        )
        self.add(options)

    def identify(self, host: events.HostIdentified) -> None:
        """Record which host the run is on, and load all of that host's runs into the state."""
        self.add(host)
        self._place = codec.place_from(self.run_id, self.run.options.target, codec.data_of(host))
        unwritten = (self.run.options, host) if self._is_dry else ()
        self._read_state([Recorded(0, self.run_id, self.run.latest, event) for event in unwritten])
        if not any(run.first_results for run in self.state.runs.values()):
            self._warn_of_clone(host)

    def _warn_of_clone(self, host: events.HostIdentified) -> None:
        others = (run for run in reading.all_runs(self.state_dir) if run.id not in self.state.runs)
        if same_id := [run.place for run in others if run.place.host_id == host.host_id]:
            self.warn(
                f"{host.host_name} has the machine id of {same_id[-1].host_name} "
                f"({same_id[-1].target}), but is another machine, such as a clone. It gets a "
                "record of its own."
            )

    def add(self, event: Event) -> None:
        """Store an event, apply it to the state, and pass it to the listener."""
        event = replace(event, text=printable(event.text))
        if self.has_begun or isinstance(event, events.OptionsGiven):
            recorded = Recorded(0, self.run_id, datetime.now(UTC), event)
            if isinstance(event, events.ChangeSaved) and event.change.run_id != self.run_id:
                self._store(recorded)
                self._read_state()  # replay all, so that the verdict falls within its own run
            else:
                self._replayer.apply(recorded)
                self._store(recorded)
        self._listener(event, RunSoFar(self.state, self.run) if self.has_begun else None)

    def pretend(self, event: Event) -> None:
        """Apply an event to the state, but neither store nor show it. This is for a dry run."""
        self._replayer.apply(Recorded(0, self.run_id, self.run.latest, event))

    def scratch_copy(self, listener: EventListener) -> "Record":
        """Return a record with a copy of the state so far, which stores nothing.

        What is added to it does not reach this record. It needs no `close`.
        """
        scratch = copy.copy(self)
        scratch._replayer = copy.deepcopy(self._replayer)
        scratch._listener, scratch._database = listener, None
        scratch._spent = defaultdict(float)
        return scratch

    def note(self, text: str, begins: Activity | None = None) -> None:
        self.add(events.Note(text=text, begins=begins))

    def warn(self, text: str) -> None:
        self.add(events.warning(printable(text)))

    def keep_arf(self, arf: bytes, *, of_benchmark: bool = False) -> None:
        """Save a scan's ARF file, in place of the one of the run's previous scan."""
        path = arf_path(self.state_dir, self.run_id, of_benchmark=of_benchmark)
        with self._writing():
            if not self._is_dry:
                replace_file(path, gzip.compress(arf, 3))

    def drop_older_arfs(self) -> None:
        """Delete the ARF files of the host's earlier scan-only runs. A timer adds one a day."""
        for run in self.state.runs.values():
            if run.options.mode.only_scans and run.id != self.run_id:
                for kind in (False, True):
                    with self._writing():
                        arf_path(self.state_dir, run.id, of_benchmark=kind).unlink(missing_ok=True)

    def spend(self, activity: Activity, seconds: float) -> None:
        self._spent[activity] += seconds

    @contextlib.contextmanager
    def timed(self, activity: Activity) -> Iterator[None]:
        """Count the time inside the `with` block towards this activity."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.spend(activity, time.monotonic() - began)

    def end(self, ended: events.RunEnded, summary: object) -> None:
        """Store how the run ended, with the summary that --json prints, and close the record."""
        if self.has_begun:
            if self._spent:
                self.add(events.TimeSpent(seconds={p: round(s, 1) for p, s in self._spent.items()}))
            self._replayer.apply(Recorded(0, self.run_id, now := datetime.now(UTC), ended))
            self._write(
                "UPDATE runs SET ended = ?, status = ?, summary = ? WHERE id = ?",
                *(_spelled(now), ended.status, codec.to_json(summary), self.run_id),
            )
        self.close()

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._life.close()

    def _read_state(self, unwritten: Sequence[Recorded] = ()) -> None:
        self._replayer = Replayer(
            [*reading.events_of_host(self.state_dir, self._place), *unwritten]
        )

    def _store(self, recorded: Recorded) -> None:
        event = recorded.event
        if isinstance(event, events.ChangeSaved):
            change = event.change
            self._write(
                "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?)",
                *(change.run_id, change.number, change.state, codec.to_json(change)),
            )
            return
        self._write(ADD_EVENT, *row_of(self.run_id, recorded.time, event))
        if not (self._is_dry or isinstance(event, events.Standing)):
            self._log.info(event.kind.value, actor=event.actor.value, text=event.text)

    def _write(self, statement: str, *values: object) -> None:
        with self._writing():
            if self._database:
                self._database.execute(statement, values)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise database.DamagedRecordError(error, self.state_dir) from error
            raise ForgeError(
                f"The record cannot be written: {error}.", "Free space in FORGE_STATE_DIR."
            ) from error
