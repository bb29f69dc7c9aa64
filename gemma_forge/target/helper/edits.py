"""The changed files before and after, for a person to review. Changes nothing."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import Any

from . import store
from .facts import SECRET_PATH
from .files import Tree

MOST_FILES = 300
LARGEST_FILE = 256 << 10


def of(paths: Sequence[str], before: Tree) -> list[dict[str, Any]]:
    """Settings first: an installation brings thousands of other files."""
    found = []
    for path in sorted(paths, key=lambda path: not path.startswith("/etc/"))[:MOST_FILES]:
        old = new = None
        if was := before.get(path):
            copy = f"{store.VAULT}/{was.content}"
            old = _version(path, (was.mode, was.uid, was.gid), copy, is_data=was.is_data)
        with contextlib.suppress(OSError):
            now = os.lstat(path)
            is_data = was.is_data if was else False
            new = _version(path, (now.st_mode, now.st_uid, now.st_gid), path, is_data=is_data)
        found.append({"path": path, "old": old, "new": new})
    return found


def _version(
    path: str, access: tuple[int, int, int], source: str, *, is_data: bool
) -> dict[str, Any]:
    mode, uid, gid = access
    # Elsewhere lie programs, and an app's settings with secrets in any spelling.
    is_shown = path.startswith(("/etc/", "/boot/")) and not (is_data or SECRET_PATH.search(path))
    words = None
    if is_shown and stat.S_ISREG(mode):
        with contextlib.suppress(OSError), open(source, "rb") as file:
            data = file.read(LARGEST_FILE + 1)
            if len(data) <= LARGEST_FILE and b"\0" not in data:
                words = data.decode(errors="replace")
    return {"access": f"{stat.filemode(mode)} {uid}:{gid}", "text": words}
