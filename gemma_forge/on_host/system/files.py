"""Read the state or the content of one file, whatever the length of its path. Changes nothing."""

from __future__ import annotations

import array
import contextlib
import ctypes
import fcntl
import glob
import hashlib
import os
import re
import stat
import struct
import time
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

LIBC = ctypes.CDLL(None, use_errno=True)
LARGEST_TEXT = 8 << 20
LOCKS = 0x30  # chattr's immutable and append-only
_GET_FLAGS = 0x80086601  # linux/fs.h
_AT_FDCWD = -100
_HANDLE_BYTES = 128
# Timestamps are coarse, so a file this young may change again without showing it.
_SETTLED_NS = 100_000_000
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_OPENAT2 = 437  # the system call's number, on every processor
_PAST_NO_LINK = struct.pack("QQQ", _FOLDER | os.O_CLOEXEC, 0, 4)  # linux/openat2.h


class FileState(NamedTuple):
    """The state of one file. The store on the host holds these fields in this order.

    The first five fields are its *access*. Its type and `content` are its *body*.
    """

    mode: int  # with the file type
    uid: int
    gid: int
    xattrs: dict[str, str]  # ACLs and the SELinux label are among them
    locks: int  # chattr's immutable and append-only flags
    content: str  # a link's target, a device's number, or a file's digest if it was read
    identity: str  # stays the same through a rename, and is not used again after a deletion
    links: int  # how many hard links it has
    size: int
    mtime_ns: int

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def has_other_names(self) -> bool:
        """Tell whether the file has other hard links."""
        return self.links > 1 and not self.is_folder

    def same_type(self, other: FileState) -> bool:
        return stat.S_IFMT(self.mode) == stat.S_IFMT(other.mode)

    def same_access(self, other: FileState) -> bool:
        """Tell whether the mode, the owner, the group, the attributes and the locks are equal."""
        return self[:5] == other[:5]

    def same_body(self, other: FileState) -> bool:
        """Tell whether the type and the content are equal."""
        return self.same_type(other) and self.content == other.content

    def is_unwritten_since(self, earlier: FileState) -> bool:
        """Tell from its identity, size and time that the file is unchanged, without reading it.

        What happens inside a folder does not count.
        """
        same_time = (self.size, self.mtime_ns) == (earlier.size, earlier.mtime_ns)
        return self.identity == earlier.identity and (self.is_folder or same_time)


Tree = dict[str, FileState]  # a snapshot: the state of each path


def same(one: FileState | None, other: FileState | None) -> bool:
    """Tell whether two states have the same access and content. None is a missing file."""
    return one.same_access(other) and one.same_body(other) if one and other else one is other


def state_from(saved: list[Any] | None) -> FileState | None:
    return FileState(*saved) if saved else None


def tree_from(saved: dict[str, list[Any]]) -> Tree:
    return {path: FileState(*entry) for path, entry in saved.items()}


@contextlib.contextmanager
def reach(path: str, *, make_folders: bool = False) -> Iterator[str]:
    """Yield a short name under /proc/self/fd for a path of any length. Callers name it `near`.

    No symbolic link on the way is followed, so a user cannot point a restore at another file.
    """
    folder, _, name = path.rpartition("/")
    size = ctypes.c_size_t(len(_PAST_NO_LINK))
    whole = os.fsencode(f"{folder}/" if "\0" not in folder else "")  # C would cut it at a NUL
    if (descriptor := LIBC.syscall(_OPENAT2, _AT_FDCWD, whole, _PAST_NO_LINK, size)) < 0:
        descriptor = _climb_down(folder, make_folders)
    try:
        yield f"/proc/self/fd/{descriptor}/{name or '.'}"
    finally:
        os.close(descriptor)


def _climb_down(folder: str, make_folders: bool) -> int:
    """Open a folder one name at a time. This is slower than one call, but takes any length."""
    descriptor = os.open("/", _FOLDER)
    for name in folder.split("/")[1:]:
        outer = descriptor
        try:
            if make_folders:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=outer)
            descriptor = os.open(name, _FOLDER, dir_fd=outer)
        finally:
            os.close(outer)
    return descriptor


