"""Keep up with a run that may still be going on, and read each of its rows only once."""

from gemma_forge.record import events, reading
from gemma_forge.record.change import Change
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

    def history(self) -> list[Recorded]:
        """Return the host's events in order, as a `Replayer` takes them."""
        own = reading.whole_run(self.run, self.rows, list(self.changes.values()))
        return sorted([*self._of_other_runs, *own], key=lambda one: one.id)
