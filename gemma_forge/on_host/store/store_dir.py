"""The layout of the store's folder on the host, and the functions that read and write in it.

The folder holds the open checkpoint and the kept changes. docs/internals/tracing.md describes
each file.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

from gemma_forge.on_host.system.commands import run
from gemma_forge.protocol.conventions import STORE

FORMAT = 2
HOME = STORE
HELPER = f"{HOME}/helper.pyz"
VAULT = f"{HOME}/vault"
JOURNAL = f"{HOME}/journal"
COPIES = f"{HOME}-copies"
# The open checkpoint's manifest has one of these three names, which is the checkpoint's state. So
# each change of state is one atomic rename or unlink.
OPEN = f"{HOME}/checkpoint.json"
RESTORING = f"{HOME}/restoring.json"
UNRESTORED = f"{HOME}/unrestored.json"

WATCHDOG = "gemma-forge-watchdog.service"
WATCHDOG_FILE = f"/etc/systemd/system/{WATCHDOG}"
WATCHDOG_LINK = f"/etc/systemd/system/sysinit.target.wants/{WATCHDOG}"
BOOT_GUARD = "gemma-forge-boot-guard"  # the name of its folder in /etc, and its units' prefix
TWIN = "gemma-forge-twin.service"
OWN_UNITS = (WATCHDOG, BOOT_GUARD, TWIN)  # the prefixes of all our units' names

_RESERVE = f"{HOME}/reserve"
RESERVE_BYTES = 100 << 20


def manifest() -> str | None:
    """Return the path of the open checkpoint's manifest, or None if no checkpoint is open."""
    return next(filter(os.path.exists, (OPEN, RESTORING, UNRESTORED)), None)


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file's content. Even a power cut leaves the old content or the new one, whole."""
    draft = f"{path}.new"
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fdatasync(file.fileno())
        os.rename(draft, path)
    finally:
        remove(draft)
    folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def save(path: str, document: Mapping[str, object]) -> None:
    """Write a JSON document atomically, marked with today's format."""
    folder = os.path.dirname(path)
    os.makedirs(folder, 0o700, exist_ok=True)
    flush(folder)  # the contents that the document names must reach the disk before it does
    write_atomically(path, json.dumps({"format": FORMAT, **document}).encode())


def load(path: str) -> dict[str, Any]:
    """Read a JSON document. Raises OSError if a newer release has written it."""
    with open(path) as file:
        document: dict[str, Any] = json.load(file)
    if document["format"] not in range(1, FORMAT + 1):
        raise OSError(f"{path} was written by a newer release of gemma-forge")
    return document


def flush(*paths: str) -> None:
    """Write all that is pending on these paths' file systems to the disk."""
    run(["sync", "--file-system", *paths], 600)


def remove(path: str) -> None:
    """Delete a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def prune(folder: str, needed: set[str]) -> None:
    """Delete the folder's files whose names are not `needed`."""
    with contextlib.suppress(FileNotFoundError):
        for name in set(os.listdir(folder)) - needed:
            os.unlink(f"{folder}/{name}")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder in /run, with this process's id in its name."""
    return tempfile.TemporaryDirectory(dir="/run", prefix=f"gemma-forge-{os.getpid()}-")


def remove_orphaned_scratch() -> None:
    """Delete the scratch folders of processes that have died."""
    for folder in glob.glob("/run/gemma-forge-*-*"):
        if not os.path.exists(f"/proc/{folder.split('-')[2]}"):
            shutil.rmtree(folder, ignore_errors=True)


def hold_reserve() -> None:
    """Set disk space aside, so that a restore has room even if the disk fills up meanwhile."""
    with open(_RESERVE, "ab") as file:
        os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)


def spend_reserve() -> None:
    """Give the space from `hold_reserve` free."""
    with contextlib.suppress(OSError):
        os.unlink(_RESERVE)


def free_bytes() -> int:
    return shutil.disk_usage(HOME if os.path.isdir(HOME) else os.path.dirname(HOME)).free
