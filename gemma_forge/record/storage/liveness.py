"""Tell a run that is going on from one that crashed.

A run holds a lock on a file of its own, and the kernel frees the lock when the process dies.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def _path(state_dir: Path, run_id: str) -> Path:
    return state_dir / f"{run_id}.lock"


@contextlib.contextmanager
def held(state_dir: Path, run_id: str) -> Iterator[None]:
    """Mark the run as alive inside the `with` block."""
    path = _path(state_dir, run_id)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield
        path.unlink(missing_ok=True)


def is_alive(state_dir: Path, run_id: str) -> bool:
    """Tell whether the run's process still holds its lock."""
    with contextlib.suppress(OSError), _in_turn(state_dir), _path(state_dir, run_id).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextlib.contextmanager
def _in_turn(state_dir: Path) -> Iterator[None]:
    """Let one reader at a time try a lock. Otherwise one could take the other's for the run's."""
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
