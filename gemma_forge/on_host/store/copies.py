"""Copies of what restores removed or overwrote, and notices of what may be someone else's."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Mapping

from gemma_forge.on_host.store import vault
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry

KEPT_DAYS = 30
_LONGEST_FOLDER = 2000
_UNTOLD = "untold"  # notices that no controller has fetched yet, one on each line


class Copies:
    """For one restore. Its folder mirrors the host's paths."""

    def __init__(self, top: str, contents: Vault) -> None:
        self._top = top
        self._vault = contents
        self._folder = f"{top}/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        self._kept: dict[tuple[str, str], str] = {}
        self._named: set[str] = set()
        self.latest: dict[str, str] = {}  # by path

    def keep(
        self, path: str, entry: Entry, *, needed: bool = False, suffix: str = ""
    ) -> str | None:
        """Raises if a `needed` copy cannot be made. A link is kept as a text with its target."""
        if entry.is_folder or (entry.is_file and not entry.content):
            return None
        if (path, entry.content) not in self._kept:
            try:
                self._kept[path, entry.content] = self._write(path + suffix, entry, needed)
            except OSError:
                if needed:
                    raise
                return None
        if not suffix:
            self.latest[path] = self._kept[path, entry.content]
        return self._kept[path, entry.content]

    def name(self, path: str, reason: str, copy: str | None, *, is_left: bool) -> None:
        """`is_left`: the fix's edit, or part of it, is still there."""
        if path not in self._named:
            self._named.add(path)
            notice = {"path": path, "reason": reason, "copy": copy, "left": is_left}
            os.makedirs(self._top, 0o700, exist_ok=True)
            with open(f"{self._top}/{_UNTOLD}", "a") as file:
                file.write(f"\n{json.dumps(notice)}")

    def _write(self, path: str, entry: Entry, needed: bool) -> str:
        os.makedirs(self._top, 0o700, exist_ok=True)
        if not vault.has_room(self._top, entry.size, 0 if needed else vault.ROOMY_BYTES):
            raise OSError(f"{self._top} has no room for a copy")
        folder, name = os.path.split(os.path.realpath(self._folder) + path)
        if len(os.fsencode(folder)) > _LONGEST_FOLDER:  # it would trip up the host's backups
            folder = f"{os.path.realpath(self._folder)}/long-paths"
        name = os.fsdecode(os.fsencode(name)[-240:])  # with room for a number
        names = (f"{folder}/{name}{f'.{n}' if n else ''}" for n in itertools.count())
        copy = next(candidate for candidate in names if not files.identity(candidate))
        with contextlib.ExitStack() as stack:
            source = (
                stack.enter_context(open(self._vault.path(entry.content), "rb"))
                if entry.is_file
                else None
            )
            near = stack.enter_context(files.reach(copy, make_folders=True))
            file = stack.enter_context(open(os.open(near, os.O_WRONLY | os.O_CREAT, 0o600), "wb"))
            if source:
                files.copy(source, file)
            else:
                file.write(os.fsencode(f"{entry.content}\n"))
        return copy


def untold(top: str, *, forget: bool) -> list[dict[str, object]]:
    notices = []
    with contextlib.suppress(FileNotFoundError), open(f"{top}/{_UNTOLD}") as file:
        for line in file:
            with contextlib.suppress(json.JSONDecodeError):  # cut short by a full disk
                notices.append(json.loads(line))
        if forget:
            os.unlink(file.name)
    return notices


def sentence(notice: Mapping[str, object]) -> str:
    copy = f" A copy is in {notice['copy']}." if notice["copy"] else ""
    return ascii(f"{notice['path']}: {notice['reason']}.{copy}")[1:-1]


def remove_old(top: str) -> None:
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(top)):
            if entry.is_dir() and time.time() - entry.stat().st_mtime > KEPT_DAYS * 86400:
                shutil.rmtree(entry.path, ignore_errors=True)
        os.rmdir(top)  # if nothing is left
