"""List the record's hosts for `status` and the fleet's exports, and retire a host.

A host is current unless a person has retired it or another machine has replaced it.
"""

import contextlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.protocol.wording import some
from gemma_forge.record import events, reading, store
from gemma_forge.record.enums import Actor
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.storage import database
from gemma_forge.record.storage.machines import RunOnHost

_LISTED_HOSTS = 20


@dataclass(frozen=True)
class FleetHost:
    """One host of the record, with all its runs."""

    name: str  # no other host of the record has it
    runs: Sequence[StoredRun]  # oldest first
    is_retired: bool
    is_replaced: bool

    @property
    def is_current(self) -> bool:
        return not (self.is_retired or self.is_replaced)

    @property
    def spellings(self) -> set[str]:
        """Return every name that outputs may have given it, depending on the other hosts."""
        place = _last_sighting(self.runs).place
        return {self.name, *_names_for(place)}


def hosts(state_dir: Path) -> list[FleetHost]:
    """Return every host of the record. A current host's name is made unique among the current."""
    grouped = reading.by_host(reading.all_runs(state_dir))
    last = list(map(_last_sighting, grouped))
    retired_runs, replaced = reading.retired_runs(state_dir), _replaced(grouped)
    retired = {n for n, run in enumerate(last) if run.id in retired_runs}
    current = [n for n in range(len(grouped)) if n not in retired and n not in replaced]
    names = dict(enumerate(_distinct_names([run.place for run in last])))
    names.update(zip(current, _distinct_names([last[n].place for n in current]), strict=True))
    return [
        FleetHost(names[n], runs, n in retired, n in replaced) for n, runs in enumerate(grouped)
    ]


def departed_names(fleet: Sequence[FleetHost]) -> set[str]:
    """Return the names under which an earlier POA&M may list hosts that have left the fleet."""
    current = {host.name for host in fleet if host.is_current}
    return {name for host in fleet if not host.is_current for name in host.spellings} - current


def retire(state_dir: Path, given: str) -> FleetHost:
    """Note in the record that a host is out of service. Returns the host as it was before."""
    database.check(state_dir)
    host = _named(hosts(state_dir), given, state_dir)
    if host.is_retired:
        return host
    event = events.Retired(actor=Actor.PERSON, text=f"{host.name} is retired.")
    try:
        with contextlib.closing(database.open_for_writing(state_dir)) as record:
            row = store.row_of(_last_sighting(host.runs).id, datetime.now(UTC), event)
            record.execute(store.ADD_EVENT, row)
    except sqlite3.Error as error:
        raise UsageError(
            f"The record cannot be written: {error}.", "Check FORGE_STATE_DIR and its free space."
        ) from error
    return host


def _named(fleet: Sequence[FleetHost], given: str, state_dir: Path) -> FleetHost:
    """Find a host by its name in `status`, or else by its host name, its target or a run's id."""
    wanted = given.strip().lower()

    def answers_to(host: FleetHost) -> bool:
        place = _last_sighting(host.runs).place
        known = (*host.spellings, place.target, *(run.id for run in host.runs))
        return wanted in map(str.lower, known)

    current = [host for host in fleet if host.is_current]
    found = (
        [host for host in current if host.name.lower() == wanted]
        or list(filter(answers_to, current))
        or list(filter(answers_to, fleet))[-1:]
    )
    if len(found) > 1:
        listed = some([repr(host.name) for host in found], _LISTED_HOSTS)
        raise UsageError(f"{given!r} fits {len(found)} hosts: {listed}.", "Name one of them.")
    if not found:
        listed = some([host.name for host in current], _LISTED_HOSTS) or "none"
        raise UsageError(
            f"There is no host {text.shorten(given, 40)!r} in {state_dir}.",
            f"Name it as `gemma-forge status` does: {listed}.",
        )
    return found[0]


def _sightings(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Return the runs that reached the host, in the order in which they saw it."""
    reached = [run for run in runs if run.place.host_name or run.place.host_id]
    return sorted(reached or runs, key=_time)


def _last_sighting(runs: Sequence[StoredRun]) -> StoredRun:
    return _sightings(runs)[-1]


def _time(run: StoredRun) -> datetime:
    return run.place.seen or run.started


def _replaced(grouped: Sequence[Sequence[StoredRun]]) -> set[int]:
    """Find the hosts whose place another machine has taken since they were last seen."""
    sightings = list(map(_sightings, grouped))
    arrivals: dict[tuple[str, str], list[datetime]] = defaultdict(list)
    for own in sightings:
        for pair in {pair for run in own for pair in _pairs_of_marks(run.place)}:
            arrivals[pair].append(_time(own[0]))
    return {
        number
        for number, own in enumerate(sightings)
        for pair in _pairs_of_marks(own[-1].place)
        if max(arrivals[pair]) > _time(own[-1])
    }


def _pairs_of_marks(place: RunOnHost) -> Iterator[tuple[str, str]]:
    """Yield the pairs that can be made of a host's name, its target and its network cards.

    A machine replaces another only if they share such a pair, since one name, address or card alone
    may simply have been reused.
    """
    is_named = place.host_name.partition(".")[0] not in ("", "localhost")
    names = [f"name {place.host_name.lower()}"] if is_named else []
    targets = [f"target {place.target.rpartition('@')[2]}"]
    yield from product(names, targets)
    yield from product([*names, *targets], place.cards)


def _names_for(place: RunOnHost) -> tuple[str, str, str]:
    """Return a host's name, and two longer ones for when another host has the same."""
    name = text.printable(place.host_name or place.target)
    with_target = text.printable(f"{name} ({place.target})")
    return name, with_target, f"{with_target} {place.host_id[:6]}"


def _distinct_names(places: Sequence[RunOnHost]) -> list[str]:
    """Give each host the shortest of its names that no other host has."""
    choices = list(map(_names_for, places))
    taken = Counter(name for own in choices for name in own)
    return [
        next((name for name in own if taken[name] == 1), f"{own[1]} {place.run_id}")
        for own, place in zip(choices, places, strict=True)
    ]
