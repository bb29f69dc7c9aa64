"""Keep up with a run that may still be going on, and read each of its rows only once."""

from collections.abc import Sequence

from gemma_forge.record import events, reading
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import Recorded
from gemma_forge.record.reading import StoredRun


class FollowedRun:
    """A run's events and changes as of the last `refresh`, and those of its host's other runs.

    The other runs are read when this one begins or is resumed, since none overlaps with it.
    """

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.rows: list[Recorded] = []  # the run's own events, with its tool calls
        self.changes: dict[int, Change] = {}  # the latest version of each, by number
        self._last_change_row = 0
        self._of_other_runs: list[Recorded] = []

    @property
    def version(self) -> str:
        """Return a text that differs whenever `refresh` has found something new."""
        return f"{len(self.rows)}-{self._last_change_row}-{self.run.status}"

    def refresh(self, run: StoredRun) -> None:
        """Read what the run has added. `run` is its row as it is now.

        Events are read before changes. A change is saved before the event that tells its verdict,
        so no such event is seen without its change.
        """
        new = run.events(after=self.rows[-1].id if self.rows else 0)
        saved = run.changes(after=self._last_change_row)
        if any(isinstance(row.event, events.OptionsGiven | events.HostIdentified) for row in new):
            own = reading.runs_on_host_of(run)
            self._of_other_runs = reading.events_of([one for one in own if one.id != run.id])
        self.run = run
        self.rows += new
        self.changes |= {change.number: change for change in saved.values()}
        self._last_change_row = max(saved, default=self._last_change_row)

    def history(self, rows: int) -> list[Recorded]:
        """Return the host's events as a `Replayer` takes them, up to so many rows of this run."""
        changes = list(self.changes.values())
        if rows < len(self.rows):
            changes = _as_they_were(changes, self.rows[:rows])
        own = reading.whole_run(self.run, self.rows, changes)
        last_id = self.rows[rows - 1].id
        so_far = (one for one in (*self._of_other_runs, *own) if one.id <= last_id)
        return sorted(so_far, key=lambda one: one.id)


def _as_they_were(changes: Sequence[Change], rows: Sequence[Recorded]) -> list[Change]:
    """Mark as kept the changes that still were at the last of `rows`.

    The record has only the latest version of a change, which may have been rolled back since.
    A failed reboot tells of that with a revert, and a resumed run with an interlock's note.
    """
    kept: dict[int, events.ChangeKept] = {}
    for row in rows:
        match row.event:
            case events.ChangeKept(change=number):
                kept[number] = row.event
            case events.ChangeReverted(changes=numbers):
                for number in numbers:
                    kept.pop(number, None)
            case events.Note(actor=Actor.INTERLOCK, change=int(number)):
                kept.pop(number, None)

    def as_it_was(change: Change) -> Change:
        keeping = kept.get(change.number)
        if not keeping or change.state is State.KEPT:
            return change
        return change.judged(State.KEPT, keeping.actor, keeping.reason)

    return list(map(as_it_was, changes))
