"""Describe the host's running state, the differences in it, and the state to restore.

The running state is all that a checkpoint covers apart from files. Each field of `Runtime` is
called a *part* of it. Nothing here changes the host.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.restore import merge
from gemma_forge.on_host.system import (
    commands,
    compare,
    current_boot,
    firewall,
    mounts,
    network,
    packages,
    sysctls,
    units,
)
from gemma_forge.on_host.system.units import Unit

# What a change did: for each part of the state, and each key in it, the value before and after.
# None stands for a key that was absent.
Delta = dict[str, dict[str, Sequence[Any]]]


class Runtime(NamedTuple):
    """One reading of the host's running state. The store on the host holds it by field name."""

    packages: dict[str, str]
    units: dict[str, Unit]
    sysctls: dict[str, str]
    mounts: dict[str, list[str]]
    firewall: dict[str, str]
    network: dict[str, str]
    shutdown: bool  # one is scheduled

    @classmethod
    def read(cls) -> Runtime:
        read_units = commands.meanwhile(units.read)
        now = cls(
            packages.installed(),
            {},
            sysctls.read(),
            mounts.read(),
            firewall.read(),
            network.read(),
            current_boot.shutdown_is_scheduled(),
        )
        return now._replace(units=read_units())

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Runtime:
        loaded = {name: Unit(*unit) for name, unit in saved["units"].items()}
        return cls(**saved)._replace(units=loaded)

    def parts(self) -> dict[str, Mapping[str, Any]]:
        """Return each part but the units as a mapping."""
        parts = self._asdict() | {"shutdown": as_part(self.shutdown)}
        return {part: values for part, values in parts.items() if part != "units"}

    def differences(self, now: Runtime) -> dict[str, list[str]]:
        """List the names of what differs in the later reading `now`, by kind of difference."""
        altered = compare.altered(self.sysctls, now.sysctls)
        shutdown = ["a scheduled shutdown"] if now.shutdown and not self.shutdown else []
        return {
            "installed": sorted(now.packages[key] for key in now.packages.keys() - self.packages),
            "removed": sorted(self.packages[key] for key in self.packages.keys() - now.packages),
            "started": units.started(self.units, units.steady(now.units)) + shutdown,
            "stopped": units.stopped(units.steady(self.units), now.units),
            "sysctls": list(map(sysctls.name_of, altered)),
            "mounts": compare.different(self.mounts, now.mounts),
            "firewall": firewall.different(self.firewall, now.firewall),
            "network": network.rerouted(self.network, now.network),
        }


def as_part(is_shutdown_scheduled: bool) -> dict[str, bool]:
    """Express a scheduled shutdown as a mapping, which is the form of every other part."""
    return {"scheduled": True} if is_shutdown_scheduled else {}


