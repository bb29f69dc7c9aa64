"""The changed files before and after, for a person to review. Changes nothing."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.protocol.privacy import SECRET_PATH

MOST_FILES = 300
MOST_FILES_OF_A_FIX = 40
LARGEST_FILE = privacy.LARGEST_FILE
_MOST_NEIGHBOURS = 500


def of(
    paths: Sequence[str],
    before: Mapping[str, FileState | None],
    vault: Vault,
    most: int = MOST_FILES,
) -> list[dict[str, Any]]:
    """Return both versions of each file. Settings come first: a package brings thousands more."""
    found: list[dict[str, Any]] = []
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
        is_private = privacy.is_private(path, before)
        found.append({"path": path, "old": old, "new": new, "is_private": is_private})
    _withhold_copied_lines(found, before)
    return found


def _withhold_copied_lines(edits: Sequence[dict[str, Any]], changed: Collection[str]) -> None:
    """Blank out the lines that a new file has from a private one, as a backup or a rename does."""
    made = [edit for edit in edits if not edit["old"] and edit["new"] and edit["new"]["text"]]
    earlier = {
        line.strip()
        for edit in edits
        if edit["is_private"] and edit["old"]
        for line in (edit["old"]["text"] or "").splitlines()
    }
    beside = {
        folder: _private_lines_in(folder, changed)
        for folder in {os.path.dirname(edit["path"]) for edit in made}
    }
    for edit in made:
        lines = edit["new"]["text"].splitlines()
        own = {line.strip() for line in lines}
        originals = [one for one in beside[os.path.dirname(edit["path"])] if one <= own]
        copied = earlier.union(*originals) - {""}
        shown = (privacy.withheld(line) if line.strip() in copied else line for line in lines)
        edit["new"]["text"] = "".join(f"{line}\n" for line in shown)


def _private_lines_in(folder: str, changed: Collection[str]) -> list[set[str]]:
    others = (path for path in glob.iglob(f"{glob.escape(folder)}/*") if path not in changed)
    return list(privacy.private_lines(islice(others, _MOST_NEIGHBOURS)).values())


def _version(path: str, entry: FileState, source: str) -> dict[str, Any]:
    # Elsewhere lie programs, and an app's settings with secrets in any spelling.
    is_shown = path.startswith(("/etc/", "/boot/")) and not SECRET_PATH.search(path)
    data = None
    if is_shown and entry.is_file and entry.size <= LARGEST_FILE:
        with contextlib.suppress(OSError):
            data = files.text(source)
    words = None if data is None else data.decode(errors="replace")
    return {"access": f"{stat.filemode(entry.mode)} {entry.uid}:{entry.gid}", "text": words}