@contextlib.contextmanager
def opened(path: str, how: int = os.O_RDONLY) -> Iterator[int]:
    """Yield a descriptor for the path, without following a link or waiting for a pipe."""
    with reach(path) as near:
        descriptor = os.open(near, how | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    with opened(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
        yield file


def describe(path: str) -> FileState | None:
    """Return the file's state without reading its content, or None if there is no such file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), reach(path) as near:
        info = os.lstat(near)
        content, locks = "", 0
        if stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode):
            locks = _flags_at(near) & LOCKS
        else:
            content = os.readlink(near) if stat.S_ISLNK(info.st_mode) else str(info.st_rdev)
        return FileState(
            *(info.st_mode, info.st_uid, info.st_gid, xattrs(near), locks, content),
            *(_identity(near, info), info.st_nlink, info.st_size, info.st_mtime_ns),
        )
    return None


def identity(path: str) -> str:
    """Return a text that stays with a file through renames. It is empty if there is no file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), reach(path) as near:
        return _identity(near, os.lstat(near))
    return ""


def inode(identity: str) -> int:
    """Return the inode number in an identity."""
    return int(identity.partition(":")[0])


def _identity(near: str, info: os.stat_result) -> str:
    """Join the inode number and the kernel's handle for the file.

    A new file often gets a deleted one's inode number, but never its handle.
    """
    handle = ctypes.create_string_buffer(struct.pack("I", _HANDLE_BYTES), 8 + _HANDLE_BYTES)
    mount = ctypes.byref(ctypes.c_int())
    if LIBC.name_to_handle_at(_AT_FDCWD, os.fsencode(near), handle, mount, 0):
        return f"{info.st_ino}:on {info.st_dev}"  # this file system has no handles
    return f"{info.st_ino}:{handle.raw[8 : 8 + struct.unpack_from('I', handle)[0]].hex()}"


def xattrs(near: str, *, follow: bool = False) -> dict[str, str]:
    """Return the file's extended attributes, each value in hexadecimal."""
    found = {}
    with contextlib.suppress(OSError):  # not on every file system
        for name in os.listxattr(near, follow_symlinks=follow):
            found[name] = os.getxattr(near, name, follow_symlinks=follow).hex()
    return found


def flags(path: str) -> int:
    """Return the flags that `lsattr` shows, or 0 if they cannot be read."""
    with contextlib.suppress(OSError), reach(path) as near:
        return _flags_at(near)
    return 0


def _flags_at(near: str) -> int:
    value = array.array("i", [0])
    with contextlib.suppress(OSError):  # not on every file system
        descriptor = os.open(near, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.ioctl(descriptor, _GET_FLAGS, value)
        finally:
            os.close(descriptor)
    return value[0]


def signature(info: os.stat_result) -> str:
    """Return a text that changes whenever the file does.

    It rests on ctime, which no program can set, so new content with the old size and mtime shows.
    """
    return f"{info.st_ino}:{info.st_ctime_ns}"


def settled_before() -> int:
    """Return the time before which a ctime must lie for its `signature` to be trusted."""
    return time.time_ns() - _SETTLED_NS


def digest(path: str) -> str:
    total = hashlib.sha256()
    with reading(path) as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


def copy(source: BinaryIO, target: BinaryIO) -> str:
    """Copy into an empty file, leaving holes for zeros. Return the digest of what was copied."""
    total = hashlib.sha256()
    while block := source.read(1 << 16):
        total.update(block)
        if block.strip(b"\0"):
            target.write(block)
        else:
            target.seek(len(block), os.SEEK_CUR)
    target.truncate()
    return total.hexdigest()


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def text(path: str) -> bytes | None:
    """Return the file's bytes, or None if it is missing, binary or too large to compare by line."""
    with contextlib.suppress(FileNotFoundError), reading(path) as file:
        data = file.read(4096)
        if b"\0" not in data:
            data += file.read(LARGEST_TEXT)
        return data if len(data) <= LARGEST_TEXT and b"\0" not in data else None
    return None


def names_in(folder: str) -> list[str]:
    with opened(folder, os.O_DIRECTORY) as descriptor:
        return os.listdir(descriptor)


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, folder: str) -> bool:
    """Tell whether the path is the folder or lies beneath it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def open_for_writing(pid: int | None = None) -> dict[str, set[int]]:
    """Map each path that is open for writing to the processes that have it open.

    With a `pid`, only that process is looked at.
    """
    found: dict[str, set[int]] = {}
    for link in glob.iglob(f"/proc/{pid or '[0-9]*'}/fd/*"):
        with contextlib.suppress(OSError):  # processes come and go
            if os.lstat(link).st_mode & stat.S_IWUSR:
                found.setdefault(os.readlink(link), set()).add(int(link.split("/")[2]))
    return found


def text_of(path: str) -> str:
    """Return a file's text, following links. It is empty if the file cannot be read."""
    with contextlib.suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


def as_version(name: str) -> list[object]:
    """Return a key that sorts names as `ls -v` does."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
