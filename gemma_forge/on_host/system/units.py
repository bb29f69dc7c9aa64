"""Read systemd's units, and compare two readings. Only `reload` changes the host."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import commands
from gemma_forge.on_host.system.commands import run

# Logins, crash reports, D-Bus's own helpers and Podman's health checks come and go.
_FLEETING_UNITS = re.compile(r"user@|user-runtime-dir@|systemd-coredump@|dbus-:|[0-9a-f]{64}")
_UNIT_PROPERTIES = (
    "Id,LoadState,ActiveState,InvocationID,MainPID,CanReload,TriggeredBy,WantedBy,RequiredBy,"
    "Transient,BusName,ConditionResult,ConditionTimestamp,NeedDaemonReload,NRestarts"
)
_INVOCATIONS = "/run/systemd/units/invocation"
_UNIT_KINDS = ("*.service", "*.socket", "*.timer", "*.path")
NETWORK_UNITS = ("firewalld.service", "nftables.service", "NetworkManager.service")


class Unit(NamedTuple):
    state: str
    invocation: str
    pid: int
    can_reload: bool
    triggers: list[str]
    wanted: bool  # the next boot would start it
    transient: bool
    on_bus: bool
    skipped: bool  # systemd found no reason to start it, as for jobs of the first boot
    has_file: bool = True
    restarting: bool = False  # a service that fails slowly does so for ever, and is never `failed`

    @property
    def running(self) -> bool:
        return self.state in ("active", "reloading")

    @property
    def is_on_demand(self) -> bool:
        """A socket wakes it when it is needed, and it may end when it is idle."""
        return bool(self.triggers) and not self.wanted

    @property
    def is_starting(self) -> bool:
        return self.state == "activating"


def show(properties: str, names: Sequence[str]) -> list[dict[str, str]]:
    """A property that systemd repeats has one line for each value."""
    found = []
    for block in commands.output(
        "systemctl", "show", "--all", "-p", properties, "--", *names
    ).split("\n\n"):
        unit = dict.fromkeys(properties.split(","), "")
        for name, _, value in (line.partition("=") for line in block.splitlines()):
            unit[name] = f"{unit.get(name, '')}\n{value}".strip()
        found.append(unit)
    return found


def is_fleeting(unit: str) -> bool:
    return bool(_FLEETING_UNITS.match(unit)) or unit.startswith(store_dir.OWN_UNITS)


def versions() -> dict[str, tuple[str, ...]]:
    """By unit, words that change when it starts, stops or fails. Much quicker than `read`."""
    listed = commands.output(
        "systemctl", "list-units", "--all", "--plain", "--no-legend", *_UNIT_KINDS
    )
    started = {name: one for name, one in invocations().items() if name.endswith(".service")}
    rows = (row.split() for row in listed.splitlines() if row and not is_fleeting(row))
    return {row[0]: (*row[1:4], started.get(row[0], "")) for row in rows}


def _all_units() -> list[dict[str, str]]:
    """Showing a unit is slow, so it is done again only for those whose version has changed."""
    current, shown = versions(), _shown_since(reload_time())
    names: Sequence[str] = _UNIT_KINDS  # a new unit may want any of the others
    if current.keys() <= shown.keys():
        names = [n for n, now in current.items() if now != shown[n][0] or "activating" in now]
    for unit in show(_UNIT_PROPERTIES, names) if names else ():
        shown[unit["Id"]] = current.get(unit["Id"], ()), unit
    return [shown[name][1] for name in current if name in shown]


@functools.lru_cache(maxsize=1)
def _shown_since(reload: int) -> dict[str, tuple[tuple[str, ...], dict[str, str]]]:
    """`_all_units` fills it: by unit, a version and the properties at that version."""
    return {}


def invocations() -> dict[str, str]:
    """By running unit, an id that changes at each start. It asks nobody."""
    found = {}
    for link in glob.glob(f"{_INVOCATIONS}:*"):
        with contextlib.suppress(OSError):
            found[link.partition(":")[2]] = os.readlink(link)
    return found


def is_active(unit: str) -> bool:
    return bool(start_time(unit)) and run(["systemctl", "is-active", "--", unit]).status == 0


def start_time(unit: str) -> int:
    """In nanoseconds. 0 for a unit that does not run."""
    with contextlib.suppress(OSError):
        return os.lstat(f"{_INVOCATIONS}:{unit}").st_mtime_ns
    return 0


def reload_time() -> int:
    """Not before systemd's last reload, since each makes the generators' folders anew."""
    return os.stat("/run/systemd").st_ctime_ns


def forget_units() -> None:
    """After anything of ours that could edit a unit's file or try to start it."""
    _shown_since.cache_clear()


def reload() -> None:
    run(["systemctl", "daemon-reload"])
    forget_units()


def needs_reload() -> bool:
    return any(unit["NeedDaemonReload"] == "yes" for unit in _all_units())


def read() -> dict[str, Unit]:
    """Jobs that a timer or a path starts come and go: they are left out."""
    found = {}
    for unit in _all_units():
        triggers = unit["TriggeredBy"].split()
        scheduled = any(trigger.endswith((".timer", ".path")) for trigger in triggers)
        if not (scheduled or is_fleeting(unit["Id"])):
            found[unit["Id"]] = Unit(
                unit["ActiveState"],
                unit["InvocationID"],
                int(unit["MainPID"] or 0),
                unit["CanReload"] == "yes",
                triggers,
                unit["LoadState"] == "loaded" and bool(unit["WantedBy"] or unit["RequiredBy"]),
                unit["Transient"] == "yes",
                bool(unit["BusName"]),
                unit["ConditionResult"] == "no" and unit["ConditionTimestamp"] not in ("", "n/a"),
                unit["LoadState"] != "not-found",
                unit["ActiveState"] == "activating" and int(unit["NRestarts"] or 0) > 0,
            )
    return found


def started(before: dict[str, Unit], after: dict[str, Unit]) -> list[str]:
    """Units that run now and did not before, unless an old socket woke them."""
    was_running = {name for name, unit in before.items() if unit.running}
    return sorted(
        name
        for name, unit in after.items()
        if unit.state not in ("inactive", "failed")
        and (name not in before or before[name].state in ("inactive", "failed"))
        and was_running.isdisjoint(unit.triggers)
    )


def steady(units: dict[str, Unit]) -> dict[str, Unit]:
    """Without the services that any D-Bus call starts, and that end when they are idle."""
    return {name: unit for name, unit in units.items() if unit.wanted or not unit.on_bus}


def stopped(before: dict[str, Unit], after: dict[str, Unit]) -> list[str]:
    """Units that ran before and do not now, unless a socket wakes them only when needed."""
    return sorted(
        name
        for name, unit in before.items()
        if unit.running
        and not (unit.transient or (name in after and after[name].running))
        and not unit.is_on_demand
        and not _is_finished_job(name, unit, after.get(name))
    )


def _is_finished_job(name: str, before: Unit, now: Unit | None) -> bool:
    """It counted as active because it had once run. It is not run again unless a boot would."""
    had_no_process = name.endswith(".service") and not before.pid
    return had_no_process and (not before.wanted or bool(now and now.skipped))
