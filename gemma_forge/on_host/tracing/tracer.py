"""Run a command, and record in the journal each thing that its processes do to a file.

`Tracer.run` starts the command under the seccomp filter, and serves its held calls in a second
thread. For each call, `_prepare` opens a step in the journal, which saves the file's present state.
Only then may the call go on. The kernel does not tell us when the command has finished with a file,
so `_close_finished` looks for that in /proc, and closes the step.
"""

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
from typing import NamedTuple

from gemma_forge.on_host.system import commands, files
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing import coverage, processes, syscalls
from gemma_forge.on_host.tracing.coverage import CoverageLevel
from gemma_forge.on_host.tracing.guard import CallGuard
from gemma_forge.on_host.tracing.journal import CONTACTED_SERVICE, Journal, renamed
from gemma_forge.on_host.tracing.order_tracker import OrderTracker
from gemma_forge.on_host.tracing.other_writers import OtherWriters
from gemma_forge.on_host.tracing.processes import UNKNOWN_PATH, TracedProcesses
from gemma_forge.on_host.tracing.seccomp import HeldCall, Listener
from gemma_forge.on_host.tracing.steps import Author
from gemma_forge.on_host.tracing.syscalls import CallType, DecodedCall

_BUSY_SECONDS = 0.003  # the pause between looks at /proc while steps are open
_IDLE_SECONDS = 0.02  # the same while none is
# After a look at /proc we rest this many times as long as it took, so that looking never starves a
# slow host.
_REST_FACTOR = 5
_LONGEST_REST = 0.5
_RENAME_SECONDS = 5
_RESTART_SECONDS = 0.05  # for a call that a signal has interrupted to be made again
_STUCK_SECONDS = 30  # a network share may hang under us
_MOST_REFUSALS = 5


class _Placed(NamedTuple):
    """A finished file that the command is renaming into place, as `sed -i` does."""

    source: str
    state: FileState  # read before the rename, so it holds nothing that others write afterwards

    @property
    def has_arrived(self) -> bool:
        return files.identity(self.source) != self.state.identity


class _OpenFile:
    """A file that the command may still be changing. It has an open step in the journal."""

    def __init__(self) -> None:
        self.call: HeldCall | None = None  # the latest call on it, until we know that it is over
        self.is_new = False  # the command made it
        self.is_written = False  # it was opened for writing, and may still be open
        self.holder = ""  # a descriptor in /proc by which it was last seen open
        self.placed: _Placed | None = None


