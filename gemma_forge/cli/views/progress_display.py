"""Show a run on standard error while it works: each decision, and how far it has come."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import ACTOR_STYLES, hanging
from gemma_forge.record.enums import Kind
from gemma_forge.record.events import Event
from gemma_forge.record.store import RunSoFar
from gemma_forge.record.timing import Stage
from gemma_forge.reports import progress
from gemma_forge.reports.progress import Progress

VERBS = {
    Kind.START: ("", ""),
    Kind.NOTE: ("", ""),
    Kind.MEMORY: ("", ""),
    Kind.SCAN: ("scanned", "bold"),
    Kind.REHEARSAL: ("rehearsed:", "bold"),
    Kind.SELECT: ("selects", "bold"),
    Kind.DEFER: ("defers", "bold yellow"),
    Kind.ESCALATION: ("", ""),
    Kind.APPROVAL: ("", ""),
    Kind.ACCEPTED: ("", ""),
    Kind.APPLY: ("applies", "bold"),
    Kind.CHECK: ("checks", "bold"),
    Kind.KEEP: ("keeps", "bold green"),
    Kind.REVERT: ("reverts", "bold red"),
    Kind.COPY: ("warns", "bold yellow"),
    Kind.REBOOT: ("reboots", "bold"),
    Kind.TRACED: ("reverts", "bold red"),
    Kind.REFUSAL: ("is refused", "yellow"),
    Kind.STOP: ("ends", "bold"),
}
LOG_SECONDS = 60.0  # between two lines of progress where standard error is no terminal
_BAR_WIDTH = 20
_LINE_TOKENS = 200
# Booting the lab and fetching a model print their own progress, which a status line would garble.
_WITHOUT_STATUS = (Stage.CONNECTING, Stage.SETTING_UP)


def plain_line(event: Event) -> str | None:
    """Return the event's line without styles, or None if it has none."""
    if event.kind not in VERBS or not event.text:
        return None
    return " ".join(filter(None, (event.actor, VERBS[event.kind][0], _words(event))))


def _words(event: Event) -> str:
    return text.shorten(text.one_line(event.text), _LINE_TOKENS)


class ProgressDisplay:
    """Prints a line for each decision. Inside `with`, it also shows the run's progress.

    On a terminal that is a status line beneath the others. In a log it is a line a minute.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._started = time.monotonic()
        self._latest: tuple[Progress, float] | None = None  # with the time at which it was true
        self._spinner = Spinner("dots")
        self._live: Live | None = None  # while the status line is shown
        self._has_status_line = False
        self._has_ended = threading.Event()
        self._logger = threading.Thread(target=self._log_until_the_end, daemon=True)

    def __enter__(self) -> Self:
        self._has_status_line = self._console.is_interactive
        if not self._has_status_line:
            self._logger.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_status_line = False
        self._hide_status()
        self._has_ended.set()
        if self._logger.is_alive():
            self._logger.join()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Hide the status line while a person is asked something."""
        latest, self._latest = self._latest, None
        self._hide_status()
        try:
            yield
        finally:
            self._latest = latest
            self._show_status()

    def __call__(self, event: Event, so_far: RunSoFar | None) -> None:
        if so_far and so_far.run.options.mode.remediates:
            # It is worked out here, since the threads that show it must not read a changing state.
            self._latest = (progress.of(*so_far), time.monotonic())
            if so_far.run.timing.stage in _WITHOUT_STATUS:
                self._hide_status()
            else:
                self._show_status()
        if event.kind in VERBS and (event.text or event.kind not in (Kind.MEMORY, Kind.SCAN)):
            self._print(event, _findings_left(so_far) if event.kind is Kind.KEEP else "")

    def _show_status(self) -> None:
        # A `Live` that is started again would erase as many lines as it last drew, so each is new.
        if self._has_status_line and not self._live:
            self._live = Live(
                console=self._console,
                get_renderable=self._status,
                transient=True,
                refresh_per_second=2,
            )
            self._live.start(refresh=True)

    def _hide_status(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _print(self, event: Event, findings_left: str) -> None:
        verb, style = VERBS[event.kind]
        words = event.text if event.kind is Kind.COPY else _words(event)  # keep paths whole
        body = Text.assemble((verb and f"{verb} ", style), words, (findings_left, "green"))
        hanging(self._console, self._head(event.actor, ACTOR_STYLES[event.actor]), body)

    def _head(self, who: str, style: str) -> Text:
        return Text.assemble((f"{self._clock():>6} ", "dim"), (f"{who:10}", style))

    def _clock(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return f"{minutes}:{seconds:02}"

    def _now(self) -> Progress | None:
        if not (latest := self._latest):
            return None
        known, then = latest
        return known.later(time.monotonic() - then)

    def _status(self) -> Group:
        """Draw the status line: what the run is doing, and beneath it the clock and the figures."""
        if not (now := self._now()):
            return Group()
        rows = Table.grid(padding=(0, 1), expand=True)
        rows.add_column(width=6, justify="right", style="dim")
        rows.add_column(ratio=1, no_wrap=True)
        figures = Table.grid(padding=(0, 1))
        if now.total:
            figures.add_column(width=_BAR_WIDTH)
            figures.add_column(no_wrap=True)
            bar = ProgressBar(now.total, now.done, _BAR_WIDTH, complete_style="green")
            figures.add_row(bar, Text(_figures(now)))
        rows.add_row(self._spinner, Text(text.one_line(now.doing), "bold"))
        rows.add_row(self._clock(), figures)
        return Group(Text(), rows)

    def _log_until_the_end(self) -> None:
        while not self._has_ended.wait(LOG_SECONDS):
            if now := self._now():
                said = ". ".join(filter(None, (_figures(now), text.one_line(now.doing))))
                hanging(self._console, self._head("progress", "dim"), Text(f"{said}."))


def _figures(now: Progress) -> str:
    done = f"{now.done} of {text.count(now.total, 'finding')} done" if now.total else ""
    return ", ".join(filter(None, (done, now.time_left)))


def _findings_left(so_far: RunSoFar | None) -> str:
    """Count the host's findings after a kept change. A change on a twin says nothing of them."""
    if not so_far or so_far.run.options.dry_run or not (left := so_far.run.after):
        return ""
    if left.selected == left.on_host:
        return f" ({left.on_host} left on the host)"
    return f" ({left.selected} left in the selection, {left.on_host} on the host)"
