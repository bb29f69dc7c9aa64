"""Read runs from the record, whether they have ended, crashed or are going on.

Nothing here writes, or takes a write lock.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.protocol.addresses import host_in
from gemma_forge.protocol.wording import some
from gemma_forge.record import events, legacy, waiver_matching
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Actor, Ending, Kind, Mode, RunStatus
from gemma_forge.record.events import Recorded
from gemma_forge.record.replay.replayer import Replayer
from gemma_forge.record.state import HostState
from gemma_forge.record.storage import codec, liveness
from gemma_forge.record.storage.database import DamagedRecordError, parse, query, reporting_damage
from gemma_forge.record.storage.machines import RunOnHost
from gemma_forge.site import waivers
from gemma_forge.site.site_file import Site
from gemma_forge.site.waivers import Waiver

LISTED_RUNS = 20
_OF_RUNS = "run_id IN (SELECT value FROM json_each(?))"
_EVENTS = (
    "SELECT id, run_id, time, actor, kind, text, "
    f"iif(kind = '{Kind.MODEL_REQUEST}', '{{}}', data) FROM events WHERE {_OF_RUNS} AND id > ? "
    f"AND kind NOT IN ('{Kind.STANDING}', '{Kind.RETIRED}')"
)
_NO_TOOL_CALLS = f"kind NOT IN ('{Kind.TOOL_CALL}', '{Kind.TOOL_RESULT}')"
# What a run's events say of its host, as a JSON object.
_ABOUT_HOST = f"""coalesce(
    (SELECT data FROM events WHERE run_id = runs.id AND kind = '{Kind.HOST}' ORDER BY id DESC),
    {legacy.HOST_NAME_SQL},
    '{{}}')"""
_RUNS = f"SELECT id, started, mode, status, target, summary, {_ABOUT_HOST} FROM runs"
_ONE_RUN = f"{_RUNS} WHERE id = ?"


@dataclass(frozen=True)
class StoredRun:
    """A run's row in the record. Its events are read only when asked for."""

    state_dir: Path
    id: str
    started: datetime
    mode: Mode
    status: RunStatus
    place: RunOnHost
    _summary: str | None

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Return what the run printed with --json. It is empty until the run has ended."""
        told = parse(self.state_dir, self._summary) if self._summary else {}
        return dict(legacy.screened_prose(told))

    @property
    def target(self) -> str:
        return self.place.target

    def events(self, after: int = 0) -> list[Recorded]:
        """Return the run's events whose id is greater than `after`."""
        rows = query(self.state_dir, f"{_EVENTS} ORDER BY id", json.dumps([self.id]), after)
        return _decoded(self.state_dir, rows)

    def marking(self) -> str:
        """Return the marking that the run's site file had."""
        statement = "SELECT data FROM events WHERE run_id = ? AND kind = ? ORDER BY id"
        rows = query(self.state_dir, statement, self.id, events.SiteRead.kind)
        return str(parse(self.state_dir, rows[-1][0]).get("marking", "")) if rows else ""

    def change_states(self) -> dict[int, str]:
        statement = "SELECT number, state FROM changes WHERE run_id = ?"
        rows = query(self.state_dir, statement, self.id)
        with reporting_damage(self.state_dir):
            return {number: Ending(state) for number, state in rows}

    def changes(self, after: int = 0) -> dict[int, Change]:
        """Return the run's changes by their row ids, where that is greater than `after`.

        A change gets a new and greater row id each time that it is saved.
        """
        statement = "SELECT rowid, data FROM changes WHERE run_id = ? AND rowid > ? ORDER BY rowid"
        rows = query(self.state_dir, statement, self.id, after)
        with reporting_damage(self.state_dir):
            return {
                row: codec.change_from(self.id, parse(self.state_dir, data)) for row, data in rows
            }

    def requests(self) -> list[dict[str, Any]]:
        """Return the body that was sent to a model in each turn."""
        statement = "SELECT data FROM events WHERE run_id = ? AND kind = ? ORDER BY id"
        rows = query(self.state_dir, statement, self.id, Kind.MODEL_REQUEST)
        return [self._request_in(data) for (data,) in rows]

    def request(self, turn: int) -> tuple[Actor, dict[str, Any]]:
        """Return who was asked in that turn, and the body that was sent to the model."""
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
            return Actor(actor), self._request_in(data)

    def _request_in(self, cell: str) -> dict[str, Any]:
        body = parse(self.state_dir, cell)
        if not body.get("messages"):
            raise DamagedRecordError("a request to a model has no messages", self.state_dir)
        return legacy.screened_request(body)


def all_runs(state_dir: Path) -> list[StoredRun]:
    """Return all runs of the record, oldest first."""
    rows = query(state_dir, f"{_RUNS} ORDER BY started, rowid")
    return [_stored_run(state_dir, row) for row in rows]


def run_with_id(state_dir: Path, run_id: str) -> StoredRun | None:
    """Read one run's row, and none of the others."""
    rows = query(state_dir, _ONE_RUN, run_id)
    return _stored_run(state_dir, rows[0]) if rows else None