def moved_keys(part: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """List the keys that count as changed between two readings of one part."""
    if part == "firewall":
        return firewall.different(dict(before), dict(after))
    if part == "network":
        return network.rerouted(dict(before), dict(after))
    if part == "shutdown":
        return sorted(after.keys() - before.keys())
    return compare.altered(before, after) if part == "sysctls" else compare.different(before, after)


def between(before: Runtime, after: Runtime) -> Delta:
    """Return the delta between two readings, for each part but the units."""
    old, new = before.parts(), after.parts()
    return {p: pairs(old[p], new[p], moved_keys(p, old[p], new[p])) for p in old}


def net(part: str, ended: Mapping[str, Any], moves: Sequence[Delta]) -> dict[str, Sequence[Any]]:
    """Combine several deltas of one part into one, without what others changed meanwhile.

    `ended` is that part as it was after the last of them.
    """
    without = rewound(part, ended, moves)
    return pairs(without, ended, (key for key in without if without[key] != ended.get(key)))


def moved_units(
    before: dict[str, Unit], ended: dict[str, Unit], now: dict[str, Unit]
) -> tuple[set[str], set[str], set[str]]:
    """Return three sets of units: failed, started, and stopped or restarted.

    A start counts only until the fixes `ended`. A stop or a failure also counts if it has come by
    `now`, because a service may take a while to stop or to fail.
    """
    failed = {n for n, unit in now.items() if unit.state == "failed"}
    failed -= {n for n, unit in before.items() if unit.state == "failed"}
    stopped_since = [n for n in units.stopped(before, now) if n in now]
    failed |= {n for n in stopped_since if now[n].is_starting}
    # A later stop counts only for an enabled unit: a person who stops one for good disables it too.
    stopped = {*units.stopped(before, ended), *(n for n in stopped_since if now[n].wanted)}
    anew = {n for n in before.keys() & ended.keys() if before[n].invocation != ended[n].invocation}
    stopped |= {n for n in anew if before[n].running}
    return failed, {*units.started(before, ended), *anew} - stopped, stopped


def pairs(
    before: Mapping[str, Any], after: Mapping[str, Any], keys: Iterable[str]
) -> dict[str, Sequence[Any]]:
    """Map each of these keys to its value before and after, as a `Delta` does."""
    return {key: [before.get(key), after.get(key)] for key in keys}


def rewound(part: str, now: Mapping[str, Any], deltas: Sequence[Delta]) -> dict[str, Any]:
    """Return the value that each key of one part would have without these deltas.

    The deltas are given oldest first. None stands for a key that would be absent. A key is left out
    if someone else has since given it a value of their own.
    """
    values: dict[str, Any] = {}
    for delta in reversed(deltas):
        for key, (before, after) in delta.get(part, {}).items():
            current = values.get(key, now.get(key))
            if part == "units":
                values[key] = before and Unit(*before)
            # A firewall table that the change created is removed, even with others' later rules.
            elif current in (before, after) or (part == "firewall" and before is None):
                values[key] = before
            elif key == firewall.ZONES and current and after:
                old, new, live = (set(zones.splitlines()) for zones in (before, after, current))
                values[key] = "\n".join(sorted(live - (new - old) | (old - new)))
                values[firewall.FIREWALLD] = firewall.FOREIGN  # firewalld will rebuild its table
            elif part == "firewall" and key != firewall.FIREWALLD and current and after:
                values[key] = _without_rules(before, after, current)
            # In every other case someone else has set the present value, and it stays.
    return values


def _without_rules(before: str, after: str, current: str) -> str:
    """Remove a change's lines from a firewall table to which someone has since added rules."""
    if firewall.FOREIGN in (before, after, current):
        return current
    return merge.without_edit(before.encode(), after.encode(), current.encode()).text.decode()


def overlaid(now: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `now` with these values in place. A value of None removes its key."""
    return {key: value for key, value in {**now, **values}.items() if value is not None}


class TargetState:
    """The running state that a restore aims for: the present one, without some deltas.

    It fixes only the keys that those deltas changed, so that others can go on working meanwhile.
    """

    def __init__(self, now: Runtime, deltas: Sequence[Delta]) -> None:
        parts = now.parts() | {"units": now.units}
        self._values = {part: rewound(part, values, deltas) for part, values in parts.items()}
        self._deltas = deltas
        # These must still run afterwards: the restore may stop a unit that they depend on.
        self.running = {name: unit for name, unit in now.units.items() if unit.running}
        self._settled_tables: dict[str, str | None] = {}
        self.cancels_shutdown = bool(self._values.pop("shutdown"))

    def keys(self, part: str) -> set[str]:
        """Return the keys of one part that the restore is to set."""
        return set(self._values[part])

    def let_stop(self, units: Iterable[str]) -> None:
        """Stop expecting these units to run just because they ran when the restore began."""
        for name in units:
            self.running.pop(name, None)

    def settle_table(self, name: str, owed: str | None = None) -> None:
        """Accept a firewall table as it is from now on, and remove no more rules from it.

        `owed` is the text of a table that could not be restored. It is still wanted while missing.
        """
        self._settled_tables[name] = owed

    def part(self, name: str, now: Mapping[str, Any]) -> dict[str, Any]:
        """Return one part as it should be, given how it is `now`."""
        if name == "firewall":  # one key holds many rules, and others may add theirs at any time
            values = rewound(name, now, self._deltas)
            values |= {table: now.get(table, owed) for table, owed in self._settled_tables.items()}
            return overlaid(now, values)
        if name == "units":
            # An enabled unit that ran when the restore began should run, unless it is gone.
            enabled = {n: unit for n, unit in self.running.items() if n in now and now[n].wanted}
            now = {**now, **{n: unit for n, unit in enabled.items() if not now[n].running}}
        return overlaid(now, self._values[name])

    def whole(self, now: Runtime) -> Runtime:
        """Return the whole running state as it should be, given how it is `now`."""
        parts = {name: self.part(name, getattr(now, name)) for name in self._values}
        return now._replace(**parts, shutdown=now.shutdown and not self.cancels_shutdown)
