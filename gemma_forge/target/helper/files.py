"""Read the state of the covered files. Changes nothing."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .coverage import Coverage

# Timestamps are coarse, so a file this young may change again without showing it.
_SETTLED_NS = 100_000_000


class Entry(NamedTuple):
    mode: int  # with the file type
    uid: int
    gid: int
    xattrs: dict[str, str]  # ACLs and the SELinux label are among them
    content: str  # a file's digest, or a link's target
    is_data: bool
    size: int
    mtime_ns: int

    def same_access(self, other: Entry) -> bool:
        return self[:4] == other[:4]

    def same_type(self, other: Entry) -> bool:
        return stat.S_IFMT(self.mode) == stat.S_IFMT(other.mode)


Tree = dict[str, Entry]


def signature(info: os.stat_result) -> tuple[int, int]:
    """No program can set ctime, so new content with the old size and mtime still shows."""
    return info.st_ino, info.st_ctime_ns


def walk(path: str, coverage: Coverage) -> Iterator[tuple[str, os.stat_result]]:
    pending = [path]
    while pending:
        path = pending.pop()
        if coverage.skips(path):
            continue
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            info = os.lstat(path)
            if stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode) or _is_link(info):
                yield path, info
            if stat.S_ISDIR(info.st_mode) and coverage.enters(path):
                pending += [f"{path}/{name}" for name in os.listdir(path)]


def _is_link(info: os.stat_result) -> bool:
    return stat.S_ISLNK(info.st_mode)


def digest(path: str) -> str:
    total = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


class Reader:
    """Reads the tree again and again, opening only the files that changed."""

    def __init__(self, coverage: Callable[[], Coverage] = Coverage) -> None:
        self._coverage = coverage
        self._known: dict[str, tuple[tuple[int, int], Entry]] = {}

    def read(self, before: Tree | None = None) -> Tree:
        """A file that `before` holds stays what it was there, data or not, whatever its owner."""
        coverage = self._coverage()
        settled = time.time_ns() - _SETTLED_NS
        tree = {}
        for root in coverage.roots:
            for path, info in walk(root, coverage):
                was = before.get(path) if before else None
                is_data = was.is_data if was else coverage.is_data(path, info)
                known = self._known.get(path)
                if known and known[0] == signature(info) and known[1].is_data == is_data:
                    tree[path] = known[1]
                    continue
                with contextlib.suppress(FileNotFoundError):
                    tree[path] = _describe(path, info, is_data)
                    if info.st_ctime_ns < settled:
                        self._known[path] = signature(info), tree[path]
        return tree


def _describe(path: str, info: os.stat_result, is_data: bool) -> Entry:
    content = ""
    if not is_data and stat.S_ISREG(info.st_mode):
        content = digest(path)
    elif not is_data and _is_link(info):
        content = os.readlink(path)
    xattrs = {
        name: os.getxattr(path, name, follow_symlinks=False).hex()
        for name in os.listxattr(path, follow_symlinks=False)
    }
    return Entry(
        info.st_mode,
        info.st_uid,
        info.st_gid,
        xattrs,
        content,
        is_data,
        info.st_size,
        info.st_mtime_ns,
    )


def changed(before: Tree, after: Tree) -> list[str]:
    """Paths that a restore has work for, parents first. Data may come, go and grow."""
    holds_new_data = {
        parent
        for path in after.keys() - before.keys()
        if after[path].is_data
        for parent in _parents(path)
    }
    paths = []
    for path in before.keys() | after.keys():
        old, new = before.get(path), after.get(path)
        if old and new:
            differs = not old.same_access(new) or old.content != new.content
            if differs and (old.same_type(new) or not old.is_data):
                paths.append(path)
        elif (old and not old.is_data) or (new and not new.is_data and path not in holds_new_data):
            paths.append(path)
    return sorted(paths)


def _parents(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path
