"""Read packages, units, kernel settings, mounts and network devices. Changes nothing."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.tracing import coverage

BOOT_SECONDS = 300
# Logins, crash reports, D-Bus's own helpers and Podman's health checks come and go.
_FLEETING_UNITS = re.compile(r"user@|user-runtime-dir@|systemd-coredump@|dbus-:|[0-9a-f]{64}")
_UNIT_PROPERTIES = (
    "Id,LoadState,ActiveState,InvocationID,MainPID,CanReload,TriggeredBy,WantedBy,RequiredBy,"
    "Transient,BusName,ConditionResult,ConditionTimestamp,NeedDaemonReload,NRestarts"
)
_INVOCATIONS = "/run/systemd/units/invocation"
_UNIT_KINDS = ("*.service", "*.socket", "*.timer", "*.path")
NETWORK_UNITS = ("firewalld.service", "nftables.service", "NetworkManager.service")
DISKS = ("xfs", "ext2", "ext3", "ext4", "btrfs", "zfs", "vfat")
ENFORCE = "/sys/fs/selinux/enforce"
# Values that the kernel moves by itself, and switches that only a reboot turns off again.
_UNCOVERED_SYSCTLS = re.compile(
    r"/proc/sys/(fs/binfmt_misc/|vm/(stat_refresh|nr_hugepages)"
    r"|kernel/(random/|ns_last_pid|tainted|perf_event_max_sample_rate|.*_next_id"
    r"|kexec_load_disabled|modules_disabled|unprivileged_bpf_disabled)"
    r"|net/.*/(neigh/|mtu$|hop_limit$|tcp_fastopen_key))"
)
_FLEETING_MOUNTS = re.compile(
    r"/(run|proc|sys|media|var/lib/(container[sd]|docker|kubelet|rancher))/"
)
_FLEETING_TYPES = ("autofs", "fuse", "nsfs", "overlay")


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


def read(*argv: str) -> str:
    result = run(argv)
    if result.status:
        raise OSError(f"{argv[0]} failed: {result.stderr.strip()[-300:]}")
    return result.stdout


def text_of(path: str) -> str:
    """Empty where there is no such file."""
    with contextlib.suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


def as_version(name: str) -> list[object]:
    """To sort as `ls -v` does."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def device(source: str) -> str:
    """For a path, `UUID=…` and the like."""
    return run(["findfs", source]).stdout.strip() if "=" in source else source


def pids_of(program: str) -> list[int]:
    """On the host itself, not in its containers."""
    named = (
        p[: -len("/comm")] for p in glob.glob("/proc/[0-9]*/comm") if text_of(p) == f"{program}\n"
    )
    own = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return [int(p[len("/proc/") :]) for p in named if os.path.realpath(f"{p}/ns/pid").endswith(own)]


def boot_id() -> str:
    return text_of("/proc/sys/kernel/random/boot_id").strip()


def wait_for_boot() -> None:
    """Some hosts never finish starting, so only the first minutes count as the boot."""
    began = int(text_of("/proc/1/stat").split()[21]) / os.sysconf("SC_CLK_TCK")
    uptime = float(text_of("/proc/uptime").split()[0]) - began
    run(["systemctl", "is-system-running", "--wait"], BOOT_SECONDS - uptime)


def is_shutting_down() -> bool:
    return run(["systemctl", "is-system-running"], 10).stdout.strip() == "stopping"


def shutdown_is_scheduled() -> bool:
    return os.path.exists("/run/systemd/shutdown/scheduled")


def packages() -> dict[str, str]:
    """Names by exact version."""
    rows = read("rpm", "-qa", "--qf", r"%{NAME}-%{VERSION}-%{RELEASE}.%{ARCH} %{NAME}\n")
    return dict(row.split() for row in rows.splitlines())


def rpm_version() -> list[tuple[str, int, int, int]]:
    """It changes with the database. SQLite's index and an empty log change at each query."""
    paths = (p for p in glob.glob(f"{coverage.rpm_folder()}/*") if not p.endswith("-shm"))
    found = ((path, os.stat(path)) for path in sorted(paths))
    return [(path, i.st_ino, i.st_size, i.st_mtime_ns) for path, i in found if i.st_size]


def show(properties: str, names: Sequence[str]) -> list[dict[str, str]]:
    """A property that systemd repeats has one line for each value."""
    found = []
    for block in read("systemctl", "show", "--all", "-p", properties, "--", *names).split("\n\n"):
        unit = dict.fromkeys(properties.split(","), "")
        for name, _, value in (line.partition("=") for line in block.splitlines()):
            unit[name] = f"{unit.get(name, '')}\n{value}".strip()
        found.append(unit)
    return found


def is_fleeting(unit: str) -> bool:
    return bool(_FLEETING_UNITS.match(unit)) or unit.startswith(store_dir.OWN_UNITS)


