"""Lift whatever keeps root from running programs, so that a restore can run.

A fix can lock root out of its own tools with a `noexec` mount, with fapolicyd or with SELinux. Each
is lifted by system calls alone, since no program may be able to start.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import re
import signal
import time
from pathlib import Path

from gemma_forge.on_host.system import files, mounts, processes
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.system.files import LIBC, is_within
from gemma_forge.on_host.system.sysctls import ENFORCE

_END_SECONDS = 30
_DENIED = re.compile(r"not permitted|denied|failed to map segment", re.IGNORECASE)
_PROGRAM_FOLDERS = ("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec")
_REMOUNT_BIND = 0x20 | 0x1000  # linux/mount.h


class ExecBlocks:
    """Lifts the blocks, and remembers which protections it has turned off."""

    def __init__(self) -> None:
        self._ended_fapolicyd = False
        self._made_permissive = False

    def lift(self) -> None:
        """Make the program folders executable.

        If programs are still denied, end fapolicyd. If they are denied even then, make SELinux
        permissive.
        """
        for folder in _PROGRAM_FOLDERS:
            _allow_programs(folder)
        if _is_denied() and (pids := processes.pids_of("fapolicyd")):
            self._ended_fapolicyd = True
            _end(pids)
            run(["systemctl", "stop", "fapolicyd"])  # or systemd may start it again
        if files.text_of(ENFORCE) == "1" and _is_denied():
            self._made_permissive = True
            with contextlib.suppress(OSError):
                Path(ENFORCE).write_text("0")

    @property
    def has_lifted_any(self) -> bool:
        """Tell whether fapolicyd or SELinux had to be turned off."""
        return self._ended_fapolicyd or self._made_permissive

    def reenable(self, *, was_enforcing: bool) -> None:
        """Turn the protections on again after the restore, if the restored host has them on."""
        if self._made_permissive and was_enforcing:
            Path(ENFORCE).write_text("1")
        if self._ended_fapolicyd and not run(["systemctl", "is-enabled", "fapolicyd"]).status:
            run(["systemctl", "start", "fapolicyd"])
        self._ended_fapolicyd = self._made_permissive = False


def _is_denied() -> bool:
    """Tell whether systemctl or rpm is refused permission to run."""
    tried = (run(argv, 30) for argv in (("systemctl", "show", "-P", "Version"), ("rpm", "-E", "1")))
    return any(done.status and _DENIED.search(done.stderr) for done in tried)


def _allow_programs(folder: str) -> None:
    """Remount the folder's file system without `noexec`, if it has that option."""
    with contextlib.suppress(OSError):
        if (flags := os.statvfs(folder).f_flag) & os.ST_NOEXEC:
            point = max((p for p in mounts.read() if is_within(folder, p)), key=len)
            kept = flags & (os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV)  # the same bits in mount(2)
            LIBC.mount(None, os.fsencode(point), None, ctypes.c_ulong(_REMOUNT_BIND | kept), None)


def _end(pids: list[int]) -> None:
    """End these processes, by force if they do not go in time."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _END_SECONDS
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        while any(glob.glob(f"/proc/{pid}/fd/*") for pid in pids):
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        else:
            return
