"""The disk space that a checkpoint needs. Changes nothing."""

from __future__ import annotations

import stat

from . import coverage, journal, snapshot, store
from .open_change import Terms

SPARE_BYTES = 300 << 20  # for the copies of what the fixes overwrite


def needed_bytes(terms: Terms) -> int:
    found = [*journal.covered_settings(terms.coverage()), *snapshot.walk([coverage.rpm_folder()])]
    return (
        SPARE_BYTES
        + store.RESERVE_BYTES
        + sum(i.st_size for _, i in found if stat.S_ISREG(i.st_mode))
    )


def check(terms: Terms) -> None:
    if (needed := needed_bytes(terms)) > store.free_bytes():
        raise OSError(f"a checkpoint needs {needed >> 20} MB of free space in {store.HOME}")
