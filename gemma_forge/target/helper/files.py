"""Read the state of the covered files. Changes nothing."""

from __future__ import annotations

import array
import contextlib
import fcntl
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from .coverage import Coverage

# Timestamps are coarse, so a file this young may change again without showing it.
_SETTLED_NS = 100_000_000
_GET_FLAGS = 0x80086601  # linux/fs.h
LOCKS = 0x30  # chattr's immutable and append-only


class Entry(NamedTuple):
    mode: int  # with the file type
    uid: int
    gid: int
    xattrs: dict[str, str]  # ACLs and the SELinux label are among them
    locks: int
    content: str  # a file's digest, a link's target, or a device's number
    twin: str  # for a hard link, the first of the file's other names
    is_data: bool
    size: int
    mtime_ns: int
    stamp: str = ""  # while the file has this `signature`, all the above holds

    def same_as(self, other: Entry) -> bool:
        return self[:7] == other[:7]

    def same_body(self, other: Entry) -> bool:
        return self.same_type(other) and (self.content, self.twin) == (other.content, other.twin)

    def same_type(self, other: Entry) -> bool:
        return stat.S_IFMT(self.mode) == stat.S_IFMT(other.mode)


Tree = dict[str, Entry]


def signature(info: os.stat_result) -> str:
    """No program can set ctime, so new content with the old size and mtime still shows."""
    return f"{info.st_ino}:{info.st_ctime_ns}"


def digest(path: str) -> str:
    total = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def flags(path: str) -> int:
    value = array.array("i", [0])
    with contextlib.suppress(OSError), opened(path) as descriptor:  # not on every file system
        fcntl.ioctl(descriptor, _GET_FLAGS, value)
    return value[0]


class Reader:
    """Reads the tree again and again, opening only the files that changed."""

    def __init__(self) -> None:
        self._known: Tree = {}

    def read(self, coverage: Coverage, before: Tree | None = None) -> Tree:
        """A file that `before` holds stays what it was there, data or not, whatever its owner."""
        settled = time.time_ns() - _SETTLED_NS
        tree = {}
        names: dict[tuple[int, int], list[str]] = {}
        for found in coverage.walk():
            path, info, _ = found
            was = before.get(path) if before else None
            is_data = was.is_data if was else coverage.is_data(found, is_new=before is not None)
            if before is not None and not is_data and coverage.written_by_others(found):
                tree[path] = was or _UNSEEN
                continue
            # With the checkpoint's own stamps, the watchdog need not hash the whole host first.
            known = self._known.get(path) or (was and was._replace(twin=""))
            if known and known.stamp == signature(info) and known.is_data == is_data:
                tree[path] = self._known[path] = known
            else:
                try:
                    tree[path] = _describe(path, info, is_data)
                except FileNotFoundError:
                    continue
                if info.st_ctime_ns < settled:
                    tree[path] = self._known[path] = tree[path]._replace(stamp=signature(info))
            if info.st_nlink > 1 and not is_data and not stat.S_ISDIR(info.st_mode):
                names.setdefault((info.st_dev, info.st_ino), []).append(path)
        for first, *others in map(sorted, names.values()):
            tree.update({path: tree[path]._replace(twin=first) for path in others})
        return tree


_UNSEEN = Entry(stat.S_IFREG, 0, 0, {}, 0, "", "", True, 0, 0)


def _describe(path: str, info: os.stat_result, is_data: bool) -> Entry:
    mode = info.st_mode
    content = "" if is_data else _content(path, info)
    lockable = not is_data and (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    xattrs = {
        name: os.getxattr(path, name, follow_symlinks=False).hex()
        for name in os.listxattr(path, follow_symlinks=False)
        if not (is_data and name.startswith("user."))  # an app may keep data in those
    }
    locks = flags(path) & LOCKS if lockable else 0
    return Entry(
        *(mode, info.st_uid, info.st_gid, xattrs, locks, content, ""),
        *(is_data, info.st_size, info.st_mtime_ns),
    )


def _content(path: str, info: os.stat_result) -> str:
    if stat.S_ISREG(info.st_mode):
        return digest(path)
    return os.readlink(path) if stat.S_ISLNK(info.st_mode) else str(info.st_rdev)


def changed(before: Tree, after: Tree) -> list[str]:
    """Paths that a restore has work for, parents first. Data may come, go and grow."""
    holds_new_data = {
        parent
        for path in after.keys() - before.keys()
        if after[path].is_data
        for parent in parents(path)
    }
    paths = []
    for path in before.keys() | after.keys():
        old, new = before.get(path), after.get(path)
        if old and new:
            if not old.same_as(new) and (old.same_type(new) or not old.is_data):
                paths.append(path)
        elif (old and not old.is_data) or (new and not new.is_data and path not in holds_new_data):
            paths.append(path)
    return sorted(paths)


def parents(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path
