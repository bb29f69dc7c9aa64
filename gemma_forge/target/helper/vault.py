"""Copies of the covered files, by digest, and putting them back."""

from __future__ import annotations

import array
import contextlib
import fcntl
import os
import shutil
import stat
import tempfile

from . import files
from .files import Entry, Tree

SPARE_BYTES = 300 << 20
_SET_FLAGS = 0x40086602  # linux/fs.h


class Vault:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def save(self, tree: Tree) -> None:
        """A file that changed since it was read is saved as it is now, and `tree` is corrected."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        have = set(os.listdir(self._folder))
        missing = {
            path: entry
            for path, entry in tree.items()
            if stat.S_ISREG(entry.mode) and not entry.is_data and entry.content not in have
        }
        needed = sum(entry.size for entry in missing.values()) + SPARE_BYTES
        if needed > shutil.disk_usage(self._folder).free:
            raise OSError(f"a checkpoint needs {needed >> 20} MB of free space in {self._folder}")
        incoming = os.path.join(self._folder, "incoming")
        for path, entry in missing.items():
            try:
                shutil.copyfile(path, incoming)
                now = files.signature(os.lstat(path))
            except FileNotFoundError:
                del tree[path]
                continue
            if entry.stamp != now:
                tree[path] = entry._replace(content=files.digest(incoming))
            os.rename(incoming, os.path.join(self._folder, tree[path].content))

    def restore(self, before: Tree, now: Tree) -> None:
        """Does what it can. The caller reads the tree again to learn what is still wrong."""
        paths = files.changed(before, now)
        # A hard link shares its locks, and a folder's lock guards the names in it.
        near = {name for path in paths for name in (path, os.path.dirname(path))}
        near |= {before[path].twin for path in paths if path in before}
        for path in near & now.keys():
            if now[path].locks:
                _lock(path, 0)
        for path in reversed(paths):
            if path in now and not (path in before and before[path].same_type(now[path])):
                with contextlib.suppress(OSError):
                    (os.rmdir if stat.S_ISDIR(now[path].mode) else os.unlink)(path)
        renewed: set[str] = set()
        for path in sorted(before.keys() & paths | _twins_of(paths, before)):
            with contextlib.suppress(OSError):
                self._put_back(path, before[path], now.get(path), renewed)
        for path in near & before.keys():
            if before[path].locks:
                _lock(path, before[path].locks)

    def _put_back(self, path: str, entry: Entry, now: Entry | None, renewed: set[str]) -> None:
        if now and now.same_body(entry) and entry.twin not in renewed:
            _set_access(path, entry)
        elif stat.S_ISDIR(entry.mode):
            os.mkdir(path, 0o700)
            _set_access(path, entry)
        else:
            # Built aside and renamed, so that nobody reads half a file or the wrong mode.
            with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".forge") as aside:
                draft = os.path.join(aside, "draft")
                self._make(draft, entry)
                os.rename(draft, path)
            renewed.add(path)

    def _make(self, path: str, entry: Entry) -> None:
        if entry.twin:
            os.link(entry.twin, path, follow_symlinks=False)
            return
        if stat.S_ISREG(entry.mode):
            shutil.copyfile(os.path.join(self._folder, entry.content), path)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, path)
        else:
            os.mknod(path, entry.mode, int(entry.content))
        _set_access(path, entry)
        os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)


def _twins_of(paths: list[str], tree: Tree) -> set[str]:
    firsts = set(paths)
    return {path for path, entry in tree.items() if entry.twin in firsts}


def _lock(path: str, locks: int) -> None:
    value = array.array("i", [files.flags(path) & ~files.LOCKS | locks])
    with contextlib.suppress(OSError), files.opened(path) as descriptor:
        fcntl.ioctl(descriptor, _SET_FLAGS, value)


def _set_access(path: str, entry: Entry) -> None:
    # chown clears set-id bits and capabilities, so it goes first. An ACL sets the mode's bits too.
    os.chown(path, entry.uid, entry.gid, follow_symlinks=False)
    for name in set(os.listxattr(path, follow_symlinks=False)) - entry.xattrs.keys():
        if not (entry.is_data and name.startswith("user.")):
            with contextlib.suppress(PermissionError):  # SELinux never lets a label go
                os.removexattr(path, name, follow_symlinks=False)
    for name, value in entry.xattrs.items():
        os.setxattr(path, name, bytes.fromhex(value), follow_symlinks=False)
    if not stat.S_ISLNK(entry.mode):
        os.chmod(path, stat.S_IMODE(entry.mode))