def unit_versions() -> dict[str, tuple[str, ...]]:
    """By unit, words that change when it starts, stops or fails. Much quicker than `units`."""
    listed = read("systemctl", "list-units", "--all", "--plain", "--no-legend", *_UNIT_KINDS)
    started = {name: one for name, one in invocations().items() if name.endswith(".service")}
    rows = (row.split() for row in listed.splitlines() if row and not is_fleeting(row))
    return {row[0]: (*row[1:4], started.get(row[0], "")) for row in rows}


def _all_units() -> list[dict[str, str]]:
    """Showing a unit is slow, so it is done again only for those whose version has changed."""
    versions, shown = unit_versions(), _shown_since(reload_time())
    names: Sequence[str] = _UNIT_KINDS  # a new unit may want any of the others
    if versions.keys() <= shown.keys():
        names = [n for n, now in versions.items() if now != shown[n][0] or "activating" in now]
    for unit in show(_UNIT_PROPERTIES, names) if names else ():
        shown[unit["Id"]] = versions.get(unit["Id"], ()), unit
    return [shown[name][1] for name in versions if name in shown]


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


def reload_units() -> None:
    run(["systemctl", "daemon-reload"])
    forget_units()


def needs_reload() -> bool:
    return any(unit["NeedDaemonReload"] == "yes" for unit in _all_units())


def units() -> dict[str, Unit]:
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


def service_processes() -> Iterator[dict[str, str]]:
    """The kernel's status of each process that belongs to a system service."""
    for folder in glob.glob("/proc/[0-9]*"):
        if "/system.slice/" in text_of(f"{folder}/cgroup"):
            yield dict(re.findall(r"^(\w+):\t(.*)$", text_of(f"{folder}/status"), re.MULTILINE))


def sysctls(paths: Sequence[str] | None = None) -> dict[str, str]:
    """Read these kernel settings, or all, by path. SELinux's switch is one more of them."""
    if paths is None:
        paths = [f"{top}/{name}" for top, _, names in os.walk("/proc/sys") for name in names]
    values = {}
    for path in (*filter(_is_a_setting, paths), ENFORCE):
        with contextlib.suppress(OSError), open(path, "rb", 0) as file:  # some can only be written
            values[path] = os.fsdecode(file.read())
    return values


def sysctl_name(path: str) -> str:
    return path.partition("/sys/")[2].replace("/", ".")


@functools.lru_cache(maxsize=1 << 15)
def _is_a_setting(path: str) -> bool:
    with contextlib.suppress(OSError):
        return not _UNCOVERED_SYSCTLS.match(path) and bool(os.stat(path).st_mode & stat.S_IWUSR)
    return False


def mounts() -> dict[str, list[str]]:
    """For each mount point, the type and the options of each mount on it, the lowest first."""
    found: dict[str, list[str]] = {}
    automatic: tuple[str, ...] = ()
    for row in map(str.split, text_of("/proc/self/mountinfo").splitlines()):
        point, kind, options = row[4].replace("\\040", " "), row[row.index("-") + 1], row[5]
        if kind == "autofs":
            automatic += (f"{point}/",)
        fleeting = kind.startswith(_FLEETING_TYPES) or f"{point}/".startswith(automatic)
        if point == "/" or not (fleeting or _FLEETING_MOUNTS.match(point)):
            read_only = row[-1].split(",")[0] == "ro"  # the file system, beneath the mount
            options = "ro" + options[2:] if read_only else options
            found.setdefault(point, []).append(f"{kind} {options}")
    return found


def network() -> dict[str, str]:
    """Each device's state, first IPv4 address and gateway; and the routes that only block."""
    routes = json.loads(read("ip", "-json", "-4", "route"))
    found = {f"{route['type']} {route['dst']}": "blocks" for route in routes if "type" in route}
    gateways = {r.get("dev"): r.get("gateway", "") for r in routes if r["dst"] == "default"}
    for device in json.loads(read("ip", "-json", "address")):
        name = device["ifname"]
        addresses = [a["local"] for a in device.get("addr_info", ()) if a["family"] == "inet"]
        facts = ["up" if "UP" in device["flags"] else "down", *addresses[:1], gateways.get(name)]
        if not re.match(r"veth|docker|podman|cni|br-|virbr|vnet", name):
            found[name] = " ".join(filter(None, facts))
    return found


def altered(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(key for key in before.keys() & after.keys() if before[key] != after[key])


def different(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted([*altered(before, after), *before.keys() ^ after.keys()])


def rerouted(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """A device that came or went is a container's or a tunnel's."""
    blocks = [key for key in after.keys() - before.keys() if after[key] == "blocks"]
    return [*altered(before, after), *sorted(blocks)]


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
