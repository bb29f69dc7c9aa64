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

from gemma_forge.on_host.inspection import masking, privacy
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.protocol.messages.changes import ChangedFile, FileVersion
from gemma_forge.protocol.privacy import SECRET_PATH

MOST_FILES = 300
MOST_FILES_OF_A_FIX = 40
_MOST_NEIGHBOURS = 500
# Other folders hold programs, and an app's settings whose secrets no pattern would find.
_SETTINGS = ("/etc/", "/boot/")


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
    found = [_changed_file(path, before, vault, _SETTINGS) for path in chosen]
    return _without_copied_lines(found, before)


def of_proposal(
    paths: Sequence[str], before: Mapping[str, FileState | None], vault: Vault, script: str
) -> tuple[ChangedFile, ...]:
    """Return both versions of the first files, wherever they lie. Private ones are masked."""
    found = [_changed_file(path, before, vault, ("/",)) for path in paths[:MOST_FILES_OF_A_FIX]]
    known = masking.words_of(script)
    return tuple(
        _masked(file, known) if file.is_private else file
        for file in _without_copied_lines(found, before)
    )


def _masked(file: ChangedFile, known: Collection[str]) -> ChangedFile:
    versions = (file.old, file.new)
    old_text, new_text = ((version and version.text) or "" for version in versions)
    old, new = (
        replace(version, text=text) if version and version.text else version
        for version, text in zip(versions, masking.masked_versions(old_text, new_text, known))
    )
    return ChangedFile(file.path, old, new)


def _changed_file(
    path: str, before: Mapping[str, FileState | None], vault: Vault, shown: tuple[str, ...]
) -> ChangedFile:
    """Describe both versions of a file, with their text if it lies under a `shown` folder."""
    is_shown = path.startswith(shown) and not SECRET_PATH.search(path)
    old = new = None
    if was := before.get(path):
        is_saved = was.is_file and was.content
        source = os.path.realpath(vault.path(was.content)) if is_saved else path
        old = _version(was, source if is_shown else None)
    with contextlib.suppress(OSError):
        if now := files.describe(path):
            new = _version(now, path if is_shown else None)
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


def _version(entry: FileState, source: str | None) -> FileVersion:
    """Describe one version of a file. Its text is read from `source`, if there is one."""
    data = None
    if source and entry.is_file and entry.size <= privacy.LARGEST_FILE:
        with contextlib.suppress(OSError):
            data = files.text(source)
    text = None if data is None else data.decode(errors="replace")
    return FileVersion(f"{stat.filemode(entry.mode)} {entry.uid}:{entry.gid}", text)
