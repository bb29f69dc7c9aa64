"""Make the files on the disk match a planned tree.

This is the only part of a restore that writes the host's files itself. Each write is recorded in
the journal first, checked against what the planner saw, and verified afterwards. A path that fails
does not hold up the others.
"""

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

from gemma_forge.on_host.restore.planned_tree import (
    PlannedFile,
    PlannedNames,
    PlannedRename,
    PlannedTree,
)
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing.journal import Journal, renamed

_SET_FLAGS = 0x40086602  # linux/fs.h
_LABEL = "security.selinux"


class TreeWriter:
    """Writes one planned tree.

    Its writes are steps in the journal, so a restore that was cut short can be repeated, and an
    undo can itself be reverted. `needs_copy` tells whether a path may be overwritten only if a copy
    can be saved.
    """

    def __init__(
        self, tree: PlannedTree, journal: Journal, vault: Vault, needs_copy: Callable[[str], bool]
    ) -> None:
        self._tree = tree
        self._journal = journal
        self._vault = vault
        self._needs_copy = needs_copy
        self._last_seen = {identity: file.found for identity, file in tree.on_disk.items()}
        # By path: the file that the disk holds, updated as we write.
        self._on_disk = dict(tree.loaded)
        self._paths_of: dict[PlannedFile, list[str]] = collections.defaultdict(list)
        self._index()
        self._failed: list[str] = []

    def write(self) -> list[str]:
        """Edit files in place, then carry out the stages in order. Return the paths that failed."""
        for file in self._tree.edited:
            if file.names > 0 and not files.same(file.state, file.found):
                with self._noting_failure(file.disk_path):
                    self._edit(file)
        for stage in self._tree.needed_stages():
            if isinstance(stage, PlannedRename):
                with self._noting_failure(stage.new):
                    self._move(stage)
            else:
                self._set_names(stage)
        return self._failed

    def _set_names(self, names: PlannedNames) -> None:
        """Make each path hold what is planned for it.

        Hard links come first, while their other names still exist. Removals come next, because they
        free disk space. All other files come last.
        """
        wanted = [(path, file) for path in sorted(names) if (file := names[path])]
        for path, file in wanted:
            if (other_path := self._name_of(file)) and other_path != path:
                with contextlib.suppress(OSError):  # it is tried again below
                    file.state = self._vault.save(other_path, file.state, needed=False)
                    self._put(path, file)
        for path in sorted(names, reverse=True):
            with self._noting_failure(path):
                self._make_way(path, names[path])
        for path, file in wanted:
            with self._noting_failure(path):
                self._put(path, file)

    def _make_way(self, path: str, file: PlannedFile | None) -> None:
        """Remove what is at the path, unless the planned file can simply replace it."""
        now = files.describe(path)
        if now and not (file and file.state.is_folder == now.is_folder):
            with self._journalled(path), files.reach(path) as near:
                (os.rmdir if now.is_folder else os.unlink)(near)
            self._on_disk.pop(path, None)

    def _name_of(self, file: PlannedFile) -> str | None:
        """Return a path at which the disk holds this file now, if there is one."""
        return next(
            (path for path in self._paths_of[file] if self._on_disk.get(path) is file), None
        )

    def _edit(self, file: PlannedFile) -> None:
        path, state = file.disk_path, file.state
        if state.content == file.found.content:
            with self._journalled(path, with_content=False):
                _set_access(path, state)
        # Overwrite text and hard links in place. Replace other files, because a running program may
        # have them mapped.
        elif state.is_file and (
            state.has_other_names or self._vault.text(state.content) is not None
        ):
            with self._journalled(path):
                _overwrite(path, state, self._vault)
        else:
            with self._journalled(path):
                replace(path, state, self._vault)
        _verify(path, state)

    def _put(self, path: str, file: PlannedFile) -> None:
        if self._on_disk.get(path) is file:
            return
        state, now, other_path = file.state, files.describe(path), self._name_of(file)
        if now and not (other_path or now.has_other_names) and _has_body(path, now, state):
            if not now.same_access(state):
                with self._journalled(path, with_content=False):
                    _set_access(path, state)
        else:
            with self._journalled(path):
                replace(path, state, self._vault, other_path)
        self._on_disk[path] = file
        self._paths_of[file].append(path)
        _verify(path, state)

    def _move(self, move: PlannedRename) -> None:
        if files.describe(move.new):
            raise FileExistsError(move.new)
        step = self._journal.open_rename(move.old, move.new)
        with contextlib.ExitStack() as stack:
            stack.callback(self._journal.close_rename, step)
            for path in move:
                stack.enter_context(_unlocked(os.path.dirname(path)))
            os.rename(*(stack.enter_context(files.reach(path)) for path in move))
        self._on_disk = {renamed(path, *move): file for path, file in self._on_disk.items()}
        self._index()

    def _index(self) -> None:
        self._paths_of.clear()
        for path, file in self._on_disk.items():
            self._paths_of[file].append(path)

    @contextlib.contextmanager
    def _journalled(self, path: str, *, with_content: bool = True) -> Iterator[None]:
        """Record a write in the journal, with the `chattr` locks of the path and its folder lifted.

        Raises OSError if someone has written to the file since the planner read it.
        """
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
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # noqa: BLE001  no path may keep the others from coming back
            self._failed.append(path)


