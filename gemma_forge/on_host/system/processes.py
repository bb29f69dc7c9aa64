"""Read the running processes, and the memory that is left for more, from /proc. Changes nothing.

A process may end at any moment. Each function then answers as it does for a process id that is
not in use.
"""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import re
import time
from dataclasses import dataclass

from gemma_forge.on_host.system import files

_DELETED = " (deleted)"
# A line of `maps` has the addresses, the permissions, three numbers and the path.
_EXECUTABLE_MAPPING = re.compile(r"^\S+ ..x. \S+ \S+ \S+ +(/.*)$", re.MULTILINE)
_OUR_CGROUP = re.compile(r"/[^/\n]*gemma(-|\\x2d|_)forge")
_SERVICE = re.compile(r"/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)")


@dataclass(frozen=True)
class ProcessStatus:
    """What /proc/PID/stat says of a process."""

    state: str  # one letter, as `ps` shows it
    parent: int
    start_ticks: int  # clock ticks between the kernel's boot and the start of the process


@dataclass(frozen=True)
class LoadedFile:
    """A program or a library that a process has mapped for execution."""

    path: str
    is_deleted: bool  # it was removed or replaced since, as by an update


@dataclass(frozen=True)
class ServiceProcess:
    pid: int
    unit: str
    account: str


def pids_of(program: str) -> list[int]:
    """List the processes of this name on the host itself, without those in its containers."""
    own = _namespace("self", "pid")
    named = [pid for pid in all_pids() if name_of(pid) == program]
    return [pid for pid in named if _namespace(str(pid), "pid") == own]


def with_our_root() -> list[int]:
    """List the processes that see the host's own files, and so are in no container or chroot."""
    own, found = os.stat("/"), []
    for pid in all_pids():
        with contextlib.suppress(OSError):
            if os.path.samestat(own, os.stat(f"/proc/{pid}/root")):
                found.append(pid)
    return found


def in_other_user_namespaces() -> list[int]:
    own = _namespace("self", "user")
    return [pid for pid in all_pids() if _namespace(str(pid), "user") not in (own, "")]


def is_ours(pid: int) -> bool:
    """Tell whether the process runs in one of gemma-forge's own units."""
    return bool(_OUR_CGROUP.search(files.text_of(f"/proc/{pid}/cgroup")))


def program_of(pid: int) -> str:
    """Return the path of the process's program, also if that is gone. A kernel thread has none."""
    return _link(f"/proc/{pid}/exe").removesuffix(_DELETED)


def name_of(pid: int) -> str:
    """Return the name of the process's program, which the kernel cuts to 15 characters."""
    return files.text_of(f"/proc/{pid}/comm").removesuffix("\n")


def command_line(pid: int) -> list[str]:
    return files.text_of(f"/proc/{pid}/cmdline").split("\0")[:-1]


def status(pid: int) -> ProcessStatus | None:
    return parse_stat(files.text_of(f"/proc/{pid}/stat"))


def start_time(pid: int) -> int:
    """Return when the process started, in nanoseconds since 1970, or 0 if it is gone."""
    if not (found := status(pid)):
        return 0
    boot = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return boot + found.start_ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def has_ended(pid: int) -> bool:
    """Tell whether the process is gone, or only waits for its parent to collect it."""
    found = status(pid)
    return found is None or found.state in ("Z", "X")


def service_of(pid: int) -> str | None:
    """Name the system service to which the process belongs, if there is one."""
    return parse_service(files.text_of(f"/proc/{pid}/cgroup"))


def of_services() -> list[ServiceProcess]:
    """List the processes that belong to system services."""
    found = []
    for pid in all_pids():
        with contextlib.suppress(OSError, KeyError):  # it has ended, or has no account
            if unit := service_of(pid):
                account = pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name
                found.append(ServiceProcess(pid, unit, account))
    return found


def loaded_code(pid: int) -> list[LoadedFile]:
    return parse_maps(files.text_of(f"/proc/{pid}/maps"))


def frozen_in_services() -> list[int]:
    """List the processes under systemd's system.slice that a signal such as SIGSTOP has stopped."""
    frozen = [pid for pid in all_pids() if (found := status(pid)) and found.state == "T"]
    return [pid for pid in frozen if "/system.slice/" in files.text_of(f"/proc/{pid}/cgroup")]


def available_memory() -> int:
    """Return how many bytes new programs can use before the host must swap."""
    return parse_available_memory(files.text_of("/proc/meminfo"))


def parse_stat(text: str) -> ProcessStatus | None:
    """Parse /proc/PID/stat. The name in its second field may hold spaces and parentheses."""
    fields = text.rpartition(") ")[2].split()
    return ProcessStatus(fields[0], int(fields[1]), int(fields[19])) if fields else None


def parse_service(cgroups: str) -> str | None:
    """Find the system service in the text of /proc/PID/cgroup."""
    found = _SERVICE.search(cgroups)
    return found[1] if found else None


def parse_maps(text: str) -> list[LoadedFile]:
    """List the files with code in /proc/PID/maps, each once. Code made in memory has no file."""
    paths = sorted(set(_EXECUTABLE_MAPPING.findall(text)))
    return [
        LoadedFile(path.removesuffix(_DELETED), path.endswith(_DELETED))
        for path in paths
        if not path.startswith(("/memfd:", "/dev/"))
    ]


def parse_available_memory(meminfo: str) -> int:
    """Return `MemAvailable` of /proc/meminfo in bytes, or 0 if it is not there."""
    found = re.search(r"^MemAvailable:\s+(\d+) kB", meminfo, re.MULTILINE)
    return int(found[1]) << 10 if found else 0


def all_pids() -> list[int]:
    return [int(os.path.basename(folder)) for folder in glob.glob("/proc/[0-9]*")]


def _namespace(process: str, kind: str) -> str:
    return _link(f"/proc/{process}/ns/{kind}")


def _link(path: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""
