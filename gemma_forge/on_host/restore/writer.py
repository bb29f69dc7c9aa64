"""Make the files what a draft says. A path that fails does not hold up the others."""

from __future__ import annotations

import array
import collections
import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator

from gemma_forge.on_host.restore.planned_tree import Draft, Move, Names, Node
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing.journal import Journal, renamed

_SET_FLAGS = 0x40086602  # linux/fs.h


class Writer:
    """Its own steps go into the journal too, so that it can be repeated, or taken back in turn."""

    def __init__(
        self, draft: Draft, journal: Journal, vault: Vault, needs_copy: Callable[[str], bool]
    ) -> None:
        self._draft = draft
        self._journal = journal
        self._vault = vault
        self._needs_copy = needs_copy
        self._last_seen = {identity: node.found for identity, node in draft.on_disk.items()}
        self._holds = dict(draft.loaded)  # the disk, as we go
        self._had: dict[Node, list[str]] = collections.defaultdict(list)
        self._index()
        self._failed: list[str] = []

    def write(self) -> list[str]:
        """Returns the paths that are not as they should be."""
        for node in self._draft.edited:
            if node.names > 0 and not files.same(node.entry, node.found):
                with self._trying(node.disk_path):
                    self._edit(node)
        for stage in self._draft.needed_stages():
            if isinstance(stage, Move):
                with self._trying(stage.new):
                    self._move(stage)
            else:
                self._set_names(stage)
        return self._failed

    def _set_names(self, names: Names) -> None:
        """First hard links, while their other names exist. Then removals, which free the disk."""
        wanted = [(path, node) for path in sorted(names) if (node := names[path])]
        for path, node in wanted:
            if (twin := self._name_of(node)) and twin != path:
                with contextlib.suppress(OSError):  # it is tried again below
                    node.entry = self._vault.save(twin, node.entry, needed=False)
                    self._put(path, node)
        for path in sorted(names, reverse=True):
            with self._trying(path):
                self._make_way(path, names[path])
        for path, node in wanted:
            with self._trying(path):
                self._put(path, node)

    def _make_way(self, path: str, node: Node | None) -> None:
        now = files.describe(path)
        if now and not (node and node.entry.is_folder == now.is_folder):
            with self._step(path), files.reach(path) as near:
                (os.rmdir if now.is_folder else os.unlink)(near)
            self._holds.pop(path, None)

    def _name_of(self, node: Node) -> str | None:
        return next((path for path in self._had[node] if self._holds.get(path) is node), None)

    def _edit(self, node: Node) -> None:
        path, entry = node.disk_path, node.entry
        if entry.content == node.found.content:
            with self._step(path, with_content=False):
                _set_access(path, entry)
        # In place, unless a running program may have it mapped.
        elif entry.is_file and (
            entry.has_other_names or self._vault.text(entry.content) is not None
        ):
            with self._step(path):
                _overwrite(path, entry, self._vault)
        else:
            with self._step(path):
                replace(path, entry, self._vault)
        _verify(path, entry)

    def _put(self, path: str, node: Node) -> None:
        if self._holds.get(path) is node:
            return
        entry, now, twin = node.entry, files.describe(path), self._name_of(node)
        if now and not (twin or now.has_other_names) and _has_body(path, now, entry):
            if not now.same_access(entry):
                with self._step(path, with_content=False):
                    _set_access(path, entry)
        else:
            with self._step(path):
                replace(path, entry, self._vault, twin)
        self._holds[path] = node
        self._had[node].append(path)
        _verify(path, entry)

    def _move(self, move: Move) -> None:
        if files.describe(move.new):
            raise FileExistsError(move.new)
        step = self._journal.open_rename(move.old, move.new)
        with contextlib.ExitStack() as stack:
            stack.callback(self._journal.close_rename, step)
            for path in move:
                stack.enter_context(_unlocked(os.path.dirname(path)))
            os.rename(*(stack.enter_context(files.reach(path)) for path in move))
        self._holds = {renamed(path, *move): node for path, node in self._holds.items()}
        self._index()

    def _index(self) -> None:
        self._had.clear()
        for path, node in self._holds.items():
            self._had[node].append(path)

    @contextlib.contextmanager
    def _step(self, path: str, *, with_content: bool = True) -> Iterator[None]:
        self._journal.open(path, with_content=with_content, needed=self._needs_copy(path))
        try:
            now = files.describe(path)
            seen = now and self._last_seen.get(now.identity)
            if with_content and now and not (seen and now.is_unwritten_since(seen)):
                raise OSError(errno.EAGAIN, "someone has just written to it")
            with _unlocked(os.path.dirname(path)):
                _lock(path, 0)
                yield
            if after := files.describe(path):
                self._last_seen[after.identity] = after
        finally:
            self._journal.close(path)

    @contextlib.contextmanager
    def _trying(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # noqa: BLE001  no path may keep the others from coming back
            self._failed.append(path)


def replace(path: str, entry: Entry, vault: Vault, twin: str | None = None) -> None:
    """Built aside and renamed, so that nobody reads half a file or the wrong mode."""
    aside = os.path.join(os.path.dirname(path), f".forge{secrets.token_hex(4)}")
    with files.reach(aside) as draft, files.reach(path) as near:
        if entry.is_folder:
            os.mkdir(near, 0o700)
            _set_access(path, entry)
            return
        try:
            if twin:
                with _unlocked(twin), files.reach(twin) as existing:
                    os.link(existing, draft, follow_symlinks=False)
                    os.rename(draft, near)
                return
            _make(aside, draft, entry, vault)
            _set_access(aside, entry._replace(locks=0))
            os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
            os.rename(draft, near)
            _lock(path, entry.locks)
        finally:
            store_dir.remove(draft)


def _make(path: str, near: str, entry: Entry, vault: Vault) -> None:
    if entry.is_file:
        _copy(vault, entry, path, os.O_CREAT | os.O_EXCL)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(entry.content, near)
    else:
        os.mknod(near, entry.mode, int(entry.content))


def _overwrite(path: str, entry: Entry, vault: Vault) -> None:
    _copy(vault, entry, path, 0)
    with files.reach(path) as near:
        os.utime(near, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
    _set_access(path, entry)


def _copy(vault: Vault, entry: Entry, path: str, how: int) -> None:
    with (
        open(vault.path(entry.content), "rb") as source,
        files.opened(path, os.O_WRONLY | how) as descriptor,
        open(descriptor, "wb", closefd=False) as file,
    ):
        # XFS may leave old data under a hole, and GRUB then reads that in place of the zeros.
        may_have_holes = how & os.O_EXCL and not files.is_within(path, "/boot")
        (files.copy if may_have_holes else shutil.copyfileobj)(source, file)
        file.truncate()


def _has_body(path: str, now: Entry, entry: Entry) -> bool:
    return entry.same_body(now._replace(content=files.digest(path)) if now.is_file else now)


def _verify(path: str, entry: Entry) -> None:
    now = files.describe(path)
    is_unread = entry.is_file and not entry.content
    if not (now and now.same_access(entry) and (is_unread or _has_body(path, now, entry))):
        raise OSError(f"{path} is not as it was")


@contextlib.contextmanager
def _unlocked(path: str) -> Iterator[None]:
    if locks := files.flags(path) & files.LOCKS:
        _lock(path, 0)
    try:
        yield
    finally:
        if locks:
            _lock(path, locks)


def _lock(path: str, locks: int) -> None:
    entry = files.describe(path)
    if entry and entry.locks != locks:
        value = array.array("i", [files.flags(path) & ~files.LOCKS | locks])
        with contextlib.suppress(OSError), files.opened(path) as descriptor:
            fcntl.ioctl(descriptor, _SET_FLAGS, value)


def _set_access(path: str, entry: Entry) -> None:
    """Through a descriptor, so that a link which is put in the file's place leads nowhere."""
    with files.opened(path, os.O_PATH) as descriptor:
        info, near = os.fstat(descriptor), f"/proc/self/fd/{descriptor}"
        if stat.S_IFMT(info.st_mode) != stat.S_IFMT(entry.mode):
            raise OSError(f"{path} was replaced")
        # chown clears set-id bits and capabilities, so it goes first. An ACL sets the mode too.
        if (info.st_uid, info.st_gid) != (entry.uid, entry.gid):
            os.chown(near, entry.uid, entry.gid)
        xattrs = files.xattrs(near, follow=True)
        for name in xattrs.keys() - entry.xattrs.keys():
            with contextlib.suppress(PermissionError):  # SELinux never lets a label go
                os.removexattr(near, name)
        for name, value in entry.xattrs.items():
            if xattrs.get(name) != value:  # vfat shows a label, and refuses to have one set
                os.setxattr(near, name, bytes.fromhex(value))
        if not stat.S_ISLNK(entry.mode) and os.fstat(descriptor).st_mode != entry.mode:
            os.chmod(near, stat.S_IMODE(entry.mode))
    _lock(path, entry.locks)
