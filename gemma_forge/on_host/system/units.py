"""Read systemd's units, compare two readings, and give systemd orders.

Only `control` and `reload` change the host. They are here because `UnitCache`, which makes `read`
quick, must know of them.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import commands, files, packages
from gemma_forge.on_host.system.commands import run

NETWORK_UNITS = ("firewalld.service", "nftables.service", "NetworkManager.service")
# The units of logins, crash reports, D-Bus's own helpers and Podman's health checks come and go.
# So does the job that indexes manual pages after each package that has some. If it is stopped, it
# fails, and enables another unit for the next boot.
_FLEETING = re.compile(
    r"user@|user-runtime-dir@|systemd-coredump@|dbus-:|[0-9a-f]{64}|man-db-cache-update\."
)
# The description of a unit from `systemd-run systemctl start JOB`, which only waits for that job.
_WAITS_FOR_JOB = re.compile(r"run-\S+ .*/systemctl start (\S+?)(?:\.service)?")
UNIT_PROPERTIES = (
    "Id,LoadState,ActiveState,InvocationID,MainPID,CanReload,TriggeredBy,WantedBy,RequiredBy,"
    "Transient,BusName,ConditionResult,ConditionTimestamp,NeedDaemonReload,NRestarts"
)
_INVOCATIONS = "/run/systemd/units/invocation"
_KINDS = ("*.service", "*.socket", "*.timer", "*.path")
_UNIT_FOLDERS = (
    *(f"{root}/systemd/system" for root in ("/etc", "/run", "/usr/local/lib", "/usr/lib")),
    *(f"{root}/systemd/system.control" for root in ("/etc", "/run")),
)
START_PROPERTIES = "ExecStartPre,ExecStart,ExecStartPost"
_COMMAND = re.compile(r"path=(.*?) ; argv\[\]=(.*?) ; ignore_errors=")
_ENVIRONMENT_FILE = re.compile(r"^(/.*) \(ignore_errors=(yes|no)\)$", re.MULTILINE)

# What `systemctl show` says of one unit, by property. A repeated one has a line for each value.
Properties = dict[str, str]


class Unit(NamedTuple):
    """The state of one unit. The store on the host holds these fields in this order."""

    state: str  # systemd's ActiveState
    invocation: str  # an id that changes at each start
    pid: int
    can_reload: bool
    triggers: list[str]  # the sockets that start it
    wanted: bool  # the next boot would start it
    transient: bool
    on_bus: bool  # it has a name on D-Bus, so a call may start it
    skipped: bool  # a condition kept systemd from starting it, as with jobs for the first boot
    has_file: bool = True
    restarting: bool = False  # a service that fails slowly restarts for ever, and is never `failed`

    @property
    def running(self) -> bool:
        return self.state in ("active", "reloading")

    @property
    def is_on_demand(self) -> bool:
        """Tell whether a socket starts the unit when it is needed. It may then end when idle."""
        return bool(self.triggers) and not self.wanted

    @property
    def is_starting(self) -> bool:
        return self.state == "activating"


class Version(NamedTuple):
    """The little that is quick to learn of a unit. It changes at a start, a stop or a failure."""

    load_state: str
    state: str
    sub_state: str
    invocation: str  # of a running service; else empty


@dataclass(frozen=True)
class UnitCommand:
    """One command of a property such as ExecStart."""

    program: str
    line: str  # the whole command line. systemd shows it without its quotes.

    @property
    def arguments(self) -> list[str]:
        """The words after the first, which is the program or a name that it is to go by."""
        if f"{self.line} ".startswith(f"{self.program} "):  # its path may hold spaces
            return self.line[len(self.program) :].split()
        return self.line.split()[1:]


@dataclass(frozen=True)
class EnvironmentFile:
    path: str
    is_required: bool  # the service does not start without it


def parse_show(shown: str, properties: str = "") -> list[Properties]:
    """Parse the output of `systemctl show`, which has a paragraph for each unit.

    Each of the comma-separated `properties` is in the result, empty if systemd left it out.
    """
    found = []
    for paragraph in filter(str.strip, shown.split("\n\n")):
        unit = {name: "" for name in properties.split(",") if name}
        for line in filter(None, paragraph.split("\n")):
            name, _, value = line.partition("=")
            unit[name] = f"{unit.get(name, '')}\n{value}".strip()
        found.append(unit)
    return found


def parse_commands(value: str) -> list[UnitCommand]:
    """Parse the value of a property such as ExecStart."""
    return [UnitCommand(program, line) for program, line in _COMMAND.findall(value)]


def start_commands(unit: Properties) -> list[str]:
    """List the command lines that start a unit, which was shown with `START_PROPERTIES`."""
    values = (unit[name] for name in START_PROPERTIES.split(","))
    return [command.line for value in values for command in parse_commands(value)]


def commands_in(value: str) -> list[list[str]]:
    """Return each command of a property such as ExecStart as its program and its arguments."""
    return [[command.program, *command.arguments] for command in parse_commands(value)]


def parse_environment_files(value: str) -> list[EnvironmentFile]:
    """Parse the value of the property EnvironmentFiles."""
    found = _ENVIRONMENT_FILE.findall(value)
    return [EnvironmentFile(path, is_required=ignored == "no") for path, ignored in found]


def parse_list(listed: str, running: Mapping[str, str]) -> dict[str, Version]:
    """Parse the output of `systemctl list-units --plain`. `running` is what `invocations` gives."""
    found = {}
    for line in filter(str.strip, listed.split("\n")):
        name, load_state, state, sub_state = line.split()[:4]
        waiting = _WAITS_FOR_JOB.fullmatch(line.strip())
        if not is_fleeting(f"{waiting[1]}.service" if waiting else name):
            invocation = running.get(name, "") if name.endswith(".service") else ""
            found[name] = Version(load_state, state, sub_state, invocation)
    return found


def units_from(shown: Iterable[Properties]) -> dict[str, Unit]:
    """Make a `Unit` of each set of `UNIT_PROPERTIES`.

    The jobs that a timer or a path starts are left out, because they come and go.
    """
    found = {}
    for unit in shown:
        triggers = unit["TriggeredBy"].split()
        is_scheduled = any(trigger.endswith((".timer", ".path")) for trigger in triggers)
        if is_scheduled or is_fleeting(unit["Id"]):
            continue
        was_tried = unit["ConditionTimestamp"] not in ("", "n/a")
        found[unit["Id"]] = Unit(
            state=unit["ActiveState"],
            invocation=unit["InvocationID"],
            pid=int(unit["MainPID"] or 0),
            can_reload=unit["CanReload"] == "yes",
            triggers=triggers,
            wanted=unit["LoadState"] == "loaded" and bool(unit["WantedBy"] or unit["RequiredBy"]),
            transient=unit["Transient"] == "yes",
            on_bus=bool(unit["BusName"]),
            skipped=was_tried and unit["ConditionResult"] == "no",
            has_file=unit["LoadState"] != "not-found",
            restarting=unit["ActiveState"] == "activating" and int(unit["NRestarts"] or 0) > 0,
        )
    return found


def is_fleeting(unit: str) -> bool:
    """Tell whether the unit comes and goes by itself, or is one of gemma-forge's own."""
    return bool(_FLEETING.match(unit)) or unit.startswith(store_dir.OWN_UNITS)


