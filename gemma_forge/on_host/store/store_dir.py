"""The folder on the host that holds the open checkpoint and the kept changes."""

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

FORMAT = 2
HOME = "/var/lib/gemma-forge"
HELPER = f"{HOME}/helper.pyz"
VAULT = f"{HOME}/vault"
JOURNAL = f"{HOME}/journal"
COPIES = f"{HOME}-copies"
# The manifest's name is the checkpoint's state, so each step is one atomic rename or unlink.
OPEN = f"{HOME}/checkpoint.json"
RESTORING = f"{HOME}/restoring.json"
UNRESTORED = f"{HOME}/unrestored.json"

WATCHDOG = "gemma-forge-watchdog.service"
WATCHDOG_FILE = f"/etc/systemd/system/{WATCHDOG}"
WATCHDOG_LINK = f"/etc/systemd/system/sysinit.target.wants/{WATCHDOG}"
BOOT_GUARD = "gemma-forge-boot-guard"  # its folder in /etc, and how its units' names begin
OWN_UNITS = (WATCHDOG, BOOT_GUARD)  # how the names of all begin

_RESERVE = f"{HOME}/reserve"
RESERVE_BYTES = 100 << 20


def manifest() -> str | None:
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
    with open(path) as file:
        document: dict[str, Any] = json.load(file)
    if document["format"] not in (1, FORMAT):
        raise OSError(f"{path} was written by a newer release of gemma-forge")
    return document


def flush(*paths: str) -> None:
    """The file systems that hold these."""
    run(["sync", "--file-system", *paths], 600)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def prune(folder: str, needed: set[str]) -> None:
    with contextlib.suppress(FileNotFoundError):
        for name in set(os.listdir(folder)) - needed:
            os.unlink(f"{folder}/{name}")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir="/run", prefix=f"gemma-forge-{os.getpid()}-")


def remove_orphaned_scratch() -> None:
    for folder in glob.glob("/run/gemma-forge-*-*"):
        if not os.path.exists(f"/proc/{folder.split('-')[2]}"):
            shutil.rmtree(folder, ignore_errors=True)


def hold_reserve() -> None:
    """Disk space that a restore gives itself, should the disk fill up in the meantime."""
    with open(_RESERVE, "ab") as file:
        os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)


def spend_reserve() -> None:
    with contextlib.suppress(OSError):
        os.unlink(_RESERVE)


def free_bytes() -> int:
    return shutil.disk_usage(HOME if os.path.isdir(HOME) else os.path.dirname(HOME)).free
