"""Take snapshots of small trees, such as /etc, with a copy of each file in the vault.

Snapshots are for the writes that we cannot trace: those of services, and those to the RPM database.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator

from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState, Tree

_IF_STILL_THERE = contextlib.suppress(FileNotFoundError, NotADirectoryError)

Found = tuple[str, os.stat_result]


def walk(
    tops: Iterable[str], is_covered: Callable[[str], bool] = lambda _: True
) -> Iterator[Found]:
    """Yield these paths and all beneath them, without sockets and what `is_covered` rejects."""
    pending: list[Found] = []
    for top in tops:
        with _IF_STILL_THERE, files.reach(top) as near:
            pending.append((top, os.lstat(near)))
    while pending:
        path, info = pending.pop()
        if is_covered(path) and not stat.S_ISSOCK(info.st_mode):
            yield path, info
            if stat.S_ISDIR(info.st_mode):
                pending += _inside(path)


def _inside(folder: str) -> Iterator[Found]:
    with _IF_STILL_THERE, files.opened(folder, os.O_DIRECTORY) as descriptor:
        for name in os.listdir(descriptor):
            with _IF_STILL_THERE:
                yield f"{folder}/{name}", os.lstat(name, dir_fd=descriptor)


class Snapshotter:
    """Takes snapshots. It remembers files, so that later snapshots open only those that changed."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._known: dict[str, tuple[str, FileState]] = {}

    def forget(self, contents: Container[str]) -> None:
        """Make later snapshots copy the files with these contents again."""
        known = self._known.items()
        self._known = {path: seen for path, seen in known if seen[1].content not in contents}

    def take(self, found: Iterable[Found], *, needed: bool = True) -> Tree:
        """Return the state of each path, and copy each file into the vault, without flushing.

        If a copy has no room, this raises OSError when it is `needed`, and else leaves the copy
        out.
        """
        settled = files.settled_before()
        tree = {}
        for path, info in found:
            signature, known = self._known.get(path, ("", None))
            if known and signature == files.signature(info):
                tree[path] = known
            elif state := files.describe(path):
                with contextlib.suppress(FileNotFoundError):
                    state = tree[path] = self._vault.save(path, state, needed=needed, flush=False)
                    is_saved = not state.is_file or self._vault.has(state.content)
                    if is_saved and info.st_ctime_ns < settled:
                        self._known[path] = files.signature(info), state
        return tree
