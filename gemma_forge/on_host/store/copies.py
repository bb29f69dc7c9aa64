"""Keep a copy of each file that a restore removes or overwrites, and the notices for a person.

The copies lie under their own paths in a folder for each restore, where an administrator can find
them. A notice names a path on which a restore met what may be someone else's work. Notices wait in
a file until a controller fetches them, because the watchdog may have restored the host alone.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import time

from gemma_forge.on_host.store import store_dir, vault
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.protocol import codec
from gemma_forge.protocol.conventions import COPY_DAYS
from gemma_forge.protocol.messages.changes import Notice

_LONGEST_FOLDER = 2000
_NOTICES = "untold"  # the file of the notices that no controller has fetched yet, one a line


class Copies:
    """The copies and notices of one restore. The folder `top` holds those of all restores."""

    def __init__(self, top: str, contents: Vault) -> None:
        self._top = top
        self._vault = contents
        self._folder = f"{top}/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        self._kept: dict[tuple[str, str], str] = {}  # by path and digest: the copy
        self._named: set[str] = set()
        self.latest: dict[str, str] = {}  # by path: its latest copy

    def keep(
        self, path: str, state: FileState, *, needed: bool = False, suffix: str = ""
    ) -> str | None:
        """Copy a file's saved content out of the vault, and return the copy's path if one was made.

        Raises OSError if a `needed` copy cannot be made. A link is kept as a text that holds its
        target.
        """
        if state.is_folder or (state.is_file and not state.content):
            return None
        if (path, state.content) not in self._kept:
            try:
                self._kept[path, state.content] = self._write(path + suffix, state, needed)
            except OSError:
                if needed:
                    raise
                return None
        if not suffix:
            self.latest[path] = self._kept[path, state.content]
        return self._kept[path, state.content]

    def add_notice(self, notice: Notice) -> None:
        """Save a notice, unless this restore has already given one for the path."""
        if notice.path not in self._named:
            self._named.add(notice.path)
            os.makedirs(self._top, 0o700, exist_ok=True)
            with open(f"{self._top}/{_NOTICES}", "a") as file:
                file.write(f"\n{json.dumps(codec.to_json(notice))}")

    def _write(self, path: str, state: FileState, needed: bool) -> str:
        os.makedirs(self._top, 0o700, exist_ok=True)
        if not vault.has_room(self._top, state.size, 0 if needed else vault.ROOMY_BYTES):
            raise OSError(f"{self._top} has no room for a copy")
        folder, name = os.path.split(os.path.realpath(self._folder) + path)
        # So long a path would trip up the host's backups.
        if len(os.fsencode(folder)) > _LONGEST_FOLDER:
            folder = f"{os.path.realpath(self._folder)}/long-paths"
        name = os.fsdecode(os.fsencode(name)[-240:])  # leave room in the name for a number
        # If this restore has already kept another version of the file, add a number.
        suffixes = (f".{number}" if number else "" for number in itertools.count())
        names = (f"{folder}/{name}{suffix}" for suffix in suffixes)
        copy = next(candidate for candidate in names if not files.identity(candidate))
        with contextlib.ExitStack() as stack:
            source = (
                stack.enter_context(open(self._vault.path(state.content), "rb"))
                if state.is_file
                else None
            )
            near = stack.enter_context(files.reach(copy, make_folders=True))
            file = stack.enter_context(open(os.open(near, os.O_WRONLY | os.O_CREAT, 0o600), "wb"))
            if source:
                files.copy(source, file)
            else:
                file.write(os.fsencode(f"{state.content}\n"))
        return copy


def pending_notices(top: str) -> list[Notice]:
    """List the notices that no controller has reported yet."""
    notices = []
    with contextlib.suppress(FileNotFoundError), open(f"{top}/{_NOTICES}") as file:
        for line in file:
            with contextlib.suppress(json.JSONDecodeError):  # cut short by a full disk
                notices.append(codec.from_json(Notice, json.loads(line)))
    return notices


def forget_notices(top: str) -> None:
    store_dir.remove(f"{top}/{_NOTICES}")


def sentence(notice: Notice) -> str:
    """Word a notice for the host's terminal or journal, with odd characters escaped."""
    copy = f" A copy is in {notice.copy}." if notice.copy else ""
    return ascii(f"{notice.path}: {notice.reason}.{copy}")[1:-1]


def remove_old(top: str) -> None:
    """Delete the copies of the restores that are more than `COPY_DAYS` old."""
    with contextlib.suppress(OSError):
        for folder in list(os.scandir(top)):
            if folder.is_dir() and time.time() - folder.stat().st_mtime > COPY_DAYS * 86400:
                shutil.rmtree(folder.path, ignore_errors=True)
        os.rmdir(top)  # this fails unless the folder is empty
