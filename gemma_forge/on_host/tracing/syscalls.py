"""List the system calls that can change the host, and decode one that is held.

To decode a call is to read its arguments from the caller's memory, and to resolve its path as the
kernel will. The tracer works with the `DecodedCall`, and need not know `openat2` from `creat`.
"""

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
from gemma_forge.on_host.tracing.seccomp import FilterRule, HeldCall, Libseccomp, Listener


class CallType(enum.Enum):
    """What a system call does, as far as it matters to us."""

    READ = "opens a file for reading; such a call is held only for a guard that asks for it"
    WRITE = "opens a file for writing"
    CREATE = "makes a folder, a link or a device"
    REMOVE = "removes a name"
    RENAME = "renames"
    ACCESS = "sets an owner, a mode or an attribute"
    MOUNT = "changes a mount"
    CONTACT = "connects to a service, or signals a process"
    MAY_ORDER = "may tell a service or the kernel to change something"
    LOCK = "locks the RPM database for a transaction"
    UNLOCK = "ends that transaction"


class DecodedCall(NamedTuple):
    """What a held call is about to do. Its paths are absolute, and lead through no link."""

    type: CallType
    path: str = ""  # empty for a call that is not about a file
    source: str = ""  # for a rename: the old path
    may_create: bool = True  # whether the call can succeed if the path does not exist
    may_overwrite: bool = True  # whether it can succeed if the path exists
    may_read: bool = False  # whether it opens the file for reading too
    appends: bool = False  # whether it opens the file only to add to its end


# Each call's type, and one letter for each of its arguments. d is the descriptor of a folder or of
# the file itself, p is a path, and n is a path whose last link is not followed. f is the call's
# flags, and - is of no interest. Capitals are the new name in a rename.
_CALLS = {
    "open": (CallType.WRITE, "pf"),
    "openat": (CallType.WRITE, "dpf"),
    "openat2": (CallType.WRITE, "dpf"),
    **dict.fromkeys(("creat", "truncate"), (CallType.WRITE, "p")),
    **dict.fromkeys(("mkdir", "mknod"), (CallType.CREATE, "n")),
    **dict.fromkeys(("mkdirat", "mknodat"), (CallType.CREATE, "dn")),
    **dict.fromkeys(("link", "symlink"), (CallType.CREATE, "-n")),
    "symlinkat": (CallType.CREATE, "-dn"),
    "linkat": (CallType.CREATE, "--dn"),
    **dict.fromkeys(("unlink", "rmdir"), (CallType.REMOVE, "n")),
    "unlinkat": (CallType.REMOVE, "dn"),
    "rename": (CallType.RENAME, "nN"),
    "renameat": (CallType.RENAME, "dnDN"),
    "renameat2": (CallType.RENAME, "dnDNf"),
    **dict.fromkeys(("chmod", "chown", "setxattr", "removexattr"), (CallType.ACCESS, "p")),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (CallType.ACCESS, "n")),
    **dict.fromkeys(
        ("fchmod", "fchown", "fsetxattr", "fremovexattr", "ioctl"), (CallType.ACCESS, "d")
    ),
    "fchmodat": (CallType.ACCESS, "dp"),
    "fchownat": (CallType.ACCESS, "dp--f"),
    **dict.fromkeys(
        ("mount", "umount2", "move_mount", "mount_setattr", "fspick"), (CallType.MOUNT, "")
    ),
    **dict.fromkeys(("connect", "kill", "pidfd_send_signal"), (CallType.CONTACT, "")),
    **dict.fromkeys(("sendmsg", "sendto", "sethostname"), (CallType.MAY_ORDER, "")),
    "fcntl": (CallType.LOCK, ""),
}
# Newer calls that we cannot follow, and that programs can do without: io_uring_setup, fchmodat2,
# setxattrat, removexattrat and file_setattr. The filter makes them seem missing. They have these
# numbers on every processor.
_MISSING = (425, 452, 463, 466, 469)
_OPENS = ("open", "openat", "openat2")
_WRITE_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
_CHATTR_REQUESTS = (0x40086602, 0x401C5820)
_NETWORK_REQUESTS = (0x890B, 0x890C, 0x8914, 0x8916)  # linux/sockios.h: routes, flags, address
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _RENAME_NOREPLACE = -100, 0x100, 1
PATH_MAX, _MOST_LINKS = 4096, 40
# Connecting to these sockets, to log or to look up a name, changes no setting.
_PASSIVE_SOCKET = re.compile(rb"/dev/log|.*/(systemd/(journal|userdb)|nscd)/|.*/sss/pipes/nss")
_OWN_DESCRIPTOR = re.compile(r"^/(?:proc/(?:thread-)?self|dev(?=/fd/))/")
_FOLDER = os.O_PATH | os.O_DIRECTORY


