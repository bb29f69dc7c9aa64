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
from collections.abc import Sequence
from typing import NamedTuple

from gemma_forge.on_host.tracing.coverage import Coverage
from gemma_forge.protocol.messages.session import Access

LOCK = "/run/gemma-forge.lock"
_LIVELY_SECONDS = 4  # a controller renews every second


class SessionConfig(NamedTuple):
    """What the controller said when it claimed the host. Each checkpoint saves a copy."""

    lease: float = 0  # the seconds of silence after which the watchdog restores the host
    account: str = "root"  # the account that the controller logs in with
    app_data: Sequence[str] = ()  # paths whose content is never restored
    content: Sequence[str] = ()  # the scanner's files, which are always restored

    def coverage(self) -> Coverage:
        return Coverage.of_host(self.app_data, self.content)


_NO_CONTROLLER = SessionConfig()


class Claim:
    """The claim of this process on the host. The kernel releases it when the process ends."""

    def __init__(self) -> None:
        self.config = _NO_CONTROLLER  # what the claim was taken with
        self._lock: int | None = None

    @property
    def held(self) -> bool:
        return self._lock is not None

    def take(self, config: SessionConfig = _NO_CONTROLLER) -> Access:
        """Try to take the claim, and return who has it.

        A controller gives its `config`, with its lease. A process that only settles an open change
        gives none, and so has no lease.
        """
        if not self.held:
            lock = os.open(LOCK, os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                return _access_while_held()
            self._lock = lock
            self.announce(config.lease)
        self.config = config
        return Access.MINE

    def announce(self, lease: float) -> None:
        """Write this process's id and lease into the lock file."""
        if self._lock is not None:
            os.pwrite(self._lock, b"%10d %10.1f\n" % (os.getpid(), lease), 0)

    def renew(self) -> None:
        """Show the watchdog that the holder is still at work."""
        if self._lock is not None:
            os.utime(self._lock)


def last_renewal() -> float:
    """Return the time of the holder's latest renewal, or 0 if nobody has ever claimed the host."""
    try:
        return os.stat(LOCK).st_mtime
    except FileNotFoundError:
        return 0


def _holder() -> tuple[int, float]:
    """Return the process id and the lease that the lock file names."""
    with contextlib.suppress(OSError, ValueError), open(LOCK) as file:
        pid, lease = file.read().split()
        return int(pid), float(lease)
    return 0, 0


def _access_while_held() -> Access:
    """Say whether the holder is a live controller. One whose lease has run out is evicted."""
    _, lease = _holder()
    silence = time.time() - last_renewal()
    if lease and silence > lease:
        evict()
    return Access.BUSY if lease and silence < _LIVELY_SECONDS else Access.SETTLING


def evict() -> None:
    """Kill the holder, after checking that the process in the file still has the lock open."""
    pid, _ = _holder()
    with contextlib.suppress(OSError):
        held = [os.path.realpath(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
        if pid != os.getpid() and os.path.realpath(LOCK) in held:
            os.kill(pid, signal.SIGKILL)
