"""Whether this host can take a checkpoint, and lets us follow a fix. Changes nothing."""

from __future__ import annotations

import os
import stat

from gemma_forge.on_host.checkpoint.open_change import SessionConfig
from gemma_forge.on_host.store import snapshot, store_dir
from gemma_forge.on_host.system import commands, packages
from gemma_forge.on_host.tracing import coverage, journal, syscalls

SPARE_BYTES = 300 << 20  # for the copies of what the fixes overwrite


def needed_bytes(terms: SessionConfig) -> int:
    """For a run's first checkpoint. Later ones find the copies and the reserve in place."""
    found = [
        *journal.covered_settings(terms.coverage()),
        *snapshot.walk([packages.database_folder()]),
    ]
    copied = sum(info.st_size for _, info in found if stat.S_ISREG(info.st_mode))
    return SPARE_BYTES + store_dir.RESERVE_BYTES + copied


def fault() -> str | None:
    """Why no fix could be followed, if that is so."""
    try:
        commands.in_thread(lambda: syscalls.table().listen().close()).result()
        with commands.start(["cat", "/dev/zero"], "/") as child:  # it waits for a reader
            try:
                os.close(os.open(f"/proc/{child.pid}/mem", os.O_RDONLY))  # paths are read so
            finally:
                child.kill()
    except OSError as error:
        return str(error)
    return None


def check(terms: SessionConfig, *, is_first: bool) -> None:
    """Raise OSError unless a checkpoint under these terms could be restored."""
    for path in terms.app_data:
        if why := coverage.app_data_fault(path, os.path.realpath(path)):
            raise OSError(why)
    if (needed := needed_bytes(terms) if is_first else SPARE_BYTES) > store_dir.free_bytes():
        raise OSError(f"a checkpoint needs {needed >> 20} MB of free space in {store_dir.HOME}")
    if why := fault():
        raise OSError(f"what a fix writes could not be followed: {why}")