class Tracer:
    """Runs and traces one command.

    If the state before a write cannot be saved, the write fails and does not happen. With
    `needs_copies` false it goes on, which is for a restore on a full disk. `before_contact` is
    called each time a fix is about to contact a service. `for_a_fix` is false for a command that a
    restore runs, such as dnf. The command is ended at its first violation of the `guard`.
    """

    def __init__(
        self,
        journal: Journal,
        before_contact: Callable[[], object] | None = None,
        *,
        order_tracker: OrderTracker | None = None,
        guard: CallGuard | None = None,
        for_a_fix: bool = True,
        needs_copies: bool = True,
    ) -> None:
        self._before_contact = before_contact
        self._order_tracker = order_tracker
        self._guard = guard or CallGuard()
        self._for_a_fix = for_a_fix
        self._journal = journal
        self._coverage = journal.coverage
        self._needs_copies = needs_copies
        self._open_files: dict[str, _OpenFile] = {}
        self._made: set[str] = set()  # the paths that the command has created
        self._processes = TracedProcesses()
        self._refusals: dict[str, None] = {}  # why writes were refused, in order
        self._interrupted_path = ""  # of the last call that a signal has ended for good
        self._other_writers = OtherWriters()
        self._ended = threading.Event()

    def run(
        self,
        argv: Sequence[str],
        seconds: float,
        cwd: str = "/",
        is_cancelled: Callable[[], bool] = lambda: False,
        end_survivors: Callable[[], object] = lambda: None,
    ) -> CommandOutput:
        """Run the command to its end. The first few refused writes are added to its stderr.

        `end_survivors` is called if any of its processes outlive it.
        """
        listener: Future[Listener] = Future()
        started = commands.in_thread(functools.partial(self._start, argv, cwd, listener))
        served = commands.in_thread(lambda: self._serve(listener.result()))

        def must_end() -> bool:
            return is_cancelled() or bool(self._guard.violation)

        try:
            done = commands.finish(started.result(), seconds, must_end)
        finally:
            if listener.exception() or not listener.result().is_deserted():
                end_survivors()  # before the last steps are closed, as they may have files open
            self._ended.set()
        if error := served.exception(_STUCK_SECONDS):
            raise OSError(f"what the fix wrote could not be followed: {error!r}")
        said = [f"gemma-forge refused a write: {why}" for why in self._refusals]
        del said[_MOST_REFUSALS:]
        if done.status and self._interrupted_path:
            said.append(
                f"A signal interrupted a change of {self._interrupted_path} while gemma-forge "
                "was recording it. The command may succeed if it is run again."
            )
        return done._replace(stderr="\n".join(filter(None, [done.stderr, *said])))

    def _start(
        self, argv: Sequence[str], cwd: str, listener: Future[Listener]
    ) -> subprocess.Popen[bytes]:
        """Install the filter, and start the command under it.

        This runs in a thread of its own, because a thread can never remove its filter.
        """
        try:
            listener.set_result(syscalls.table().listen(holds_reads=self._guard.holds_reads))
        except OSError as error:
            listener.set_exception(error)
            raise
        process = commands.start(argv, cwd)
        self._processes.first_pid = process.pid
        return process

    def _serve(self, listener: Listener) -> None:
        """Answer held calls until the command has ended, and close steps in between."""
        with contextlib.closing(listener), contextlib.closing(self._other_writers):
            looked, rest = time.monotonic(), 0.0
            while not self._ended.is_set():
                call = listener.receive(
                    rest + (_BUSY_SECONDS if self._open_files else _IDLE_SECONDS)
                )
                if self._order_tracker:
                    self._order_tracker.update(call)
                if call:
                    self._processes.callers.add(call.thread)
                    self._close_finished(call)
                    self._answer(listener, call)
                elif not listener.has_callers:
                    self._ended.wait(_BUSY_SECONDS)
                # Look for finished files whenever no call waits, and now and then under load.
                if not call or time.monotonic() - looked > rest + _IDLE_SECONDS:
                    spent = time.thread_time()
                    self._close_finished(None)
                    self._other_writers.count_closes()
                    rest = min(_REST_FACTOR * (time.thread_time() - spent), _LONGEST_REST)
                    looked = time.monotonic()
            for path in list(self._open_files):
                self._close_step(path)

    def _answer(self, listener: Listener, call: HeldCall) -> None:
        """Record a held call and let it go on, or fail it if it cannot be recorded."""
        decoded = None
        try:
            decoded = syscalls.table().decode(call)
            paths = {decoded.path, decoded.source} if decoded else set()
            made_before = paths & self._made
            rename = self._prepare(decoded, call) if decoded else None
        except OSError as error:
            if listener.answer(call, error.errno or errno.EIO) and decoded and _is_a_write(decoded):
                self._refusals[f"{decoded.path}: {error.strerror}"] = None
            return
        if not decoded:
            listener.answer(call)
        elif _let_go_on(listener, call, decoded):
            if rename is not None:
                self._wait_for_rename(listener, rename, call)
                self._close_rename(rename, decoded)
        else:  # the call was not carried out
            self._interrupted_path = decoded.path or self._interrupted_path
            self._made -= paths
            self._made |= made_before
            if rename is not None:
                self._close_rename(rename, decoded)

    def _prepare(self, decoded: DecodedCall, call: HeldCall) -> int | None:
        """Open the step that a call needs, or raise OSError to have the call refused.

        Return the step's number if it is a rename that `_close_rename` must finish, and else None.
        """
        self._guard.check(call, decoded, self._made)
        if decoded.type is CallType.READ:
            return None
        path, level = decoded.path, self._coverage.of(decoded.path)
        levels = (level, self._coverage.of(decoded.source))
        if CoverageLevel.STORE in levels or (
            decoded.source and self._coverage.holds_store(decoded.source)
        ):
            raise OSError(errno.EROFS, "it would change gemma-forge's own store or copies")
        self._note_orders(decoded, call)
        if not path:  # the call is not about a file
            return None
        if level in (CoverageLevel.NONE, CoverageLevel.PACKAGES) and not decoded.source:
            return None
        there = files.describe(path)
        can_succeed = decoded.may_overwrite if there else decoded.may_create or decoded.source
        if not can_succeed:
            return None
        if there and decoded.type in (CallType.REMOVE, CallType.RENAME):
            self._refuse_if_in_use(path, there, level)
        if decoded.type is CallType.RENAME:
            return self._prepare_rename(decoded, call)
        if there and (
            stat.S_ISSOCK(there.mode) or (decoded.type is CallType.WRITE and not there.is_file)
        ):
            return None
        if not there:  # the call creates the path
            self._made.add(path)
        # In a place that is only partly covered, the command's own new files need no steps.
        if level is CoverageLevel.ALL or (
            path not in self._made and _is_covered(decoded.type, level)
        ):
            self._open_step(path, call, decoded.type, there)
        if decoded.type is CallType.REMOVE and not (there and there.is_folder):
            self._made.discard(path)
        return None

    def _note_orders(self, decoded: DecodedCall, call: HeldCall) -> None:
        """Start watching the settings if the call contacts a service, and pass on its orders."""
        if (
            decoded.type is CallType.CONTACT
            and self._for_a_fix
            and not self._processes.is_launcher(call)
        ):
            self._journal.note(**{CONTACTED_SERVICE: True})
            self._journal.watch_settings()
            if self._before_contact:
                self._before_contact()
        if self._order_tracker:
            self._order_tracker.before_call(call, decoded)

    def _refuse_if_in_use(self, path: str, there: FileState, level: CoverageLevel) -> None:
        """Refuse to remove or replace a data file that another program is writing.

        That program would go on writing into a deleted file, and no restore could bring that back.
        """
        is_data = level in (CoverageLevel.ALL, CoverageLevel.DELETIONS) and not coverage.is_system(
            path
        )
        is_theirs = there.is_file and path not in self._made and not there.has_other_names
        if self._for_a_fix and is_data and is_theirs and self._is_held_by_others(path):
            raise OSError(errno.EBUSY, "another program has it open for writing")

    def _prepare_rename(self, decoded: DecodedCall, call: HeldCall) -> int | None:
        """Open the steps for a rename. Return the step's number if it is recorded as a rename."""
        source, path = decoded.source, decoded.path
        moved, level = files.describe(source), self._coverage.of(source)
        if not moved or moved.identity == files.identity(path) or not _same_disk(source, path):
            return None
        is_own = source in self._made and not (moved.is_folder and level is CoverageLevel.ALL)
        if not (is_own or level in (CoverageLevel.NONE, CoverageLevel.PACKAGES)):
            self._close_finished(None)
            return self._journal.open_rename(source, path)
        # The command wrote a new version aside, or in a place that is not covered, and now puts it
        # in place. That is recorded as a write to the new path and a removal of the old one.
        is_replacing = bool(files.identity(path))
        if not is_replacing:
            self._made.add(path)
        is_written = source in self._open_files and self._open_files[source].is_written
        for name in (
            name for name in (path, source) if self._coverage.of(name) is CoverageLevel.ALL
        ):
            self._open_step(name, call, CallType.RENAME, files.describe(name))
            self._open_files[name].is_written = is_written and name == path
        is_shared = is_replacing and path in self._open_files and path not in self._made
        if is_shared and moved.is_file and not (is_written and source in self._descriptors()):
            self._open_files[path].placed = _Placed(source, self._journal.read(source, moved))
        self._made.discard(source)
        return None

    def _wait_for_rename(self, listener: Listener, number: int, call: HeldCall) -> None:
        """Wait until the rename is over whose step has this `number`.

        No other call is answered meanwhile, because later calls name the files by their new paths.
        A newer call of the same thread ends the wait: the rename has failed, or was interrupted.
        """
        deadline = time.monotonic() + _RENAME_SECONDS
        while not (self._journal.has_happened(number) or processes.has_returned(call)):
            if listener.peek(call.thread) or time.monotonic() > deadline:
                break
            time.sleep(0.0002)

    def _close_rename(self, number: int, decoded: DecodedCall) -> None:
        """Close the step of a rename that is over, or drop that step if nothing was renamed."""
        self._open_files.pop(decoded.path, None)  # the journal has closed it
        if self._journal.close_rename(number):
            self._made.discard(decoded.path)
            old, new = decoded.source, decoded.path
            self._open_files = {
                renamed(p, old, new): open_file for p, open_file in self._open_files.items()
            }
            self._other_writers.rename(old, new)
            if os.path.isdir(new):
                self._made = {renamed(p, old, new) for p in self._made}

    def _open_step(
        self, path: str, call: HeldCall, call_type: CallType, there: FileState | None
    ) -> None:
        """Open or continue the step on a path. `there` is what the path holds now."""
        # The steps on a file's other names, or on the files of a folder that is being removed, must
        # end before this one begins.
        if there and (
            there.has_other_names or (there.is_folder and call_type is not CallType.ACCESS)
        ):
            self._close_finished(None)
        earlier = self._open_files.get(path)
        if earlier and earlier.placed:
            self._close_step(path)
        self._journal.open(
            path, with_content=call_type is not CallType.ACCESS, needed=self._needs_copies
        )
        open_file = self._open_files.setdefault(path, _OpenFile())
        open_file.call = call
        open_file.is_new = path in self._made and not (there and there.has_other_names)
        open_file.is_written = call_type is CallType.WRITE or (
            call_type is CallType.ACCESS and open_file.is_written
        )
        open_file.holder = ""
        if call_type is CallType.WRITE and there and not open_file.is_new:
            is_held = not self._coverage.is_setting(path) and self._is_held_by_others(path)
            self._other_writers.expect_close(path, is_held=is_held)

    def _is_held_by_others(self, path: str) -> bool:
        return any(
            not self._processes.includes(pid) for pid in self._other_writers.pids_writing(path)
        )

    def _close_finished(self, newer: HeldCall | None) -> None:
        """Close the steps on the files that the command has finished with.

        The sooner a step is closed, the less of what others write next is taken for the command's.
        `newer` is the call that is held now, if any. While one is held, new files that are being
        written are skipped, because it takes long to find out who has a file open.
        """
        descriptors = functools.lru_cache(maxsize=1)(self._descriptors)
        for path, open_file in list(self._open_files.items()):
            if open_file.call and _is_over(open_file.call, newer):
                open_file.call = None
            if open_file.call or (newer and open_file.is_new and open_file.is_written):
                continue
            if open_file.is_written and processes.path_of(open_file.holder) != path:
                open_file.holder = descriptors().get(path, "")
            if not open_file.holder:
                self._close_step(path)

    def _close_step(self, path: str) -> None:
        placed = self._open_files[path].placed
        author = Author.BOTH if self._other_writers.stop_watching(path) else None
        self._journal.close(path, author, placed.state if placed and placed.has_arrived else None)
        del self._open_files[path]

    def _descriptors(self) -> dict[str, str]:
        """Return, by path, a descriptor in /proc through which the command is writing that file."""
        found = self._processes.open_for_writing()
        if UNKNOWN_PATH in found:  # it may be any of the long paths
            long = (
                path for path in self._open_files if len(os.fsencode(path)) >= syscalls.PATH_MAX
            )
            found |= dict.fromkeys(long, found[UNKNOWN_PATH])
        return found


