"""Which system calls change the host, and which file a held call is about."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import errno
import fcntl
import functools
import os
import re
import socket
import struct
from typing import NamedTuple

from gemma_forge.on_host.tracing.processes import memory, path_of
from gemma_forge.on_host.tracing.seccomp import Call, Library, Listener, Rule


class Act(enum.Enum):
    WRITE = "opens a file for writing"
    CREATE = "makes a folder, a link or a device"
    REMOVE = "removes a name"
    RENAME = "renames"
    ACCESS = "sets an owner, a mode or an attribute"
    MOUNT = "changes a mount"
    ASK = "connects to a service, or signals a process"
    ORDER = "may tell a service or the kernel to change something"
    LOCK = "locks the RPM database for a transaction"
    UNLOCK = "ends that transaction"


class Intent(NamedTuple):
    act: Act
    path: str = ""
    source: str = ""  # of a rename
    may_create: bool = True
    may_overwrite: bool = True
    may_read: bool = False


# Each call's act and arguments. A file is named by d (the descriptor of a folder or of the file
# itself) and p (a path) or n (a path whose last link is not followed). f is the call's flags,
# and - is of no interest. The new name in a rename is in capitals.
_CALLS = {
    "open": (Act.WRITE, "pf"),
    "openat": (Act.WRITE, "dpf"),
    "openat2": (Act.WRITE, "dpf"),
    **dict.fromkeys(("creat", "truncate"), (Act.WRITE, "p")),
    **dict.fromkeys(("mkdir", "mknod"), (Act.CREATE, "n")),
    **dict.fromkeys(("mkdirat", "mknodat"), (Act.CREATE, "dn")),
    **dict.fromkeys(("link", "symlink"), (Act.CREATE, "-n")),
    "symlinkat": (Act.CREATE, "-dn"),
    "linkat": (Act.CREATE, "--dn"),
    **dict.fromkeys(("unlink", "rmdir"), (Act.REMOVE, "n")),
    "unlinkat": (Act.REMOVE, "dn"),
    "rename": (Act.RENAME, "nN"),
    "renameat": (Act.RENAME, "dnDN"),
    "renameat2": (Act.RENAME, "dnDNf"),
    **dict.fromkeys(("chmod", "chown", "setxattr", "removexattr"), (Act.ACCESS, "p")),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (Act.ACCESS, "n")),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr", "ioctl"), (Act.ACCESS, "d")),
    "fchmodat": (Act.ACCESS, "dp"),
    "fchownat": (Act.ACCESS, "dp--f"),
    **dict.fromkeys(("mount", "umount2", "move_mount", "mount_setattr", "fspick"), (Act.MOUNT, "")),
    **dict.fromkeys(("connect", "kill", "pidfd_send_signal"), (Act.ASK, "")),
    **dict.fromkeys(("sendmsg", "sendto", "sethostname"), (Act.ORDER, "")),
    "fcntl": (Act.LOCK, ""),
}
# Newer ways to do the same, which programs do without: io_uring_setup, fchmodat2, setxattrat,
# removexattrat and file_setattr. They have these numbers on every processor.
_MISSING = (425, 452, 463, 466, 469)
_WRITE_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
_CHATTR_REQUESTS = (0x40086602, 0x401C5820)
_NETWORK_REQUESTS = (0x890B, 0x890C, 0x8914, 0x8916)  # linux/sockios.h: routes, flags, address
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _RENAME_NOREPLACE = -100, 0x100, 1
PATH_MAX, _MOST_LINKS = 4096, 40
# Logging and looking up names change no setting.
_PASSIVE_SOCKET = re.compile(rb"/dev/log|.*/(systemd/(journal|userdb)|nscd)/|.*/sss/pipes/nss")
_OWN_DESCRIPTOR = re.compile(r"^/(?:proc/(?:thread-)?self|dev(?=/fd/))/")
_FOLDER = os.O_PATH | os.O_DIRECTORY


class Syscalls:
    def __init__(self) -> None:
        self._library = Library()
        numbers = {name: self._library.number(name) for name in _CALLS}
        self._names = {number: name for name, number in numbers.items() if number >= 0}
        rules = [rule for number, name in self._names.items() for rule in _rules(name, number)]
        self._program = self._library.compile(rules, _MISSING)

    def listen(self) -> Listener:
        return Listener(self._library, self._program)

    def name(self, call: Call) -> str:
        return self._names[call.number]

    def intent(self, call: Call) -> Intent | None:
        """None for a call that changes nothing. Raises for one that we could not take back."""
        name = self._names[call.number]
        act, letters = _CALLS[name]
        given = {letter: call.arguments[place] for place, letter in enumerate(letters)}
        if name == "ioctl" and call.arguments[1] & 0xFFFFFFFF in _NETWORK_REQUESTS:
            return Intent(Act.ORDER)
        if act is Act.LOCK:
            return _rpm_lock(call)
        if not letters:
            return Intent(act) if act is not Act.ASK or _asks_a_service(name, call) else None
        flags = given.get("f", os.O_CREAT if name == "creat" else 0)
        if name == "openat2":
            flags = struct.unpack("Q", memory(call, flags, 8))[0]
            if not any(flags & flag for flag in _WRITE_FLAGS):
                return None
        follows = "n" not in given and not (name == "fchownat" and flags & _AT_SYMLINK_NOFOLLOW)
        path = _path(call, given.get("d"), given.get("p", given.get("n")), follows=follows)
        if path and act is Act.RENAME:
            if flags & 0xFFFFFFFF & ~_RENAME_NOREPLACE:  # as on a file system that cannot exchange
                raise OSError(errno.EINVAL, "two names cannot be exchanged")
            new = _path(call, given.get("D"), given["N"], follows=False)
            return Intent(act, new, path, may_overwrite=not flags & 1) if new else None
        if path and act is Act.WRITE:
            creates = bool(flags & os.O_CREAT)
            may_overwrite = not (creates and flags & os.O_EXCL)
            return Intent(act, path, "", creates, may_overwrite, bool(flags & os.O_RDWR))
        creates = act is Act.CREATE
        return Intent(act, path, "", creates, not creates) if path else None


@functools.lru_cache(maxsize=1)
def table() -> Syscalls:
    """Made at the first checkpoint, before a fix can damage libseccomp."""
    return Syscalls()


def _rules(name: str, number: int) -> list[Rule]:
    if name in ("open", "openat"):
        return [Rule(number, _CALLS[name][1].index("f"), flag, flag) for flag in _WRITE_FLAGS]
    requests = {
        "ioctl": (*_CHATTR_REQUESTS, *_NETWORK_REQUESTS),
        "fcntl": (fcntl.F_SETLK, fcntl.F_SETLKW),
    }
    if name in requests:
        return [Rule(number, 1, 0xFFFFFFFF, request) for request in requests[name]]
    return [Rule(number)]


def _asks_a_service(name: str, call: Call) -> bool:
    if name != "connect":
        return bool(ctypes.c_int(call.arguments[1]).value)  # signal 0 only looks
    address = memory(call, call.arguments[1], 110)
    is_local = struct.unpack_from("H", address)[0] == socket.AF_UNIX
    return not (is_local and _PASSIVE_SOCKET.match(address[2:].partition(b"\0")[0]))


def _rpm_lock(call: Call) -> Intent | None:
    """Return the intent of a lock on RPM's lock file. Its path is the descriptor's in /proc."""
    process, descriptor = f"/proc/{call.thread}", ctypes.c_int(call.arguments[0]).value
    if not path_of(f"{process}/fd/{descriptor}").endswith("/.rpm.lock"):
        return None
    (kind,) = struct.unpack("h", memory(call, call.arguments[2], 2))
    return Intent(
        Act.UNLOCK if kind == fcntl.F_UNLCK else Act.LOCK, f"{process}/fdinfo/{descriptor}"
    )


def _path(call: Call, descriptor: int | None, address: int | None, *, follows: bool) -> str | None:
    """In full, with no link in it. None where the call will fail, or is not about a named file."""
    data = memory(call, address, PATH_MAX) if address else b""
    written, process = os.fsdecode(data.partition(b"\0")[0]), f"/proc/{call.thread}"
    number = _AT_FDCWD if descriptor is None else ctypes.c_int(descriptor).value
    start = f"{process}/cwd" if number == _AT_FDCWD else f"{process}/fd/{number}"
    try:
        if not written:
            return _name_of(start)
        for _ in range(_MOST_LINKS):
            if found := _OWN_DESCRIPTOR.match(written):
                start, written = process, written[found.end() :]
            elif written.startswith("/"):
                start = f"{process}/root"
            folder, _, name = written.strip("/").rpartition("/")
            if name in (".", ".."):
                folder, name = f"{folder or '.'}/{name}", ""
            with contextlib.ExitStack() as stack:
                inner = _open(stack, folder or ".", _open(stack, start))
                parent = _name_of(near := f"/proc/self/fd/{inner}")
                if not (parent and name):
                    return parent
                if not (follows and os.path.islink(f"{near}/{name}")):
                    return f"{parent.rstrip('/')}/{name}"
                if re.fullmatch(r"/proc/[\d/task]+/fd", parent):
                    return _name_of(f"{near}/{name}")
                target = os.readlink(f"{near}/{name}")
            written = os.path.join("/" * written.startswith("/") + folder, target)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
    return None


def _open(stack: contextlib.ExitStack, folder: str, within: int | None = None) -> int:
    descriptor = os.open(folder, _FOLDER, dir_fd=within)
    stack.callback(os.close, descriptor)
    return descriptor


def _name_of(link: str) -> str | None:
    """Of a descriptor in /proc. The kernel spells out only short paths, so we climb from others."""
    names: list[str] = []
    with contextlib.ExitStack() as stack:
        while True:
            try:
                top = os.readlink(link)
                break
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG or not os.path.isdir(link):
                    raise
            inner, link = os.stat(link), f"/proc/self/fd/{_open(stack, f'{link}/..')}"
            with os.scandir(link) as entries:
                same = (
                    e for e in entries if os.path.samestat(e.stat(follow_symlinks=False), inner)
                )
                names += [entry.name for entry in same][:1]
        is_named = top.startswith("/") and os.stat(link).st_nlink
    return os.path.join(top, *reversed(names)) if is_named else None
