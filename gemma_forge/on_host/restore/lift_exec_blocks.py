"""Lift what keeps root from running programs, and run none to do so."""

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


class Denials:
    """Remembers which protections it has turned off."""

    def __init__(self) -> None:
        self._ended_fapolicyd = False
        self._made_permissive = False

    def lift(self) -> None:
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
    def were_found(self) -> bool:
        return self._ended_fapolicyd or self._made_permissive

    def put_back(self, *, was_enforcing: bool) -> None:
        """After the restore, with the settings that it has brought back."""
        if self._made_permissive and was_enforcing:
            Path(ENFORCE).write_text("1")
        if self._ended_fapolicyd and not run(["systemctl", "is-enabled", "fapolicyd"]).status:
            run(["systemctl", "start", "fapolicyd"])
        self._ended_fapolicyd = self._made_permissive = False


def _is_denied() -> bool:
    tried = (run(argv, 30) for argv in (("systemctl", "show", "-P", "Version"), ("rpm", "-E", "1")))
    return any(done.status and _DENIED.search(done.stderr) for done in tried)


def _allow_programs(folder: str) -> None:
    with contextlib.suppress(OSError):
        if (flags := os.statvfs(folder).f_flag) & os.ST_NOEXEC:
            point = max((p for p in mounts.read() if is_within(folder, p)), key=len)
            kept = flags & (os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV)  # the same bits in mount(2)
            LIBC.mount(None, os.fsencode(point), None, ctypes.c_ulong(_REMOUNT_BIND | kept), None)


def _end(pids: list[int]) -> None:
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