class SyscallTable:
    """The system calls that we hold, by this processor's numbers, and the filter for them."""

    def __init__(self) -> None:
        self._library = Libseccomp()
        numbers = {name: self._library.number(name) for name in _CALLS}
        self._names = {number: name for name, number in numbers.items() if number >= 0}
        rules = [rule for number, name in self._names.items() for rule in _rules(name, number)]
        self._program = self._library.compile(rules, _MISSING)
        opens = [FilterRule(number) for number, name in self._names.items() if name in _OPENS]
        others = [rule for rule in rules if self._names[rule.number] not in _OPENS]
        self._program_with_reads = self._library.compile([*others, *opens], _MISSING)

    def listen(self, *, holds_reads: bool = False) -> Listener:
        """Install the filter on the calling thread, and return its listener."""
        return Listener(self._library, self._program_with_reads if holds_reads else self._program)

    def name(self, call: HeldCall) -> str:
        return self._names[call.number]

    def decode(self, call: HeldCall) -> DecodedCall | None:
        """Work out what a held call will do. Return None if it changes nothing.

        Raises OSError for a call that no restore could reverse. The tracer then fails that call.
        """
        name = self._names[call.number]
        call_type, letters = _CALLS[name]
        given = {letter: call.arguments[place] for place, letter in enumerate(letters)}
        if name == "ioctl" and call.arguments[1] & 0xFFFFFFFF in _NETWORK_REQUESTS:
            return DecodedCall(CallType.MAY_ORDER)
        if call_type is CallType.LOCK:
            return _rpm_lock(call)
        if not letters:
            return (
                DecodedCall(call_type)
                if call_type is not CallType.CONTACT or _contacts_a_service(name, call)
                else None
            )
        flags = given.get("f", os.O_CREAT if name == "creat" else 0)
        if name == "openat2":
            flags = struct.unpack("Q", memory(call, flags, 8))[0]
        if name in _OPENS and not any(flags & flag for flag in _WRITE_FLAGS):
            call_type = CallType.READ
        follows = "n" not in given and not (name == "fchownat" and flags & _AT_SYMLINK_NOFOLLOW)
        path = _path(call, given.get("d"), given.get("p", given.get("n")), follows=follows)
        if path and call_type is CallType.RENAME:
            # Refuse as a file system without such flags would.
            if flags & 0xFFFFFFFF & ~_RENAME_NOREPLACE:
                raise OSError(errno.EINVAL, "two names cannot be exchanged")
            new = _path(call, given.get("D"), given["N"], follows=False)
            return DecodedCall(call_type, new, path, may_overwrite=not flags & 1) if new else None
        if path and call_type is CallType.WRITE:
            creates = bool(flags & os.O_CREAT)
            may_overwrite = not (creates and flags & os.O_EXCL)
            may_read = bool(flags & os.O_RDWR)
            appends = bool(flags & os.O_APPEND) and not flags & os.O_TRUNC
            return DecodedCall(call_type, path, "", creates, may_overwrite, may_read, appends)
        creates = call_type is CallType.CREATE
        return DecodedCall(call_type, path, "", creates, not creates) if path else None


@functools.lru_cache(maxsize=1)
def table() -> SyscallTable:
    """Return the one table, made at the first checkpoint before a fix can damage libseccomp."""
    return SyscallTable()


def _rules(name: str, number: int) -> list[FilterRule]:
    """Return the rules that hold a call. Of open, ioctl and fcntl, only some uses are held."""
    if name in ("open", "openat"):
        return [FilterRule(number, _CALLS[name][1].index("f"), flag, flag) for flag in _WRITE_FLAGS]
    requests = {
        "ioctl": (*_CHATTR_REQUESTS, *_NETWORK_REQUESTS),
        "fcntl": (fcntl.F_SETLK, fcntl.F_SETLKW),
    }
    if name in requests:
        return [FilterRule(number, 1, 0xFFFFFFFF, request) for request in requests[name]]
    return [FilterRule(number)]


def _contacts_a_service(name: str, call: HeldCall) -> bool:
    if name != "connect":
        return bool(ctypes.c_int(call.arguments[1]).value)  # signal 0 only tests for the process
    address = memory(call, call.arguments[1], 110)
    is_local = struct.unpack_from("H", address)[0] == socket.AF_UNIX
    return not (is_local and _PASSIVE_SOCKET.match(address[2:].partition(b"\0")[0]))


def _rpm_lock(call: HeldCall) -> DecodedCall | None:
    """Decode a call that takes or gives up RPM's lock. Return None for any other lock.

    The path of the result is the descriptor's file in /proc/PID/fdinfo, which shows whether it has
    the lock.
    """
    process, descriptor = f"/proc/{call.thread}", ctypes.c_int(call.arguments[0]).value
    if not path_of(f"{process}/fd/{descriptor}").endswith("/.rpm.lock"):
        return None
    (kind,) = struct.unpack("h", memory(call, call.arguments[2], 2))
    return DecodedCall(
        CallType.UNLOCK if kind == fcntl.F_UNLCK else CallType.LOCK,
        f"{process}/fdinfo/{descriptor}",
    )


def _path(
    call: HeldCall, descriptor: int | None, address: int | None, *, follows: bool
) -> str | None:
    """Resolve a call's path argument to an absolute path that leads through no link.

    `address` is where the path lies in the caller's memory, and a relative path starts at
    `descriptor`. `follows` says whether a link at the end is followed. Return None if the call will
    fail, or is not about a file with a name.
    """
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
            root = "/" if written.startswith("/") else ""
            written = os.path.join(root + folder, target)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
    return None


def _open(stack: contextlib.ExitStack, folder: str, within: int | None = None) -> int:
    descriptor = os.open(folder, _FOLDER, dir_fd=within)
    stack.callback(os.close, descriptor)
    return descriptor


def _name_of(link: str) -> str | None:
    """Return the path behind a link in /proc, or None if its file has no name.

    The kernel cannot give a path that is longer than PATH_MAX. For such a folder we climb to its
    parents until the path is short enough, and collect the names on the way.
    """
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
