"""Run a command with a time limit and bounded output, and kill whatever it leaves running."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

KEPT_BYTES = 1 << 20  # of each output stream, counted from its end
TIMED_OUT = 124  # as timeout(1) and the shell report them
NOT_FOUND = 127
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


T = TypeVar("T")


class CommandOutput(NamedTuple):
    """The exit status and the output of a command."""

    status: int
    stdout: str
    stderr: str


def _never() -> bool:
    return False


def run(
    argv: Sequence[str],
    seconds: float = 120,
    cwd: str = "/",
    is_cancelled: Callable[[], bool] = _never,
) -> CommandOutput:
    """Run a command to its end. Kill it when its time is up, or when it is cancelled."""
    try:
        process = start(argv, cwd)
    except OSError as error:
        return CommandOutput(NOT_FOUND, "", f"{argv[0]}: {error.strerror}")
    return finish(process, seconds, is_cancelled)


def start(argv: Sequence[str], cwd: str) -> subprocess.Popen[bytes]:
    """Start a command in a session of its own, with a fixed PATH, locale and umask."""
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env={**os.environ, "PATH": PATH, "LC_ALL": "C.UTF-8"},
        umask=0o022,
        start_new_session=True,
    )


def finish(
    process: subprocess.Popen[bytes], seconds: float, is_cancelled: Callable[[], bool]
) -> CommandOutput:
    """Wait for a command that `start` began, collect its output, and kill its children."""
    with process:
        assert process.stdout
        assert process.stderr
        output = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
        ended = _collect(process, output, time.monotonic() + seconds, is_cancelled)
        # A child left in the background would go on changing the host after the verdict.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    stdout, stderr = (data.decode(errors="replace") for data in output.values())
    if not ended:
        return CommandOutput(TIMED_OUT, stdout, f"{stderr}\nKilled: no end within {seconds:.0f} s.")
    return CommandOutput(process.returncode, stdout, stderr)


def meanwhile(work: Callable[[], T]) -> Callable[[], T]:
    """Start work in a thread, and return a function that waits for its result."""
    try:
        return in_thread(work).result
    except RuntimeError:  # a fix has lowered the limit on threads, so the work is done later
        return work


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start work in a new thread. Unlike a pool's, it cannot keep the helper alive if it hangs."""
    future: Future[T] = Future()

    def carry_out() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001  whoever waits for the result gets it
            future.set_exception(error)

    threading.Thread(target=carry_out, daemon=True).start()
    return future


def _collect(
    process: subprocess.Popen[bytes],
    output: dict[int, bytearray],
    deadline: float,
    is_cancelled: Callable[[], bool],
) -> bool:
    """Read until the process ends, not until its pipes close: a daemon may hold those for ever."""
    watched, began = [*output], time.monotonic()
    while time.monotonic() < deadline and not is_cancelled():
        ended = process.poll() is not None
        pause = min(0.01 + (time.monotonic() - began) / 50, 0.25)
        for fd in select.select(watched, [], [], pause if watched and not ended else 0)[0]:
            data = os.read(fd, KEPT_BYTES)
            if not data:
                watched.remove(fd)
            output[fd] += data
            del output[fd][:-KEPT_BYTES]
        if ended:
            return True
        if not watched:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    return False


def output(*argv: str) -> str:
    """Run a command and return its standard output. Raise OSError if it fails."""
    result = run(argv)
    if result.status:
        raise OSError(f"{argv[0]} failed: {result.stderr.strip()[-300:]}")
    return result.stdout
