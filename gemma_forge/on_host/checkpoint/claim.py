"""One process at a time may work on the host, and only for as long as it renews its lease.

The claim is a lock on a file whose text names the holder. A renewal is a new timestamp on that
file, which works on a full disk too.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time
from typing import Literal

LOCK = "/run/gemma-forge.lock"
_LIVELY_SECONDS = 4  # a controller renews every second

Standing = Literal["mine", "busy", "settling"]


class Claim:
    def __init__(self) -> None:
        self._lock: int | None = None

    @property
    def held(self) -> bool:
        return self._lock is not None

    def take(self, lease: float = 0) -> Standing:
        """With a lease for a controller; with none for a process that only settles a change."""
        if self.held:
            return "mine"
        lock = os.open(LOCK, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return _holder_standing()
        self._lock = lock
        self.announce(lease)
        return "mine"

    def announce(self, lease: float) -> None:
        if self._lock is not None:
            os.pwrite(self._lock, b"%10d %10.1f\n" % (os.getpid(), lease), 0)

    def renew(self) -> None:
        if self._lock is not None:
            os.utime(self._lock)


def last_renewal() -> float:
    try:
        return os.stat(LOCK).st_mtime
    except FileNotFoundError:
        return 0


def _holder() -> tuple[int, float]:
    with contextlib.suppress(OSError, ValueError), open(LOCK) as file:
        pid, lease = file.read().split()
        return int(pid), float(lease)
    return 0, 0


def _holder_standing() -> Standing:
    _, lease = _holder()
    silence = time.time() - last_renewal()
    if lease and silence > lease:
        evict()
    return "busy" if lease and silence < _LIVELY_SECONDS else "settling"


def evict() -> None:
    """End the holder, if the pid in the file still is the holder."""
    pid, _ = _holder()
    with contextlib.suppress(OSError):
        held = [os.path.realpath(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
        if pid != os.getpid() and os.path.realpath(LOCK) in held:
            os.kill(pid, signal.SIGKILL)
