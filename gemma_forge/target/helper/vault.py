"""Copies of the covered files, by digest, and putting them back."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile

from . import files
from .files import Entry, Tree

SPARE_BYTES = 200 << 20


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
            raise OSError(f"a checkpoint needs {needed >> 20} MB free in {self._folder}")
        incoming = os.path.join(self._folder, "incoming")
        for path, entry in missing.items():
            try:
                shutil.copyfile(path, incoming)
            except FileNotFoundError:
                del tree[path]
                continue
            tree[path] = entry._replace(content=files.digest(incoming))
            os.rename(incoming, os.path.join(self._folder, tree[path].content))

    def restore(self, before: Tree, now: Tree) -> None:
        """Does what it can. The caller reads the tree again to learn what is still wrong."""
        paths = files.changed(before, now)
        for path in reversed(paths):
            if path in now and not (path in before and before[path].same_type(now[path])):
                with contextlib.suppress(OSError):
                    (os.rmdir if stat.S_ISDIR(now[path].mode) else os.unlink)(path)
        for path in paths:
            if path in before:
                with contextlib.suppress(OSError):
                    self._put_back(path, before[path], now.get(path))

    def _put_back(self, path: str, entry: Entry, now: Entry | None) -> None:
        if now and now.same_type(entry) and now.content == entry.content:
            _set_access(path, entry)
        elif stat.S_ISDIR(entry.mode):
            os.mkdir(path, 0o700)
            _set_access(path, entry)
        else:
            # Built aside and renamed, so that nobody reads half a file or the wrong mode.
            with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".forge") as aside:
                draft = os.path.join(aside, "draft")
                if stat.S_ISLNK(entry.mode):
                    os.symlink(entry.content, draft)
                else:
                    shutil.copyfile(os.path.join(self._folder, entry.content), draft)
                _set_access(draft, entry)
                os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
                os.rename(draft, path)


def _set_access(path: str, entry: Entry) -> None:
    # chown clears set-id bits and capabilities, so it goes first.
    os.chown(path, entry.uid, entry.gid, follow_symlinks=False)
    if not stat.S_ISLNK(entry.mode):
        os.chmod(path, stat.S_IMODE(entry.mode))
    for name in set(os.listxattr(path, follow_symlinks=False)) - entry.xattrs.keys():
        with contextlib.suppress(PermissionError):  # SELinux never lets a label go
            os.removexattr(path, name, follow_symlinks=False)
    for name, value in entry.xattrs.items():
        os.setxattr(path, name, bytes.fromhex(value), follow_symlinks=False)