def show(properties: str, names: Sequence[str]) -> list[Properties]:
    """Ask systemd for these comma-separated properties of the units that `names` match."""
    if not names:  # systemctl would show its own properties
        return []
    shown = commands.output("systemctl", "show", "--all", "-p", properties, "--", *names)
    return parse_show(shown, properties)


def versions() -> dict[str, Version]:
    """Return the version of each service, socket, timer and path. This is quicker than `read`."""
    listed = commands.output("systemctl", "list-units", "--all", "--plain", "--no-legend", *_KINDS)
    return parse_list(listed, invocations())


def invocations() -> dict[str, str]:
    """Map each running unit to an id that changes at each start. This runs no command."""
    found = {}
    for link in glob.glob(f"{_INVOCATIONS}:*"):
        with contextlib.suppress(OSError):
            found[link.partition(":")[2]] = os.readlink(link)
    return found


def is_active(unit: str) -> bool:
    return bool(start_time(unit)) and run(["systemctl", "is-active", "--", unit]).status == 0


def start_time(unit: str) -> int:
    """Return when the unit started, in nanoseconds since 1970, or 0 if it does not run."""
    with contextlib.suppress(OSError):
        return os.lstat(f"{_INVOCATIONS}:{unit}").st_mtime_ns
    return 0


def reload_time() -> int:
    """Return a time, in nanoseconds since 1970, that is not before systemd's last reload.

    Each reload makes the generators' folders under /run/systemd anew.
    """
    return os.stat("/run/systemd").st_ctime_ns


