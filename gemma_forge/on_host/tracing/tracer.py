"""Run a command, and write each thing that its processes do to a file into the journal."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import stat
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from gemma_forge.on_host.system import commands, files
from gemma_forge.on_host.system.commands import Finished
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing import coverage, processes, syscalls
from gemma_forge.on_host.tracing.actions import Actions
from gemma_forge.on_host.tracing.coverage import Cover
from gemma_forge.on_host.tracing.journal import Journal, renamed
from gemma_forge.on_host.tracing.other_writers import OtherWriters
from gemma_forge.on_host.tracing.processes import UNSPELLED, Processes
from gemma_forge.on_host.tracing.seccomp import Call, Listener
from gemma_forge.on_host.tracing.steps import Author
from gemma_forge.on_host.tracing.syscalls import Act, Intent

_BUSY_SECONDS = 0.003  # how soon a step is closed after the fix has finished with its file
_IDLE_SECONDS = 0.02
_REST = 5  # times as long as a look took, so that looking never starves a slow host
_LONGEST_REST = 0.5
_RENAME_SECONDS = 5
_STUCK_SECONDS = 30  # a network share may hang under us
_MOST_REFUSALS = 5


class _Touch:
    """A file that the command may still be changing."""

    def __init__(self) -> None:
        self.call: Call | None = None  # until we know that the kernel has carried it out
        self.is_new = False
        self.is_written = False
        self.holder = ""  # a descriptor in /proc by which it was last seen open


class Tracer:
    """For one command. A write whose way back cannot be saved fails, and does not happen."""

    def __init__(
        self,
        journal: Journal,
        before_asking: Callable[[], object] = bool,
        *,
        actions: Actions | None = None,
        for_a_fix: bool = True,
        needs_copies: bool = True,
    ) -> None:
        self._before_asking = before_asking
        self._actions = actions
        self._for_a_fix = for_a_fix
        self._journal = journal
        self._coverage = journal.coverage
        self._needs_copies = needs_copies
        self._touches: dict[str, _Touch] = {}
        self._made: set[str] = set()
        self._processes = Processes()
        self._refusals: dict[str, None] = {}
        self._others = OtherWriters()
        self._ended = threading.Event()

    def run(
        self,
        argv: Sequence[str],
        seconds: float,
        cwd: str = "/",
        is_cancelled: Callable[[], bool] = bool,
        end_survivors: Callable[[], object] = bool,
    ) -> Finished:
        listener: Future[Listener] = Future()
        started = commands.in_thread(functools.partial(self._start, argv, cwd, listener))
        served = commands.in_thread(lambda: self._serve(listener.result()))
        try:
            done = commands.finish(started.result(), seconds, is_cancelled)
        finally:
            if listener.exception() or not listener.result().is_deserted():
                end_survivors()  # first, as they may have files open
            self._ended.set()
        if error := served.exception(_STUCK_SECONDS):
            raise OSError(f"what the fix wrote could not be followed: {error!r}")
        said = [f"gemma-forge refused a write: {why}" for why in self._refusals]
        return done._replace(stderr="\n".join(filter(None, [done.stderr, *said[:_MOST_REFUSALS]])))

    def _start(
        self, argv: Sequence[str], cwd: str, listener: Future[Listener]
    ) -> subprocess.Popen[bytes]:
        """In a thread of its own, because a filter stays with its thread for good."""
        try:
            listener.set_result(syscalls.table().listen())
        except OSError as error:
            listener.set_exception(error)
            raise
        process = commands.start(argv, cwd)
        self._processes.first = process.pid
        return process

    def _serve(self, listener: Listener) -> None:
        with contextlib.closing(listener), contextlib.closing(self._others):
            looked, rest = time.monotonic(), 0.0
            while not self._ended.is_set():
                call = listener.receive(rest + (_BUSY_SECONDS if self._touches else _IDLE_SECONDS))
                if self._actions:
                    self._actions.follow(call)
                if call:
                    self._processes.callers.add(call.thread)
                    self._close_finished(call)
                    self._answer(listener, call)
                elif not listener.has_callers:
                    self._ended.wait(_BUSY_SECONDS)
                if not call or time.monotonic() - looked > rest + _IDLE_SECONDS:
                    spent = time.thread_time()
                    self._close_finished(None)
                    self._others.count_closes()
                    rest = min(_REST * (time.thread_time() - spent), _LONGEST_REST)
                    looked = time.monotonic()
            for path in list(self._touches):
                self._close(path)

    def _answer(self, listener: Listener, call: Call) -> None:
        intent = None
        try:
            intent = syscalls.table().intent(call)
            rename = self._prepare(intent, call) if intent else None
        except OSError as error:
            if listener.answer(call, error.errno or errno.EIO) and intent:
                self._refusals[f"{intent.path}: {error.strerror}"] = None
            return
        listener.answer(call)
        if intent and rename is not None:
            self._follow_rename(rename, intent, call)

    def _prepare(self, intent: Intent, call: Call) -> int | None:
        """Returns the number of the step, if it is the rename of something that was there."""
        path, cover = intent.path, self._coverage.of(intent.path)
        covers = (cover, self._coverage.of(intent.source))
        if Cover.OURS in covers or (intent.source and self._coverage.holds_ours(intent.source)):
            raise OSError(errno.EROFS, "this is the way back")
        self._note_orders(intent, call)
        if not path:
            return None
        if cover in (Cover.NONE, Cover.PACKAGES) and not intent.source:
            return None
        there = files.describe(path)
        if not (intent.may_overwrite if there else intent.may_create or intent.source):
            return None  # the call will fail
        if there and intent.act in (Act.REMOVE, Act.RENAME):
            self._refuse_if_in_use(path, there, cover)
        if intent.act is Act.RENAME:
            return self._prepare_rename(intent, call)
        if there and (stat.S_ISSOCK(there.mode) or (intent.act is Act.WRITE and not there.is_file)):
            return None
        if not there:
            self._made.add(path)
        if cover is Cover.ALL or (path not in self._made and _is_covered(intent.act, cover)):
            self._touch(path, call, intent.act, there)
        if intent.act is Act.REMOVE and not (there and there.is_folder):
            self._made.discard(path)
        return None

    def _note_orders(self, intent: Intent, call: Call) -> None:
        """Prepare for what the call has a service or the kernel do."""
        if intent.act is Act.ASK and self._for_a_fix and not self._processes.is_launcher(call):
            self._journal.note(asked_services=True)
            self._journal.watch_settings()
            self._before_asking()
        if self._actions:
            self._actions.before(call, intent)

    def _refuse_if_in_use(self, path: str, there: Entry, cover: Cover) -> None:
        """Its writer would go on into a deleted file, and no restore could bring that back."""
        is_data = cover in (Cover.ALL, Cover.DELETIONS) and not coverage.is_system(path)
        is_theirs = there.is_file and path not in self._made and not there.has_other_names
        if self._for_a_fix and is_data and is_theirs and self._is_held_by_others(path):
            raise OSError(errno.EBUSY, "another program has it open for writing")

    def _prepare_rename(self, intent: Intent, call: Call) -> int | None:
        source, path = intent.source, intent.path
        moved, cover = files.describe(source), self._coverage.of(source)
        if not moved or moved.identity == files.identity(path) or not _same_disk(source, path):
            return None
        is_own = source in self._made and not (moved.is_folder and cover is Cover.ALL)
        if not (is_own or cover in (Cover.NONE, Cover.PACKAGES)):
            self._close_finished(None)
            return self._journal.open_rename(source, path)
        # A new version that was written aside.
        if not files.identity(path):
            self._made.add(path)
        is_written = source in self._touches and self._touches[source].is_written
        for name in (name for name in (path, source) if self._coverage.of(name) is Cover.ALL):
            self._touch(name, call, Act.RENAME, files.describe(name))
            self._touches[name].is_written = is_written and name == path
        self._made.discard(source)
        return None

    def _follow_rename(self, step: int, intent: Intent, call: Call) -> None:
        """Later calls name files by their new paths, so they wait until this one is over."""
        deadline = time.monotonic() + _RENAME_SECONDS
        while not (self._journal.has_happened(step) or processes.has_returned(call)):
            if time.monotonic() > deadline:
                break
            time.sleep(0.0002)
        self._touches.pop(intent.path, None)  # the journal has closed it
        if self._journal.close_rename(step):
            self._made.discard(intent.path)
            old, new = intent.source, intent.path
            self._touches = {renamed(p, old, new): touch for p, touch in self._touches.items()}
            self._others.rename(old, new)
            if os.path.isdir(new):
                self._made = {renamed(p, old, new) for p in self._made}

    def _touch(self, path: str, call: Call, act: Act, there: Entry | None) -> None:
        # The steps on its other names, or on a folder that goes, must end before this one begins.
        if there and (there.has_other_names or (there.is_folder and act is not Act.ACCESS)):
            self._close_finished(None)
        self._journal.open(path, with_content=act is not Act.ACCESS, needed=self._needs_copies)
        touch = self._touches.setdefault(path, _Touch())
        touch.call = call
        touch.is_new = path in self._made and not (there and there.has_other_names)
        touch.is_written = act is Act.WRITE or (act is Act.ACCESS and touch.is_written)
        touch.holder = ""
        if act is Act.WRITE and there and not touch.is_new:
            is_held = not self._coverage.is_setting(path) and self._is_held_by_others(path)
            self._others.expect_one_more(path, is_held=is_held)

    def _is_held_by_others(self, path: str) -> bool:
        return any(not self._processes.includes(pid) for pid in self._others.holders(path))

    def _close_finished(self, newer: Call | None) -> None:
        """The sooner, the less of what others write next is taken for the command's.

        Between two calls, new files wait: finding who has a file open takes long.
        """
        descriptors = functools.lru_cache(maxsize=1)(self._descriptors)
        for path, touch in list(self._touches.items()):
            if touch.call and _is_over(touch.call, newer):
                touch.call = None
            if touch.call or (newer and touch.is_new and touch.is_written):
                continue
            if touch.is_written and processes.path_of(touch.holder) != path:
                touch.holder = descriptors().get(path, "")
            if not touch.holder:
                self._close(path)

    def _close(self, path: str) -> None:
        self._journal.close(path, Author.BOTH if self._others.wrote_too(path) else None)
        del self._touches[path]

    def _descriptors(self) -> dict[str, str]:
        found = self._processes.open_for_writing()
        if UNSPELLED in found:  # it may be any of the long paths
            long = (path for path in self._touches if len(os.fsencode(path)) >= syscalls.PATH_MAX)
            found |= dict.fromkeys(long, found[UNSPELLED])
        return found


def _is_over(call: Call, newer: Call | None) -> bool:
    return call.thread == newer.thread if newer else processes.has_returned(call)


def _is_covered(act: Act, cover: Cover) -> bool:
    return act is Act.ACCESS or (act is Act.REMOVE and cover is Cover.DELETIONS)


def _same_disk(one: str, other: str) -> bool:
    with files.reach(one) as first, files.reach(other) as second:
        return os.stat(os.path.dirname(first)).st_dev == os.stat(os.path.dirname(second)).st_dev
