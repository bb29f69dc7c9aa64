"""Tell a run that is going on from one that crashed.

A run holds a lock on a file of its own, and the kernel frees the lock when the process dies.
"""

import contextlib
import fcntl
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
    with contextlib.suppress(OSError), _path(state_dir, run_id).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