def replace(path: str, state: FileState, vault: Vault, other_path: str | None = None) -> None:
    """Put a file with this state at the path, or a hard link to `other_path` if that is given.

    The file is built beside its path and then renamed, so that nobody sees half of it or a wrong
    mode.
    """
    aside = os.path.join(os.path.dirname(path), f".forge{secrets.token_hex(4)}")
    with files.reach(aside) as draft, files.reach(path) as near:
        if state.is_folder:
            os.mkdir(near, 0o700)
            _set_access(path, state)
            return
        try:
            if other_path:
                with _unlocked(other_path), files.reach(other_path) as existing:
                    os.link(existing, draft, follow_symlinks=False)
                    os.rename(draft, near)
                return
            _make(aside, draft, state, vault)
            _set_access(aside, state._replace(locks=0))
            os.utime(draft, ns=(state.mtime_ns, state.mtime_ns), follow_symlinks=False)
            os.rename(draft, near)
            _lock(path, state.locks)
        finally:
            store_dir.remove(draft)


def _make(path: str, near: str, state: FileState, vault: Vault) -> None:
    """Create a file, link or device. `near` is the name that `files.reach` gives for the path."""
    if state.is_file:
        _copy(vault, state, path, os.O_CREAT | os.O_EXCL)
    elif stat.S_ISLNK(state.mode):
        os.symlink(state.content, near)
    else:
        os.mknod(near, state.mode, int(state.content))


def _overwrite(path: str, state: FileState, vault: Vault) -> None:
    _copy(vault, state, path, 0)
    with files.reach(path) as near:
        os.utime(near, ns=(state.mtime_ns, state.mtime_ns), follow_symlinks=False)
    _set_access(path, state)


def _copy(vault: Vault, state: FileState, path: str, how: int) -> None:
    with (
        open(vault.path(state.content), "rb") as source,
        files.opened(path, os.O_WRONLY | how) as descriptor,
        open(descriptor, "wb", closefd=False) as target,
    ):
        # XFS may leave old data under a hole, and GRUB then reads that in place of the zeros.
        may_have_holes = how & os.O_EXCL and not files.is_within(path, "/boot")
        if may_have_holes:
            files.copy(source, target)
        else:
            shutil.copyfileobj(source, target)
        target.truncate()


def _has_body(path: str, now: FileState, state: FileState) -> bool:
    """Tell whether the path, in the state `now`, has the type and content of `state`."""
    return state.same_body(now._replace(content=files.digest(path)) if now.is_file else now)


def _verify(path: str, state: FileState) -> None:
    now = files.describe(path)
    is_unread = state.is_file and not state.content
    if not (now and now.same_access(state) and (is_unread or _has_body(path, now, state))):
        raise OSError(f"{path} is not as it was")


@contextlib.contextmanager
def _unlocked(path: str) -> Iterator[None]:
    """Lift the path's `chattr` locks while the block runs."""
    if locks := files.flags(path) & files.LOCKS:
        _lock(path, 0)
    try:
        yield
    finally:
        if locks:
            _lock(path, locks)


def _lock(path: str, locks: int) -> None:
    """Set the path's immutable and append-only flags to `locks`."""
    state = files.describe(path)
    if state and state.locks != locks:
        value = array.array("i", [files.flags(path) & ~files.LOCKS | locks])
        with contextlib.suppress(OSError), files.opened(path) as descriptor:
            fcntl.ioctl(descriptor, _SET_FLAGS, value)


def _set_access(path: str, state: FileState) -> None:
    """Give a file the owner, attributes, mode and locks of `state`.

    This works through a descriptor, so that nobody can redirect it by putting a link in the file's
    place.
    """
    with files.opened(path, os.O_PATH) as descriptor:
        info, near = os.fstat(descriptor), f"/proc/self/fd/{descriptor}"
        if stat.S_IFMT(info.st_mode) != stat.S_IFMT(state.mode):
            raise OSError(f"{path} was replaced")
        # chown clears set-id bits and capabilities, so it goes first. An ACL sets the mode too.
        if (info.st_uid, info.st_gid) != (state.uid, state.gid):
            os.chown(near, state.uid, state.gid)
        xattrs = files.xattrs(near, follow=True)
        for name in xattrs.keys() - state.xattrs.keys():
            with contextlib.suppress(PermissionError):  # SELinux never lets a label go
                os.removexattr(near, name)
        for name, value in state.xattrs.items():
            if xattrs.get(name) != value:  # vfat shows a label, and refuses to have one set
                _set_attribute(near, name, bytes.fromhex(value))
        if not stat.S_ISLNK(state.mode) and os.fstat(descriptor).st_mode != state.mode:
            os.chmod(near, stat.S_IMODE(state.mode))
    _lock(path, state.locks)


def _set_attribute(near: str, name: str, value: bytes) -> None:
    """Set an extended attribute, but go without an SELinux label that the mount does not take.

    A twin's mounts have one label for all files. A file must come back there too, and `_verify`
    still reports that its label differs.
    """
    try:
        os.setxattr(near, name, value)
    except OSError as error:
        if name != _LABEL or error.errno != errno.EOPNOTSUPP:
            raise