def _stored_run(state_dir: Path, row: Sequence[Any]) -> StoredRun:
    run_id, started, mode, status, target, summary, host = row
    if status == RunStatus.RUNNING and not liveness.is_alive(state_dir, run_id):
        # Read the row again, since the run may just have ended properly.
        [(_, _, _, status, _, summary, _)] = query(state_dir, _ONE_RUN, run_id)
        status = RunStatus.CRASHED if status == RunStatus.RUNNING else status
    if status in (RunStatus.RUNNING, RunStatus.CRASHED):
        summary = None  # a resumed run still has that of its last end
    with reporting_damage(state_dir):
        began = datetime.fromisoformat(started)
        place = codec.place_from(run_id, target, {"seen": began} | parse(state_dir, host))
        return StoredRun(state_dir, run_id, began, Mode(mode), RunStatus(status), place, summary)


def find(state_dir: Path, run_id: str | None) -> StoredRun:
    """Return the run with this id, or else the one that `latest` picks."""
    runs = all_runs(state_dir)
    if not runs:
        raise UsageError(
            f"No run is recorded in {state_dir}.",
            "Start one with `gemma-forge remediate`, or check FORGE_STATE_DIR.",
        )
    if run_id is None:
        return latest(runs)
    if found := next((run for run in runs if run.id == run_id.strip().lower()), None):
        return found
    known = some([run.id for run in reversed(runs)], LISTED_RUNS)
    raise UsageError(
        f"There is no run {text.shorten(run_id, 40)!r} in {state_dir}.",
        f"The known runs, newest first: {known}.",
    )


def latest(runs: Sequence[StoredRun]) -> StoredRun:
    """Pick the latest run that remediated, on the host that was last worked on or scanned.

    That passes over an `undo`, imported scans, and a run that was refused at its start.
    """

    def has_worked(run: StoredRun) -> bool:
        return run.mode.remediates and bool(not run.summary or run.summary.get("before"))

    def has_scanned(run: StoredRun) -> bool:
        return run.mode is Mode.DRIFT and run.status is RunStatus.COMPLETE

    last = next((run for run in reversed(runs) if has_worked(run) or has_scanned(run)), runs[-1])
    on_its_host = next(own for own in by_host(runs) if last in own)
    return next(filter(has_worked, reversed(on_its_host)), last)