def _let_go_on(listener: Listener, call: HeldCall, decoded: DecodedCall) -> bool:
    """Let a recorded call go on. Return False if a signal has ended it, and it is not made again.

    A call that is made again goes on at once. Were it recorded anew, a program that gets signals
    often might never get through.
    """
    while not listener.answer(call):
        again = listener.peek(call.thread, _RESTART_SECONDS) if decoded.path else None
        if not (again and again.number == call.number and _decodes_to(again, decoded)):
            return False
        call = again
    return True


def _is_a_write(decoded: DecodedCall) -> bool:
    return bool(decoded.path) and decoded.type is not CallType.READ


def _decodes_to(call: HeldCall, decoded: DecodedCall) -> bool:
    with contextlib.suppress(OSError):
        return syscalls.table().decode(call) == decoded
    return False


def _is_over(call: HeldCall, newer: HeldCall | None) -> bool:
    """Tell whether a call has been carried out. A newer call of the same thread proves it."""
    return call.thread == newer.thread if newer else processes.has_returned(call)


def _is_covered(call_type: CallType, level: CoverageLevel) -> bool:
    """Tell whether a call is recorded in a place that is only partly covered."""
    return call_type is CallType.ACCESS or (
        call_type is CallType.REMOVE and level is CoverageLevel.DELETIONS
    )


def _same_disk(one: str, other: str) -> bool:
    with files.reach(one) as first, files.reach(other) as second:
        return os.stat(os.path.dirname(first)).st_dev == os.stat(os.path.dirname(second)).st_dev
