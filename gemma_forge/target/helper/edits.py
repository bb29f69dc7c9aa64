"""The changed files before and after, for a person to review. Changes nothing."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Mapping, Sequence
from typing import Any

from . import files
from .facts import SECRET_PATH
from .files import Entry
from .vault import Vault

MOST_FILES = 300
MOST_FILES_OF_A_FIX = 40
LARGEST_FILE = 256 << 10


def of(
    paths: Sequence[str], before: Mapping[str, Entry | None], vault: Vault, most: int = MOST_FILES
) -> list[dict[str, Any]]:
    """Settings first: an installation brings thousands of other files."""
    found = []
    for path in sorted(paths, key=lambda path: not path.startswith("/etc/"))[:most]:
        was, now = before.get(path), None
        with contextlib.suppress(OSError):
            now = files.describe(path)
        copy = (
            os.path.realpath(vault.path(was.content))
            if was and was.is_file and was.content
            else path
        )
        old, new = was and _version(path, was, copy), now and _version(path, now, path)
        found.append({"path": path, "old": old, "new": new})
    return found


def _version(path: str, entry: Entry, source: str) -> dict[str, Any]:
    # Elsewhere lie programs, and an app's settings with secrets in any spelling.
    is_shown = path.startswith(("/etc/", "/boot/")) and not SECRET_PATH.search(path)
    data = None
    if is_shown and entry.is_file and entry.size <= LARGEST_FILE:
        with contextlib.suppress(OSError):
            data = files.text(source)
    words = None if data is None else data.decode(errors="replace")
    return {"access": f"{stat.filemode(entry.mode)} {entry.uid}:{entry.gid}", "text": words}
