"""Work out what the view shows of one moment of a run: who speaks, and what is in hand."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gemma_forge.protocol.results import Result
from gemma_forge.record import coverage, events
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Actor, RunStatus
from gemma_forge.reports import host_health, progress
from gemma_forge.reports.conversation import change_told_of
from gemma_forge.reports.conversation_page import Judged
from gemma_forge.reports.host_health import HostHealth, Level
from gemma_forge.reports.progress import Progress
from gemma_forge.view import grid
from gemma_forge.view.grid import Grid
from gemma_forge.view.playback import Moment

_TURNS_FOR_SPEED = 5


@dataclass(frozen=True)
class InHand:
    """The rules that were selected last, and the latest change that was made for them."""

    selected_in: int  # the event's id
    rules: Sequence[str]
    plan: str
    change: Change | None
    verdict: Judged | None  # None until the change has one


@dataclass(frozen=True)
class Watchdog:
    """The host's watchdog, while it guards an open change."""

    change: int
    seconds_open: float
    seconds_of_silence: int | None  # after which it restores the change; older releases lack it


@dataclass(frozen=True)
class TwinWorkload:
    """One workload of the twin, and what has happened to it so far."""

    name: str
    uncovered_since: str  # why it fails on the twin before any fix, if it does
    broken_by: Sequence[str]  # the rules whose fixes broke it, and were left out
    is_fixed_otherwise: bool  # those rules pass by now


@dataclass(frozen=True)
class Stage:
    """One moment of a run, as the view shows it."""

    moment: Moment
    now: datetime  # the present for a live run, and otherwise the time of the step

    @property
    def is_running(self) -> bool:
        """Tell whether the run was going on at this moment. In a playback it mostly was."""
        return self.moment.run.status is RunStatus.RUNNING

    @property
    def seconds(self) -> float:
        """Return the run's time so far, without its pauses."""
        if not self.is_running:
            return self.moment.run.seconds
        return self.moment.run.clock + self._seconds_since_last_event

    @functools.cached_property
    def progress(self) -> Progress:
        return progress.of(self.moment.state, self.moment.run).later(self._seconds_since_last_event)

    @property
    def expected_end(self) -> datetime | None:
        left = self.progress.seconds_left
        return None if left is None else self.now + timedelta(seconds=left)

    @property
    def speaker(self) -> Actor | None:
        event = self.moment.latest.event
        if not self.is_running:
            return None
        return event.role if isinstance(event, events.MoveForced) else event.actor

    @property
    def last_words(self) -> events.Event | None:
        """Return the latest event with a sentence for people."""
        hidden = (events.ToolCalled, events.ToolAnswered, events.MoveForced)
        told = (row.event for row in reversed(self.moment.rows) if row.event.text)
        return next((event for event in told if not isinstance(event, hidden)), None)

    @property
    def health(self) -> HostHealth | None:
        """Return how the run has left the host. None if it goes on, or has not looked at that."""
        state, run = self.moment.state, self.moment.run
        if self.is_running:
            return None
        if run.error and not state.harm:
            return HostHealth(Level.BAD, "The run has failed", run.error)
        if run.options.mode.only_scans:
            return None
        return host_health.of_host(state)

    @property
    def undone(self) -> list[events.Undone]:
        return [row.event for row in self.moment.rows if isinstance(row.event, events.Undone)]

    @property
    def drift(self) -> list[str]:
        """Name the rules that have drifted, and what is new in the inventory."""
        state = self.moment.state
        drifted = [rule.id for rule in state.rules.values() if rule.has_drifted and not rule.waiver]
        return [*drifted, *map(str, state.additions)]

    @property
    def pending_reboot(self) -> list[str]:
        return [r.id for r in self.moment.state.rules.values() if r.selection.pending_reboot]

    @functools.cached_property
    def grid(self) -> Grid | None:
        if not (found := self.moment.assessment):
            return None
        is_at_work = self.is_running and self.in_hand and not self.in_hand.verdict
        rules = self.in_hand.rules if self.in_hand and is_at_work else ()
        return grid.of(found, self.moment.run, set(rules))

    @functools.cached_property
    def in_hand(self) -> InHand | None:
        run, number = self.moment.run, None
        for row in reversed(self.moment.rows):
            number = number or change_told_of(row.event)
            if isinstance(row.event, events.Selected):
                judged = run.changes.get(number or 0)
                verdict = (
                    Judged.of(run, judged.number)
                    if judged and judged.state is not State.OPEN
                    else None
                )
                change = self.moment.changes.get(number or 0)
                return InHand(row.id, row.event.rules, row.event.plan, change, verdict)
        return None

    @property
    def watchdog(self) -> Watchdog | None:
        if not (self.in_hand and self.in_hand.change) or self.in_hand.verdict:
            return None
        number = self.in_hand.change.number
        for row in reversed(self.moment.rows):
            if isinstance(row.event, events.Applied) and row.event.change == number:
                seconds = (self.now - row.time).total_seconds()
                return Watchdog(number, max(seconds, 0), row.event.watchdog_seconds)
        return None

    @property
    def tokens_a_second(self) -> float | None:
        """Return how fast the models have written lately, with the time to read the prompts."""
        tokens, seconds, turns, answered = 0, 0.0, 0, None
        for row in reversed(self.moment.rows):
            if isinstance(row.event, events.ModelReplied):
                tokens += row.event.completion_tokens
                answered = answered or row.time
            elif isinstance(row.event, events.ModelAsked) and answered:
                seconds += (answered - row.time).total_seconds()
                turns, answered = turns + 1, None
                if turns == _TURNS_FOR_SPEED:
                    break
        return tokens / seconds if seconds > 0 else None

    @property
    def twin_sentence(self) -> str:
        run = self.moment.run
        if self.is_running and run.options.rehearsal and not run.workloads:
            return "No rehearsal has ended yet."
        return coverage.tally_of_run(run)

    @functools.cached_property
    def workloads(self) -> list[TwinWorkload]:
        """List the twin's workloads, with the broken and the uncovered ones first."""
        rehearsals = [r.event for r in self.moment.rows if isinstance(r.event, events.Rehearsed)]
        broken_by: dict[str, list[str]] = {}
        for fix in (fix for rehearsal in rehearsals for fix in rehearsal.left_out):
            for workload in fix.broken:
                broken_by.setdefault(workload.name, []).extend(fix.rules)
        faults = dict.fromkeys(broken_by, "")
        faults |= {one.name: str(one.fault or "") for one in self.moment.run.workloads}
        found = [
            self._workload(name, fault, broken_by.get(name, ())) for name, fault in faults.items()
        ]
        return sorted(found, key=lambda one: (not one.broken_by, not one.uncovered_since))

    def _workload(self, name: str, fault: str, broken_by: Sequence[str]) -> TwinWorkload:
        is_fixed = all(self.moment.state.rules[r].result is Result.PASS for r in broken_by)
        return TwinWorkload(name, fault, list(dict.fromkeys(broken_by)), is_fixed)

    @property
    def _seconds_since_last_event(self) -> float:
        return max((self.now - self.moment.run.latest).total_seconds(), 0)
