"""Cap what a twin may take of the host, and end the twin when it takes more.

The kernel enforces the caps through the keeper's unit. `Guard` is the second line, for a host that
lacks a cgroup controller or whose own work needs the memory. It also protects the audit log.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import dataclass

from gemma_forge.on_host.daemons import audit
from gemma_forge.on_host.system import files, mounts, processes

LEAST_MEMORY = 400 << 20
_LEAST_TASKS = 2048
_READ_RATE = "200M"  # a second, from each disk. The twin writes to none.
_SHARE = 20  # of the processor and the disks, where each of the host's services has 100
_AUDIT_BYTES_OF_A_BOOT = 8 << 20
_AUDIT_BYTES = 64 << 20
_RESERVE_BYTES = 16 << 20  # of the twin's disk


@dataclass(frozen=True)
class Limits:
    """The caps of one twin."""

    memory_bytes: int  # half of what the host has free
    tasks: int

    @classmethod
    def for_host(cls) -> Limits:
        return cls(processes.available_memory() // 2, max(_LEAST_TASKS, 2 * _tasks()))

    @property
    def disk_bytes(self) -> int:
        """How much the twin may write. That lies in memory, and counts against that cap too."""
        return self.memory_bytes * 2 // 3

    def unit_properties(self) -> list[str]:
        """Return the settings of the keeper's unit that hold it and the twin to these caps."""
        cores = len(os.sched_getaffinity(0))
        disks = [m.point for m in mounts.lasting(mounts.table()) if m.fs_type in mounts.DISKS]
        return [
            f"MemoryMax={self.memory_bytes}",
            "MemorySwapMax=0",
            f"TasksMax={self.tasks}",
            f"CPUQuota={cores * 75}%",
            f"CPUWeight={_SHARE}",
            f"IOWeight={_SHARE}",
            *(f"IOReadBandwidthMax={disk} {_READ_RATE}" for disk in disks if " " not in disk),
            "DevicePolicy=closed",
            "DeviceAllow=char-pts rw",
            "DeviceAllow=/dev/net/tun rwm",  # it makes devices only in the twin's own network
        ]


class Guard:
    """Tells whether a running twin has passed a limit.

    It reads the host's totals, which is quick. So the twin also gives way if the host's own work
    has taken the memory.
    """

    def __init__(self, limits: Limits, disk: str) -> None:
        self._limits = limits
        self._disk = disk
        self._memory_floor = processes.available_memory() - limits.memory_bytes * 5 // 4
        self._task_ceiling = _tasks() + limits.tasks * 5 // 4
        self._audit_log = audit.log_file()
        self._audit_size = _size(self._audit_log)
        self._audited = 0  # bytes that the log has grown by while a twin ran
        self._audited_before_boot = 0
        self._audit_limit = _AUDIT_BYTES
        with contextlib.suppress(OSError):
            self._audit_limit = min(_AUDIT_BYTES, shutil.disk_usage(self._audit_log).free // 10)

    @property
    def is_audit_limit_spent(self) -> bool:
        return self._audited > self._audit_limit

    def note_boot(self) -> None:
        self._audit_size, self._audited_before_boot = _size(self._audit_log), self._audited

    def excess(self) -> str | None:
        """Say what the twin has too much of. The words complete a sentence about a workload."""
        size, earlier = _size(self._audit_log), self._audit_size
        self._audited += size - earlier if size >= earlier else size  # smaller: it was rotated
        self._audit_size = size
        if processes.available_memory() < self._memory_floor:
            return f"needs more than the twin's {self._limits.memory_bytes >> 20} MB of memory"
        if _tasks() > self._task_ceiling:
            return f"starts more than the twin's {self._limits.tasks} processes"
        if shutil.disk_usage(self._disk).free < _RESERVE_BYTES:
            return f"writes more than the twin's {self._limits.disk_bytes >> 20} MB"
        is_flood = self._audited - self._audited_before_boot > _AUDIT_BYTES_OF_A_BOOT
        if is_flood or self.is_audit_limit_spent:
            return "writes too much to the host's audit log"
        return None


def _tasks() -> int:
    """Count the host's threads. /proc/loadavg has them as `running/all`."""
    return int(files.text_of("/proc/loadavg").split()[3].partition("/")[2])


def _size(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(path).st_size
    return 0
