"""Find a file or a folder that someone has renamed."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Iterator

from gemma_forge.on_host.system import files

MOST_ENTRIES = 5000  # that are looked at under each folder above the old path, nearest first


class Finder:
    def __init__(self) -> None:
        self._indexes: dict[str, dict[int, list[str]]] = {}

    def find(self, identity: str, old_path: str) -> Iterator[str]:
        for top in (*files.parents(old_path), ""):
            if top not in self._indexes:
                self._indexes[top] = _index(top)
            for path in self._indexes[top].get(files.inode(identity), ()):
                if files.identity(path) == identity:
                    yield path


def _index(top: str) -> dict[int, list[str]]:
    """Paths by inode number. It stays out of other mounts, which a rename cannot reach."""
    found = collections.defaultdict(list)
    with open("/proc/self/mounts", errors="surrogateescape") as table:
        mounts = {row.split()[1].replace("\\040", " ") for row in table}
    pending, room = collections.deque([top]), MOST_ENTRIES
    while pending and room > 0:
        folder = pending.popleft()
        with contextlib.suppress(OSError), files.opened(folder or "/", os.O_DIRECTORY) as inside:
            for entry, _ in zip(entries := os.scandir(inside), range(room)):
                found[entry.inode()].append(path := f"{folder}/{entry.name}")
                if entry.is_dir(follow_symlinks=False) and path not in mounts:
                    pending.append(path)
                room -= 1
            entries.close()
    return found
