"""Find the files that a job or a transfer has written, and tell whether they are still of use."""

from __future__ import annotations

import contextlib
import functools
import grp
import os
import pwd
import re
import stat
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gemma_forge.on_host.system import files
from gemma_forge.protocol.faults import Fault

TOP_LAYER = "/run/gemma-forge-written"  # all that this boot has written, in a folder for each piece
POINTS = f"{TOP_LAYER}/points"  # where each piece is, with a NUL after each

# Logs are emptied by design, and services write to them all the time.
SCRATCH_FOLDERS = ("/var/log/", "/tmp/", "/var/tmp/", "/var/cache/")
_MOST_FILES = 200
_SMALL_BYTES = 256
_LEAST_SHARE = 0.2
_COARSE_CLOCK = 5  # CLOCK_REALTIME_COARSE of linux/time.h


@dataclass(frozen=True)
class Output:
    """One file that was written."""

    path: str
    size: int
    readers: str  # the name of its group, if that has other members and they may read it


def now() -> int:
    """Return the time by the clock that stamps files, which lags behind the usual one."""
    return time.clock_gettime_ns(_COARSE_CLOCK)


def written_since(time_ns: int) -> dict[str, Output]:
    """Return the files written since then, each by its path without the digits of a date."""
    found: dict[str, Output] = {}
    of_services = files.open_for_writing()
    for number, point in enumerate(files.text_of(POINTS).split("\0")[:-1]):
        for path, info in _plain_files(f"{TOP_LAYER}/{number}", point.rstrip("/")):
            if info.st_mtime_ns >= time_ns and path not in of_services and len(found) < _MOST_FILES:
                output = Output(path, info.st_size, _readers(info))
                found[re.sub(r"\d+", "0", path)] = output
    return found


def spoiled_output(before: Mapping[str, Output], after: Mapping[str, Output]) -> Fault | None:
    """Tell of a file that was written both times, and is now nearly empty or unreadable."""
    for key in sorted(before.keys() & after.keys()):
        old, new = before[key], after[key]
        if old.size and not new.size:
            return Fault(f"leaves {new.path} empty")
        if (
            old.size > _SMALL_BYTES and new.size < old.size * _LEAST_SHARE
        ):  # nothing, but compressed
            return Fault(f"writes {new.size} bytes to {new.path}, where it wrote {old.size}")
        if old.readers and not new.readers:
            return Fault(f"writes {new.path} so that the group {old.readers} cannot read it")
    return None


def _plain_files(folder: str, shown_as: str) -> Iterator[tuple[str, os.stat_result]]:
    if f"{shown_as}/".startswith(SCRATCH_FOLDERS):
        return
    with contextlib.suppress(OSError):  # files come and go
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from _plain_files(entry.path, f"{shown_as}/{entry.name}")
            elif entry.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError):
                    yield f"{shown_as}/{entry.name}", entry.stat(follow_symlinks=False)


def _readers(info: os.stat_result) -> str:
    if not info.st_mode & stat.S_IRGRP or info.st_gid == 0:
        return ""
    with contextlib.suppress(KeyError):
        if _members(info.st_gid) - {info.st_uid}:
            return grp.getgrgid(info.st_gid).gr_name
    return ""


@functools.cache
def _members(gid: int) -> set[int]:
    named = grp.getgrgid(gid).gr_mem
    return {user.pw_uid for user in pwd.getpwall() if user.pw_gid == gid or user.pw_name in named}
