"""Find a file or a folder that someone has renamed, by its identity.

The planner uses this to follow a fix's file to where it is now.
"""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Iterator

from gemma_forge.on_host.system import files, mounts

MOST_ENTRIES = 5000  # how many entries are searched under each folder above the old path


class RenameFinder:
    """Searches near a file's old path. It remembers the folders that it has listed."""

    def __init__(self) -> None:
        self._indexes: dict[str, dict[int, list[str]]] = {}

    def find(self, identity: str, old_path: str) -> Iterator[str]:
        """Yield the paths that have this identity now, those nearest to `old_path` first."""
        for top in (*files.parents(old_path), ""):
            if top not in self._indexes:
                self._indexes[top] = _index(top)
            for path in self._indexes[top].get(files.inode(identity), ()):
                if files.identity(path) == identity:
                    yield path


def _index(top: str) -> dict[int, list[str]]:
    """List the paths under a folder by inode number, breadth first, up to `MOST_ENTRIES`.

    Other mounts are skipped, because a rename cannot move a file into them.
    """
    found = collections.defaultdict(list)
    mount_points = {mount.point for mount in mounts.table()}
    pending, room = collections.deque([top]), MOST_ENTRIES
    while pending and room > 0:
        folder = pending.popleft()
        with contextlib.suppress(OSError), files.opened(folder or "/", os.O_DIRECTORY) as inside:
            for entry, _ in zip(entries := os.scandir(inside), range(room)):
                found[entry.inode()].append(path := f"{folder}/{entry.name}")
                if entry.is_dir(follow_symlinks=False) and path not in mount_points:
                    pending.append(path)
                room -= 1
            entries.close()
    return found
