"""Read changed files as they were before a fix and as they are now, for a person to review."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import stat
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.protocol.messages.changes import ChangedFile, FileVersion
from gemma_forge.protocol.privacy import SECRET_PATH

MOST_FILES = 300
MOST_FILES_OF_A_FIX = 40
_MOST_NEIGHBOURS = 500


def of(
    paths: Sequence[str],
    before: Mapping[str, FileState | None],
    vault: Vault,
    most: int = MOST_FILES,
) -> tuple[ChangedFile, ...]:
    """Return both versions of each file, up to `most` files.

    Those under /etc come first, because a package may bring thousands of others.
    """
    chosen = sorted(paths, key=lambda path: not path.startswith("/etc/"))[:most]
    return _without_copied_lines([_changed_file(path, before, vault) for path in chosen], before)


def _changed_file(path: str, before: Mapping[str, FileState | None], vault: Vault) -> ChangedFile:
    old = new = None
    if was := before.get(path):
        is_saved = was.is_file and was.content
        old = _version(path, was, os.path.realpath(vault.path(was.content)) if is_saved else path)
    with contextlib.suppress(OSError):
        if now := files.describe(path):
            new = _version(path, now, path)
    return ChangedFile(path, old, new, privacy.is_private(path, before))


def _without_copied_lines(
    found: Sequence[ChangedFile], changed: Collection[str]
) -> tuple[ChangedFile, ...]:
    """Withhold the lines that a new file has from a private one, as a backup or a rename does."""
    earlier = {
        line.strip()
        for file in found
        if file.is_private and file.old
        for line in (file.old.text or "").splitlines()
    }

    @functools.cache
    def private_files_in(folder: str) -> list[set[str]]:
        others = (path for path in glob.iglob(f"{glob.escape(folder)}/*") if path not in changed)
        return list(privacy.private_lines(islice(others, _MOST_NEIGHBOURS)).values())

    def screened(file: ChangedFile) -> ChangedFile:
        if file.old or not (file.new and file.new.text):
            return file
        lines = file.new.text.splitlines()
        own = {line.strip() for line in lines}
        originals = [one for one in private_files_in(os.path.dirname(file.path)) if one <= own]
        copied = earlier.union(*originals) - {""}
        shown = (privacy.withheld(line) if line.strip() in copied else line for line in lines)
        text = "".join(f"{line}\n" for line in shown)
        return replace(file, new=replace(file.new, text=text))

    return tuple(map(screened, found))


def _version(path: str, entry: FileState, source: str) -> FileVersion:
    """Describe one version of the file at `path`. Its text is read from `source`."""
    # Other folders hold programs, and an app's settings whose secrets no pattern would find.
    is_shown = path.startswith(("/etc/", "/boot/")) and not SECRET_PATH.search(path)
    data = None
    if is_shown and entry.is_file and entry.size <= privacy.LARGEST_FILE:
        with contextlib.suppress(OSError):
            data = files.text(source)
    text = None if data is None else data.decode(errors="replace")
    return FileVersion(f"{stat.filemode(entry.mode)} {entry.uid}:{entry.gid}", text)
