"""Rebuild a run as it was at any of its steps."""

import bisect
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.review_notes import assessed
from gemma_forge.record import events
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Kind
from gemma_forge.record.events import Recorded
from gemma_forge.record.following import FollowedRun
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.replay.replayer import Replayer
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.reports import conversation_page
from gemma_forge.reports.conversation import Conversation
from gemma_forge.reports.conversation_page import ShownIteration

_STEPS_WITHOUT_TEXT = (Kind.OPTIONS, Kind.MODEL_REQUEST, Kind.MODEL_REPLY)
_PARTS_OF_A_STEP = (Kind.TOOL_CALL, Kind.TOOL_RESULT)


@dataclass(frozen=True)
class Moment:
    """A run and its host after one step."""

    state_dir: Path
    step: int
    latest: Recorded  # the event that makes the step
    rows: Sequence[Recorded]  # the run's events so far
    state: HostState
    changes: Mapping[int, Change]  # as they are today, with evidence that may have come later

    @property
    def run(self) -> RunState:
        return self.state.runs[self.latest.run_id]

    @functools.cached_property
    def assessment(self) -> Assessment | None:
        return assessed(self.state, self.state_dir)


class Playback:
    """A run as a row of steps, which grows while the run goes on.

    A step is an event that a person would notice. It includes the bookkeeping that follows it.
    """

    def __init__(self, run: StoredRun) -> None:
        self._followed = FollowedRun(run)
        self._conversation = Conversation()
        self._steps: list[int] = []  # indexes of the run's rows
        self._last_shown: Moment | None = None
        self.iterations: list[ShownIteration] = []

    @property
    def run(self) -> StoredRun:
        return self._followed.run

    @property
    def version(self) -> str:
        return self._followed.version

    @property
    def last_step(self) -> int:
        """Return the number of the last step. The first is 0, so it is -1 before any event."""
        return len(self._steps) - 1

    def refresh(self, run: StoredRun) -> None:
        """Take in what the run has added. `run` is its row as it is now."""
        followed, version, known = self._followed, self.version, len(self._followed.rows)
        followed.refresh(run)
        if self.version == version:
            return
        new = followed.rows[known:]
        self._steps += [index for index, row in enumerate(new, known) if _is_step(row.event)]
        self._conversation.feed(new)
        self._last_shown = None
        if self._steps:
            iterations = self._conversation.iterations
            self.iterations = conversation_page.shown(iterations, self.moment().run)

    def last_step_of(self, iteration: int) -> int:
        """Return the last step before the next iteration begins."""
        following = self._conversation.iterations[iteration + 1 :]
        if not following:
            return self.last_step
        rows, first_event = self._followed.rows, following[0].first_event
        return bisect.bisect_left(self._steps, first_event, key=lambda index: rows[index].id) - 1

    def iteration_of(self, event_id: int) -> ShownIteration | None:
        begun = (one for one in self.iterations[::-1] if one.iteration.first_event <= event_id)
        return next(begun, None)

    def moment(self, step: int | None = None) -> Moment:
        """Return the run after that step, or after its last one."""
        step = self.last_step if step is None else min(step, self.last_step)
        if not self._last_shown or self._last_shown.step != step:
            self._last_shown = self._replayed_to(step)
        return self._last_shown

    def _replayed_to(self, step: int) -> Moment:
        followed = self._followed
        end = self._steps[step + 1] if step < self.last_step else len(followed.rows)
        rows = followed.rows[:end]
        latest, state = rows[self._steps[step]], Replayer(followed.history(end)).state
        return Moment(self.run.state_dir, step, latest, rows, state, followed.changes)


def _is_step(event: events.Event) -> bool:
    is_told = bool(event.text) and event.kind not in _PARTS_OF_A_STEP
    return is_told or event.kind in _STEPS_WITHOUT_TEXT
