"""The host's state beside its files, and a change's share in it. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import commands, firewall, state
from .state import Unit

# For each part of the state: by key, the value before a change and after it. None: absent.
Delta = dict[str, dict[str, Sequence[Any]]]

# These go on setting the network up after their start has ended.
_NETWORK_UNITS = {"firewalld.service", "nftables.service", "NetworkManager.service"}


class Runtime(NamedTuple):
    packages: dict[str, str]
    units: dict[str, Unit]
    sysctls: dict[str, str]
    mounts: dict[str, list[str]]
    firewall: dict[str, str]
    network: dict[str, str]
    shutdown: bool

    @classmethod
    def read(cls) -> Runtime:
        units = commands.meanwhile(state.units)
        now = cls(
            state.packages(),
            {},
            state.sysctls(),
            state.mounts(),
            firewall.read(),
            state.network(),
            state.shutdown_is_scheduled(),
        )
        return now._replace(units=units())

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Runtime:
        units = {name: Unit(*unit) for name, unit in saved["units"].items()}
        return cls(**saved)._replace(units=units)

    def differences(self, now: Runtime) -> dict[str, list[str]]:
        sysctls = state.altered(self.sysctls, now.sysctls)
        shutdown = ["a scheduled shutdown"] if now.shutdown > self.shutdown else []
        return {
            "installed": sorted(now.packages[key] for key in now.packages.keys() - self.packages),
            "removed": sorted(self.packages[key] for key in self.packages.keys() - now.packages),
            "started": state.started(self.units, state.steady(now.units)) + shutdown,
            "stopped": state.stopped(state.steady(self.units), now.units),
            "sysctls": [path.partition("/sys/")[2].replace("/", ".") for path in sysctls],
            "mounts": state.different(self.mounts, now.mounts),
            "firewall": firewall.different(self.firewall, now.firewall),
            "network": state.rerouted(self.network, now.network),
        }


class Reach(NamedTuple):
    """What the fixes' own processes were seen to do, beside writing files."""

    asked_services: bool = False
    wrote_packages: bool = False
    wrote_sysctls: bool = False
    mounted: bool = False

    @property
    def may_have_mounted(self) -> bool:
        return self.mounted or self.asked_services


def delta_of_fixes(before: Runtime, ended: Runtime, now: Runtime, reach: Reach) -> Delta:
    """What moved until the last fix had `ended`, if a fix could have moved it, and its results."""
    units = _units_of_fixes(before.units, ended.units, now.units, reach.asked_services)
    late = now if _NETWORK_UNITS & units else ended
    packages = state.different(before.packages, ended.packages) if reach.wrote_packages else ()
    may_have_set = reach.wrote_sysctls or reach.asked_services
    sysctls = state.altered(before.sysctls, late.sysctls) if may_have_set else ()
    mounts = state.different(before.mounts, ended.mounts) if reach.may_have_mounted else ()
    tables = firewall.different(before.firewall, late.firewall)
    return {
        "packages": pairs(before.packages, ended.packages, packages),
        "units": pairs(before.units, now.units, units),
        "sysctls": pairs(before.sysctls, late.sysctls, sysctls),
        "mounts": pairs(before.mounts, ended.mounts, mounts),
        "firewall": pairs(before.firewall, late.firewall, tables),
        "network": pairs(
            before.network, late.network, state.rerouted(before.network, late.network)
        ),
        "shutdown": {"scheduled": [None, True]} if ended.shutdown > before.shutdown else {},
    }


def _units_of_fixes(
    before: dict[str, Unit], ended: dict[str, Unit], now: dict[str, Unit], asked_services: bool
) -> set[str]:
    # Nobody makes a unit fail on purpose, so a later failure counts too.
    names = {n for n, unit in now.items() if unit.state == "failed"}
    names -= {n for n, unit in before.items() if unit.state == "failed"}
    stopped_since = state.stopped(before, now)
    names |= {n for n in stopped_since if n in now and now[n].is_starting}
    names |= {n for n in state.stopped(before, ended) if asked_services or before[n].wanted}
    if asked_services:
        started = state.started(before, ended)
        both = before.keys() & ended.keys()
        names |= {*started, *(n for n in both if before[n].invocation != ended[n].invocation)}
        # A service may take its time to obey. Whoever means to be rid of one also disables it.
        names |= {n for n in stopped_since if n in now and now[n].wanted}
    return names


def pairs(
    before: Mapping[str, Any], after: Mapping[str, Any], keys: Iterable[str]
) -> dict[str, Sequence[Any]]:
    return {key: [before.get(key), after.get(key)] for key in keys}


def rewound(part: str, now: Mapping[str, Any], deltas: Sequence[Delta]) -> dict[str, Any]:
    """The values that these changes set, as they were before them. Oldest change first."""
    values: dict[str, Any] = {}
    for delta in reversed(deltas):
        for key, (before, after) in delta.get(part, {}).items():
            current = values.get(key, now.get(key))
            if part == "units":
                values[key] = before and Unit(*before)
            # A firewall that the change started goes with whatever was added to it.
            elif current in (before, after) or (part == "firewall" and before is None):
                values[key] = before
            elif key == firewall.ZONES and current and after:
                old, new, live = (set(zones.splitlines()) for zones in (before, after, current))
                values[key] = "\n".join(sorted(live - (new - old) | (old - new)))
                values[firewall.FIREWALLD] = firewall.FOREIGN  # it follows from the zones
            # Any other third value was set by someone else, and stays.
    return values


def overlaid(now: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in {**now, **values}.items() if value is not None}


class Goal:
    """The state without some changes. It holds only their keys, so others can go on working."""

    def __init__(self, now: Runtime, deltas: Sequence[Delta]) -> None:
        parts = now._asdict() | {"shutdown": {"scheduled": now.shutdown or None}}
        self._values = {part: rewound(part, values, deltas) for part, values in parts.items()}
        # The restore itself may stop a unit that depends on another, and reload the firewall.
        self._running = {name: unit for name, unit in now.units.items() if unit.running}
        self._values["firewall"] = now.firewall | self._values["firewall"]
        self.cancels_shutdown = bool(self._values.pop("shutdown"))

    def concerns(self, unit: str) -> bool:
        return unit in self._values["units"]

    def part(self, name: str, now: Mapping[str, Any]) -> dict[str, Any]:
        if name == "units":  # but not one whose package the restore has removed
            enabled = {n: unit for n, unit in self._running.items() if n in now and now[n].wanted}
            now = {**now, **{n: unit for n, unit in enabled.items() if not now[n].running}}
        return overlaid(now, self._values[name])

    def whole(self, now: Runtime) -> Runtime:
        parts = {name: self.part(name, getattr(now, name)) for name in self._values}
        return now._replace(**parts, shutdown=now.shutdown and not self.cancels_shutdown)