class UnitCache:
    """Remembers what systemd has shown of each unit, and decides when to ask again.

    A run reads the units hundreds of times, and showing them all is slow. So a unit is shown again
    only when its `Version` has changed. All are shown again when systemd has reloaded, when rpm has
    run, or when a new unit appears, which may want any of the others. `needs_reload` also looks at
    the unit files.

    Two events leave no trace that is quick to read: a start that ends where it began, because a
    condition skips it or the unit fails again, and an edit of a file from which a generator makes
    a unit, such as an init script. `note_unseen_change` is for those.
    """

    def __init__(self, unit_folders: Sequence[str] = _UNIT_FOLDERS) -> None:
        self._unit_folders = unit_folders
        self._shown: dict[str, tuple[Version | None, Properties]] = {}
        self._valid_for: object = None  # the reload and the package database that were current
        self._unit_files: dict[str, str] | None = None  # as they were before all were last shown

    def read(self) -> list[Properties]:
        """Return the `UNIT_PROPERTIES` of each unit that `versions` lists."""
        current, now = versions(), (reload_time(), packages.database_version())
        shown = self._shown
        if now == self._valid_for and current.keys() <= shown.keys():
            # A unit that restarts again and again keeps its version.
            stale = [n for n, v in current.items() if v != shown[n][0] or v.state == "activating"]
            shown.update(self._show(stale, current))
        else:
            unit_files = self._signatures()
            shown = self._show(_KINDS, current)
            self._shown, self._valid_for, self._unit_files = shown, now, unit_files
        return [shown[name][1] for name in current if name in shown]

    def needs_reload(self) -> bool:
        """Tell whether a unit's files have changed since systemd read them."""
        is_current = self._unit_files is not None and self._unit_files == self._signatures()
        shown = self.read() if is_current else self._read_anew()
        return any(unit["NeedDaemonReload"] == "yes" for unit in shown)

    def note_unseen_change(self) -> None:
        """Have the next `read` show all units again."""
        self._valid_for = None

    def _read_anew(self) -> list[Properties]:
        self._valid_for = None
        return self.read()

    @staticmethod
    def _show(
        names: Sequence[str], current: Mapping[str, Version]
    ) -> dict[str, tuple[Version | None, Properties]]:
        return {u["Id"]: (current.get(u["Id"]), u) for u in show(UNIT_PROPERTIES, names)}

    def _signatures(self) -> dict[str, str] | None:
        """Return a signature of each unit file. None if one is too new for its time to tell."""
        found, settled = {}, files.settled_before()
        for folder in self._unit_folders:
            for top, _, names in os.walk(folder):
                for path in (top, *(f"{top}/{name}" for name in names)):
                    with contextlib.suppress(OSError):  # a link may lead nowhere
                        info = os.stat(path)
                        if info.st_ctime_ns >= settled:
                            return None
                        found[path] = files.signature(info)
        return found


# The process has one, as the host has one systemd. Only the five functions below use it.
_CACHE = UnitCache()


def read() -> dict[str, Unit]:
    """Return the state of the host's services, sockets, timers and paths, by name."""
    return units_from(_CACHE.read())


def needs_reload() -> bool:
    """Tell whether a unit's files have changed since systemd read them."""
    return _CACHE.needs_reload()


def reload() -> None:
    """Have systemd read the unit files again."""
    run(["systemctl", "daemon-reload"])
    _CACHE.note_unseen_change()


def control(verb: str, names: Iterable[str], seconds: float = 120) -> bool:
    """Run `systemctl VERB` on these units, and tell whether it succeeded."""
    status = run(["systemctl", verb, "--", *sorted(names)], seconds).status
    if verb in ("start", "restart"):
        _CACHE.note_unseen_change()
    return status == 0


def note_change_by_fix() -> None:
    """Note that a fix may have had a unit started, or has edited the source of one."""
    _CACHE.note_unseen_change()


def started(before: dict[str, Unit], after: dict[str, Unit]) -> list[str]:
    """List the units that run now and did not before, unless a socket that ran before woke them."""
    was_running = {name for name, unit in before.items() if unit.running}
    return sorted(
        name
        for name, unit in after.items()
        if unit.state not in ("inactive", "failed")
        and (name not in before or before[name].state in ("inactive", "failed"))
        and was_running.isdisjoint(unit.triggers)
    )


def stopped(before: dict[str, Unit], after: dict[str, Unit]) -> list[str]:
    """List the units that ran before and do not now, unless they run only on demand."""
    return sorted(
        name
        for name, unit in before.items()
        if unit.running
        and not (unit.transient or (name in after and after[name].running))
        and not unit.is_on_demand
        and not _is_finished_job(name, unit, after.get(name))
    )


def steady(units: dict[str, Unit]) -> dict[str, Unit]:
    """Leave out the services that any D-Bus call starts, and that end when they are idle."""
    return {name: unit for name, unit in units.items() if unit.wanted or not unit.on_bus}


def _is_finished_job(name: str, before: Unit, now: Unit | None) -> bool:
    """Tell whether the unit was active only because it had once run, and no boot would run it."""
    had_no_process = name.endswith(".service") and not before.pid
    return had_no_process and (not before.wanted or bool(now and now.skipped))
