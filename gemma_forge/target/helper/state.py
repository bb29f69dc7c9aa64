"""Read packages, units, kernel settings and mount options. Changes nothing."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from typing import NamedTuple

from .commands import run

_LOGIN_UNITS = ("user@", "user-runtime-dir@")
_UNIT_PROPERTIES = "Id,ActiveState,InvocationID,CanReload,TriggeredBy,WantedBy,RequiredBy,Transient"
# Values that the kernel moves by itself, and switches that only a reboot turns off again.
_UNCOVERED_SYSCTLS = re.compile(
    r"fs/binfmt_misc/|kernel/(random/|ns_last_pid|tainted|perf_event_max_sample_rate|.*_next_id"
    r"|kexec_load_disabled|modules_disabled|unprivileged_bpf_disabled)"
    r"|vm/(stat_refresh|nr_hugepages)|net/.*/(neigh/|mtu$|hop_limit$|tcp_fastopen_key)"
)


class Unit(NamedTuple):
    state: str
    invocation: str
    can_reload: bool
    triggers: list[str]
    wanted: bool  # the next boot would start it

    @property
    def running(self) -> bool:
        return self.state in ("active", "reloading")


def _read(*argv: str) -> str:
    result = run(argv)
    if result.status:
        raise OSError(f"{argv[0]} failed: {result.stderr.strip()[-300:]}")
    return result.stdout


def packages() -> dict[str, str]:
    """Names by exact version."""
    rows = _read("rpm", "-qa", "--qf", r"%{NAME}-%{VERSION}-%{RELEASE}.%{ARCH} %{NAME}\n")
    return dict(row.split() for row in rows.splitlines())


def units() -> dict[str, Unit]:
    """Jobs that a timer or a path starts, and logins, come and go: they are left out."""
    patterns = ("*.service", "*.socket", "*.timer", "*.path")
    found = {}
    for block in _read("systemctl", "show", "--all", "-p", _UNIT_PROPERTIES, *patterns).split(
        "\n\n"
    ):
        unit = dict(line.split("=", 1) for line in block.splitlines())
        triggers = unit["TriggeredBy"].split()
        scheduled = any(trigger.endswith((".timer", ".path")) for trigger in triggers)
        if not (scheduled or unit["Transient"] == "yes" or unit["Id"].startswith(_LOGIN_UNITS)):
            found[unit["Id"]] = Unit(
                unit["ActiveState"],
                unit["InvocationID"],
                unit["CanReload"] == "yes",
                triggers,
                bool(unit["WantedBy"] or unit["RequiredBy"]),
            )
    return found


def sysctls() -> dict[str, str]:
    values = {}
    for folder, _, names in os.walk("/proc/sys"):
        for path in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(OSError):  # some can only be written
                key = path.removeprefix("/proc/sys/")
                if not _UNCOVERED_SYSCTLS.match(key) and os.stat(path).st_mode & stat.S_IWUSR:
                    with open(path, errors="surrogateescape") as file:
                        values[key] = file.read()
    return values


def mounts() -> dict[str, str]:
    with open("/proc/self/mountinfo", errors="surrogateescape") as table:
        return {row[4].replace("\\040", " "): row[5] for row in map(str.split, table)}


def altered(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted(key for key in before.keys() & after.keys() if before[key] != after[key])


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


def stopped(before: dict[str, Unit], after: dict[str, Unit]) -> list[str]:
    """Units that ran before and do not now, unless a socket wakes them only when needed."""
    return sorted(
        name
        for name, unit in before.items()
        if unit.running
        and not (name in after and after[name].running)
        and (unit.wanted or not unit.triggers)
    )
