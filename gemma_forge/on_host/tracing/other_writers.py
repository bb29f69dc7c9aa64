"""Learn whether someone else wrote to a file while a fix had it open."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
import time
from collections import Counter

from gemma_forge.on_host.system import commands, files
from gemma_forge.on_host.system.files import LIBC
from gemma_forge.on_host.tracing.journal import renamed

_IN_CLOSE_WRITE = 0x8  # sys/inotify.h
_EVENT = struct.Struct("iIII")


class OtherWriters:
    """A file had another writer if one held it before the fix, or it was closed once too often."""

    def __init__(self) -> None:
        self._inotify = -1
        self._watches: dict[str, int] = {}
        self._closes_to_come: Counter[int] = Counter()
        self._held: set[str] = set()
        self._holders: dict[str, set[int]] = {}
        self._holders_expire = 0.0

    def holders(self, path: str) -> set[int]:
        """Asking every process is slow on a large host, so it gets a tenth of the time at most."""
        if (began := time.monotonic()) > self._holders_expire:
            self._holders = files.open_for_writing()
            self._holders_expire = began + 10 * (time.monotonic() - began)
        return {pid for pid in self._holders.get(path, ()) if path in files.open_for_writing(pid)}

    def expect_one_more(self, path: str, *, is_held: bool) -> None:
        """The fix is about to open it."""
        if self._inotify < 0:
            self._inotify = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if is_held:
            self._held.add(path)
        with files.reach(path) as near:
            # The kernel merges equal events that follow each other. The folder's keep them apart.
            _, self._watches[path] = (
                LIBC.inotify_add_watch(self._inotify, os.fsencode(name), _IN_CLOSE_WRITE)
                for name in (os.path.dirname(near), near)
            )
        self._closes_to_come[self._watches[path]] += 1

    def rename(self, old: str, new: str) -> None:
        self._watches = {renamed(path, old, new): watch for path, watch in self._watches.items()}
        self._held = {renamed(path, old, new) for path in self._held}

    def count_closes(self) -> None:
        """Often, since the kernel's queue is short."""
        with contextlib.suppress(OSError):  # until there is no more to read
            while self._inotify >= 0:
                events, place = os.read(self._inotify, 1 << 16), 0
                while place < len(events):
                    watch, mask, _, name_bytes = _EVENT.unpack_from(events, place)
                    self._closes_to_come[watch] -= bool(mask & _IN_CLOSE_WRITE)
                    place += _EVENT.size + name_bytes

    def wrote_too(self, path: str) -> bool:
        """Asked once, when the fix has closed the file."""
        if (watch := self._watches.pop(path, None)) is None:
            return False
        self.count_closes()
        shared = self._closes_to_come[watch] < 0 or path in self._held
        if watch not in self._watches.values():  # hard links share one
            LIBC.inotify_rm_watch(self._inotify, watch)
        self._held.discard(path)
        return shared

    def close(self) -> None:
        """The kernel takes its time over that, so nobody waits for it."""
        if self._inotify >= 0:
            try:
                commands.in_thread(functools.partial(os.close, self._inotify))
            except RuntimeError:  # a fix has left no room for a thread
                os.close(self._inotify)
