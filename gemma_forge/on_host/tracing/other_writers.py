"""Find out whether someone else wrote to a file while a fix had it open.

If so, the tracer marks the step `Author.BOTH`, and a restore leaves the content alone: it could not
tell the two writers' lines apart.
"""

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
    """Watches the files that a fix writes for a second writer.

    A file had one if another process held it open before the fix did, or if inotify reports more
    closes after writing than the fix had opens.
    """

    def __init__(self) -> None:
        self._inotify = -1
        self._watches: dict[str, int] = {}
        self._closes_to_come: Counter[int] = Counter()
        self._held: set[str] = set()
        self._holders: dict[str, set[int]] = {}
        self._holders_expire = 0.0

    def pids_writing(self, path: str) -> set[int]:
        """Return the processes that have this file open for writing.

        A search of all processes is slow on a large host. Its result is reused for long enough that
        searching takes at most a tenth of the time.
        """
        if (began := time.monotonic()) > self._holders_expire:
            self._holders = files.open_for_writing()
            self._holders_expire = began + 10 * (time.monotonic() - began)
        return {pid for pid in self._holders.get(path, ()) if path in files.open_for_writing(pid)}

    def expect_close(self, path: str, *, is_held: bool) -> None:
        """Note that the fix is about to open this file for writing, and so will close it once.

        `is_held` says that another process already has it open for writing.
        """
        if self._inotify < 0:
            self._inotify = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if is_held:
            self._held.add(path)
        with files.reach(path) as near:
            # The kernel merges equal events that follow each other. So watch the folder too, whose
            # events then keep the file's apart. Only the file's own watch is remembered.
            _, self._watches[path] = (
                LIBC.inotify_add_watch(self._inotify, os.fsencode(name), _IN_CLOSE_WRITE)
                for name in (os.path.dirname(near), near)
            )
        self._closes_to_come[self._watches[path]] += 1

    def rename(self, old: str, new: str) -> None:
        """Go on watching files under their new paths."""
        self._watches = {renamed(path, old, new): watch for path, watch in self._watches.items()}
        self._held = {renamed(path, old, new) for path in self._held}

    def count_closes(self) -> None:
        """Read and count inotify's events. Call this often, because the kernel's queue is short."""
        with contextlib.suppress(OSError):  # until there is no more to read
            while self._inotify >= 0:
                events, place = os.read(self._inotify, 1 << 16), 0
                while place < len(events):
                    watch, mask, _, name_bytes = _EVENT.unpack_from(events, place)
                    self._closes_to_come[watch] -= bool(mask & _IN_CLOSE_WRITE)
                    place += _EVENT.size + name_bytes

    def stop_watching(self, path: str) -> bool:
        """Stop watching a file that the fix has closed. Return True if it had a second writer."""
        if (watch := self._watches.pop(path, None)) is None:
            return False
        self.count_closes()
        shared = self._closes_to_come[watch] < 0 or path in self._held
        if watch not in self._watches.values():  # the names of a hard link share one watch
            LIBC.inotify_rm_watch(self._inotify, watch)
        self._held.discard(path)
        return shared

    def close(self) -> None:
        """Close the inotify descriptor, in the background because the kernel is slow to do it."""
        if self._inotify >= 0:
            try:
                commands.in_thread(functools.partial(os.close, self._inotify))
            except RuntimeError:  # a fix has left no room for a thread
                os.close(self._inotify)