def by_host(runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
    """Group the runs by the host that they were on."""
    if not runs:
        return []
    host_of, found = (
        legacy.host_of_each(runs[0].state_dir, [r.place for r in runs]),
        defaultdict(list),
    )
    for run in runs:
        found[host_of[run.id]].append(run)
    return list(found.values())


def runs_on_host_of(run: StoredRun) -> list[StoredRun]:
    """Return all runs of the host that this run is on, oldest first."""
    hosts = by_host(all_runs(run.state_dir))
    return next(runs for runs in hosts if any(one.id == run.id for one in runs))


def events_of_host(state_dir: Path, place: RunOnHost) -> list[Recorded]:
    """Return all events of the host that a run is on. The run need not be in the record."""
    runs = all_runs(state_dir)
    places = {run.id: run.place for run in runs} | {place.run_id: place}
    host_of = legacy.host_of_each(state_dir, list(places.values()))
    return events_of([run for run in runs if host_of[run.id] == host_of[place.run_id]])


def state_of_machine(state_dir: Path, target: str, found: events.HostIdentified) -> HostState:
    """Return what the record knows of a machine, for a command that has begun no run on it."""
    return Replayer(
        events_of_host(state_dir, codec.place_from("", target, codec.data_of(found)))
    ).state


def state_of_host(run: StoredRun) -> HostState:
    """Return the state of the run's host after all its runs, later ones included."""
    return Replayer(events_of_host(run.state_dir, run.place)).state


def state_with_waivers(
    run: StoredRun, newer_waivers: Sequence[Waiver] | None, warn: Callable[[str], None]
) -> HostState:
    """Return the state of the run's host with today's waivers, for the report and the exports.

    Waivers are often written after a run, so those given now replace the recorded ones. If none
    are given, the recorded ones hold unless they have expired.
    """
    replayer = Replayer(events_of_host(run.state_dir, run.place))
    state = replayer.state
    known, given = state.names_by_rule(), newer_waivers
    if given is None:
        given = waivers.of_known_rules(state.waiver_file, known)
    read = waiver_matching.for_host(given, state, known, warn)
    if own := state.runs.get(run.id):
        replayer.apply(events.Recorded(0, own.id, own.latest, read))
    return state


def with_site(state: HostState, site: Site) -> HostState:
    """Give the state the answers and the marking of today's site file, if there is one.

    Like waivers, those are often written after a run.
    """
    if site.path:
        state.site = replace(state.site, answers=site.answers, marking=site.marking)
    return state


def names_of_hosts(state_dir: Path) -> list[set[str]]:
    """Return for each host of the record the names by which a waiver may mean it."""
    return [
        {name for run in runs for name in (run.place.host_name, host_in(run.target)) if name}
        for runs in by_host(all_runs(state_dir))
    ]


def state_after(runs: Sequence[StoredRun]) -> HostState:
    """Return a host's state, given all its runs."""
    return Replayer(events_of(runs)).state


def all_hosts(state_dir: Path) -> list[HostState]:
    return [state_after(own) for own in by_host(all_runs(state_dir))]


def standings(state_dir: Path, run_ids: Sequence[str]) -> dict[str, events.Standing]:
    """Return the `Standing` of each of these runs that has left one."""
    statement = f"SELECT run_id, data FROM events WHERE {_OF_RUNS} AND kind = ? ORDER BY id"
    rows = dict(query(state_dir, statement, json.dumps(run_ids), Kind.STANDING))
    with reporting_damage(state_dir):
        return {
            run_id: codec.standing_from(parse(state_dir, cell)) for run_id, cell in rows.items()
        }


def last_events(state_dir: Path) -> dict[str, int]:
    """Return the id of each run's last event.

    These show the order in which runs ended: a resumed run may end after one that began later.
    """
    last = "SELECT coalesce(max(id), 0) FROM events WHERE run_id = runs.id"
    return dict(query(state_dir, f"SELECT id, ({last}) FROM runs"))


def retired_runs(state_dir: Path) -> set[str]:
    """Return the runs whose host was retired after them, and that were not resumed since."""
    last = "SELECT kind FROM events WHERE run_id = runs.id ORDER BY id DESC"
    rows = query(state_dir, f"SELECT id FROM runs WHERE ({last}) = ?", Kind.RETIRED)
    return {run_id for (run_id,) in rows}


def has_kept_scripts(state_dir: Path) -> bool:
    """Tell whether any run has kept a script of the Worker's."""
    is_script = "json_extract(data, '$.script') IS NOT NULL"
    return bool(query(state_dir, f"SELECT 1 FROM changes WHERE state = 'kept' AND {is_script}"))


def _decoded(state_dir: Path, rows: Sequence[Any]) -> list[Recorded]:
    with reporting_damage(state_dir):
        return [
            Recorded(
                *(number, run_id, datetime.fromisoformat(time)),
                codec.event_from(actor, kind, said, parse(state_dir, data)),
            )
            for number, run_id, time, actor, kind, said, data in rows
        ]


def events_of(runs: Sequence[StoredRun]) -> list[Recorded]:
    """Return these runs' events in the order in which they happened, without tool calls."""
    if not runs:
        return []
    state_dir, ids = runs[0].state_dir, json.dumps([run.id for run in runs])
    rows, changes = defaultdict(list), defaultdict(list)
    for one in _decoded(state_dir, query(state_dir, f"{_EVENTS} AND {_NO_TOOL_CALLS}", ids, 0)):
        rows[one.run_id].append(one)
    statement = f"SELECT run_id, data FROM changes WHERE {_OF_RUNS} ORDER BY number"
    with reporting_damage(state_dir):
        for run_id, data in query(state_dir, statement, ids):
            changes[run_id].append(codec.change_from(run_id, parse(state_dir, data)))
    whole = [
        one
        for run in runs
        for one in whole_run(run, sorted(rows[run.id], key=lambda one: one.id), changes[run.id])
    ]
    return sorted(whole, key=lambda one: one.id)


def whole_run(
    run: StoredRun, rows: Sequence[Recorded], changes: Sequence[Change]
) -> Iterator[Recorded]:
    """Yield a run's events, with its changes and its end inserted where they happened.

    Those two are stored in the tables `changes` and `runs`, and not among the events.
    """
    if not rows:
        return
    if not isinstance(rows[0].event, events.OptionsGiven):
        raise DamagedRecordError(f"run {run.id} has lost its first event", run.state_dir)
    rows = [replace(rows[0], time=run.started), *rows[1:]]
    places = _places_of(changes, rows)
    for row in legacy.completed_run(rows, run.summary):
        for change in places.pop(row.id, ()):
            yield replace(row, event=events.ChangeSaved(change=change))
        if isinstance(row.event, events.OptionsGiven):
            yield replace(row, event=replace(row.event, target=run.target))
        else:
            yield row
    if run.status is not RunStatus.RUNNING:
        with reporting_damage(run.state_dir):
            end = codec.end_from(run.summary | {"status": run.status})
        yield replace(rows[-1], event=end)


def _places_of(changes: Sequence[Change], rows: Sequence[Recorded]) -> dict[int, list[Change]]:
    """Map an event's id to the changes that got their verdict just before that event."""
    told: dict[int, int] = {}
    judged: dict[int, int] = {}
    for row in rows:
        match row.event:
            case events.ChangeKept(change=number) | events.ChangeReverted(change=int(number)):
                judged.setdefault(number, row.id)
            case (
                events.Applied(change=int(number))
                | events.Checked(change=int(number))
                | events.Note(change=int(number))
                | events.PersonAnswered(change=int(number))
            ):
                told[number] = row.id
    places = defaultdict(list)
    for change in changes:
        places[judged.get(change.number) or told.get(change.number, rows[-1].id)].append(change)
    return places
