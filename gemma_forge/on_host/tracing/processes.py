"""Read from /proc what the processes of a traced command are doing. Changes nothing.

seccomp tells us when a call begins, but not when it ends or when a file is closed. The tracer finds
that out here.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import stat

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.processes import name_of
from gemma_forge.on_host.tracing.seccomp import HeldCall

UNKNOWN_PATH = ""  # stands for the path of an open file that is longer than PATH_MAX


class TracedProcesses:
    """The processes of one traced command."""

    def __init__(self) -> None:
        self.first_pid = 0  # the command's own process, which leads their session
        # Threads that have made a held call. Some may have left the session.
        self.callers: set[int] = set()

    def includes(self, pid: int) -> bool:
        with contextlib.suppress(OSError):
            return pid != os.getpid() and (pid in self.callers or os.getsid(pid) == self.first_pid)
        return False

    def open_for_writing(self) -> dict[str, str]:
        """Return the files that they have open for writing: by path, one link in /proc/PID/fd."""
        running = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self.callers = {tid for tid in self.callers if os.path.exists(f"/proc/{tid}")}
        found = {}
        for pid in filter(self.includes, running | self.callers):
            for link in glob.glob(f"/proc/{pid}/fd/*"):
                with contextlib.suppress(OSError):
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        found[path_of(link)] = link
        return found

    def is_launcher(self, call: HeldCall) -> bool:
        """Tell whether the call is from the systemd-run that starts the fix.

        It contacts systemd to get the fix's scope, and then becomes the fix. That contact is not
        the fix's.
        """
        is_first = self.first_pid in (call.thread, 0)
        return is_first and name_of(call.thread) == "systemd-run"


def has_returned(call: HeldCall) -> bool:
    """Tell whether a call that we let go on is known to be over.

    It is if its thread is gone or waits in another call. While the thread runs, we cannot tell.
    """
    doing = files.text_of(f"/proc/{call.thread}/syscall").split()[:1]
    return doing not in (["running"], [str(call.number)])


def memory(call: HeldCall, address: int, size: int) -> bytes:
    """Read from the memory of a held call's process."""
    with open(f"/proc/{call.thread}/mem", "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, ctypes.c_long(address).value)


def path_of(descriptor: str) -> str:
    """Return the path behind a link in /proc/PID/fd, or `UNKNOWN_PATH`."""
    with contextlib.suppress(OSError):
        return os.readlink(descriptor)
    return UNKNOWN_PATH
