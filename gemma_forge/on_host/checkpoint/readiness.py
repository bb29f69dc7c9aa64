"""Check that this host has room for a checkpoint, and lets us trace a fix. Changes nothing."""

from __future__ import annotations

import os
import stat

from gemma_forge.on_host.checkpoint.claim import SessionConfig
from gemma_forge.on_host.store import snapshot, store_dir
from gemma_forge.on_host.system import commands, packages
from gemma_forge.on_host.tracing import journal, syscalls
from gemma_forge.protocol.conventions import app_data_fault

SPARE_BYTES = 300 << 20  # for the copies of what the fixes overwrite


def needed_bytes(config: SessionConfig) -> int:
    """Return the free space that a run's first checkpoint needs.

    Later checkpoints need only `SPARE_BYTES`, because the copies and the reserve are in place.
    """
    found = [
        *journal.covered_settings(config.coverage()),
        *snapshot.walk([packages.database_folder()]),
    ]
    copied = sum(info.st_size for _, info in found if stat.S_ISREG(info.st_mode))
    return SPARE_BYTES + store_dir.RESERVE_BYTES + copied


def fault() -> str | None:
    """Try out what the tracer needs. Return why no fix could be traced, or None if all works."""
    try:
        commands.in_thread(lambda: syscalls.table().listen().close()).result()
        with commands.start(["cat", "/dev/zero"], "/") as child:  # it blocks once its pipe is full
            try:
                # The tracer reads a call's paths from the caller's memory.
                os.close(os.open(f"/proc/{child.pid}/mem", os.O_RDONLY))
            finally:
                child.kill()
    except OSError as error:
        return str(error)
    return None


def check(config: SessionConfig, *, is_first: bool) -> None:
    """Raise OSError unless a checkpoint with this configuration could be restored."""
    for path in config.app_data:
        if why := app_data_fault(path, os.path.realpath(path)):
            raise OSError(why)
    if (needed := needed_bytes(config) if is_first else SPARE_BYTES) > store_dir.free_bytes():
        raise OSError(f"a checkpoint needs {needed >> 20} MB of free space in {store_dir.HOME}")
    if why := fault():
        raise OSError(f"what a fix writes could not be followed: {why}")
