"""Have the kernel hold a process's system calls until we answer (seccomp_unotify(2))."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gemma_forge.on_host.system.files import LIBC

# From linux/seccomp.h and libseccomp's seccomp.h.
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_ACTION_FOR_OTHER_ARCHITECTURES = 2
_MASKED_EQUAL = 7
_SET_FILTER = 1
_NO_SLOWDOWN, _NEW_LISTENER, _NO_INTERRUPTS = 4, 8, 32
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_NO_NEW_PRIVILEGES = 38  # linux/prctl.h


class Rule(NamedTuple):
    """Matches a call whose `argument`, cut to `mask`, has `value`."""

    number: int
    argument: int = 0
    mask: int = 0
    value: int = 0


class Call(NamedTuple):
    id: int
    thread: int
    number: int
    arguments: tuple[int, ...]


class Library:
    """libseccomp, which systemd depends on. It knows each processor's numbers for the calls."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libseccomp.so.2")
        self._library.seccomp_init.restype = ctypes.c_void_p

    def number(self, name: str) -> int:
        """Negative where this processor has no such call."""
        return int(self._library.seccomp_syscall_resolve_name(name.encode()))

    def compile(self, held: Iterable[Rule], missing: Iterable[int]) -> bytes:
        """To the process, the `missing` calls do not exist, nor do those of 32-bit programs."""
        library, no_such_call = self._library, _ERRNO | errno.ENOSYS
        context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
        failed = library.seccomp_attr_set(context, _ACTION_FOR_OTHER_ARCHITECTURES, no_such_call)
        for rule in held:
            test = struct.pack("IIQQ", rule.argument, _MASKED_EQUAL, rule.mask, rule.value)
            tests = int(bool(rule.mask))
            failed |= library.seccomp_rule_add_array(context, _NOTIFY, rule.number, tests, test)
        for number in missing:
            failed |= library.seccomp_rule_add_array(context, no_such_call, number, 0, None)
        reading, writing = os.pipe()  # the program is far shorter than a pipe's buffer
        failed |= library.seccomp_export_bpf(context, writing)
        library.seccomp_release(context)
        os.close(writing)
        with open(reading, "rb") as program:
            if failed:
                raise OSError("libseccomp or the kernel is too old to follow what a fix writes")
            return program.read()


class Listener:
    """Making one filters the calling thread, and every process that the thread then starts.

    Once it is closed, or this process has died, the held calls fail. So nothing goes unseen.
    """

    def __init__(self, library: Library, program: bytes) -> None:
        if os.geteuid():  # the kernel's condition; for root it would break su and sudo in a fix
            LIBC.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        code = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
        for newer in (_NO_INTERRUPTS, 0):  # Rocky 9's first kernels lack that flag
            flags = _NEW_LISTENER | _NO_SLOWDOWN | newer
            self._descriptor = LIBC.syscall(library.number("seccomp"), _SET_FILTER, flags, header)
            if self._descriptor >= 0:
                break
        else:
            why = os.strerror(ctypes.get_errno())
            raise OSError(f"the kernel does not let us follow what a fix writes (seccomp: {why})")
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLIN)
        self.has_callers = True

    def receive(self, seconds: float) -> Call | None:
        events = dict(self._poll.poll(seconds * 1000)).get(self._descriptor, 0)
        self.has_callers = not events & select.POLLHUP
        if not events & select.POLLIN:
            return None
        request = bytearray(80)
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, request)
        except (FileNotFoundError, InterruptedError):  # the caller got a signal meanwhile
            return None
        call_id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
        return Call(call_id, thread, number, tuple(arguments))

    def is_deserted(self) -> bool:
        """Every process under the filter has ended. None can shed it."""
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return any(events & select.POLLHUP for _, events in poll.poll(0))

    def answer(self, call: Call, error: int = 0) -> bool:
        """Lets the call go on, or fails it. False if the caller no longer waits."""
        reply = struct.pack("QqiI", call.id, 0, -error, 0 if error else _CONTINUE)
        try:
            fcntl.ioctl(self._descriptor, _SEND, reply)
        except FileNotFoundError:
            return False
        return True

    def close(self) -> None:
        os.close(self._descriptor)
