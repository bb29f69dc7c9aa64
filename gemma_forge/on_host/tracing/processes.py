"""The processes of one command, as /proc shows them. Changes nothing."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import stat

from gemma_forge.on_host.system import files
from gemma_forge.on_host.tracing.seccomp import Call

UNSPELLED = ""  # the path of an open file, if it is past PATH_MAX


class Processes:
    def __init__(self) -> None:
        self.first = 0  # it leads their session
        self.callers: set[int] = set()  # some may have left the session

    def includes(self, pid: int) -> bool:
        with contextlib.suppress(OSError):
            return pid != os.getpid() and (pid in self.callers or os.getsid(pid) == self.first)
        return False

    def open_for_writing(self) -> dict[str, str]:
        """By path, one descriptor in /proc."""
        running = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self.callers = {tid for tid in self.callers if os.path.exists(f"/proc/{tid}")}
        found = {}
        for pid in filter(self.includes, running | self.callers):
            for link in glob.glob(f"/proc/{pid}/fd/*"):
                with contextlib.suppress(OSError):
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        found[path_of(link)] = link
        return found

    def is_launcher(self, call: Call) -> bool:
        """systemd-run asks for the fix's scope, and then becomes the fix."""
        is_first = self.first in (call.thread, 0)
        return is_first and files.text_of(f"/proc/{call.thread}/comm") == "systemd-run\n"


def has_returned(call: Call) -> bool:
    """The thread is gone, or waits in another call. While it runs, nobody can tell."""
    doing = files.text_of(f"/proc/{call.thread}/syscall").split()[:1]
    return doing not in (["running"], [str(call.number)])


def has_ended(thread: int) -> bool:
    status = files.text_of(f"/proc/{thread}/stat").rpartition(") ")[2]
    return status[:1] in ("", "Z", "X")


def memory(call: Call, address: int, size: int) -> bytes:
    """Read from the memory of a held call's process."""
    with open(f"/proc/{call.thread}/mem", "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, ctypes.c_long(address).value)


def path_of(descriptor: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(descriptor)
    return UNSPELLED
