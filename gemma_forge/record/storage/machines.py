"""Tell a machine from its clones, which have the same host id."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class RunOnHost:
    """What a run has seen of its host. `events.HostIdentified` explains the fields."""

    run_id: str
    target: str
    host_id: str = ""  # empty if the run did not identify its host
    host_name: str = ""
    runs_on_host: Sequence[str] = ()
    cards: Sequence[str] = ()
    boot: str = ""
    booted: datetime | None = None
    seen: datetime | None = None


@dataclass
class _Machine:
    """The runs that were found to be on one machine, and what they saw of it."""

    runs: list[RunOnHost] = field(default_factory=list)
    targets: set[str] = field(default_factory=set)
    boots: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)

    def add(self, run: RunOnHost) -> None:
        self.runs.append(run)
        self.targets.add(run.target)
        self.names.add(run.host_name)
        if run.boot:
            self.boots.add(run.boot)

    def likeness(self, run: RunOnHost) -> int:
        """Count how many of the run's target, boot id and host name this machine has had.

        Clones often keep the name, so it does not count alone if this machine was in another boot
        at the time.
        """
        marks = (run.target in self.targets) + (run.boot in self.boots)
        if run.host_name in self.names and (marks or not self._was_up_beside(run)):
            marks += 1
        return marks

    def _was_up_beside(self, run: RunOnHost) -> bool:
        """Tell whether this machine was in another boot while that run saw its host."""
        if not (run.boot and run.seen):
            return False
        return any(r.booted and r.seen and r.booted < run.seen < r.seen for r in self.runs)


def told_apart(runs: Sequence[RunOnHost]) -> list[list[RunOnHost]]:
    """Group runs that saw one host id by machine. `runs` are oldest first.

    Runs are on one machine if they share a network card. A run that recorded no card joins the
    machine that has most of its target, its boot id and its name.
    """
    machines: list[_Machine] = []
    by_card: dict[str, _Machine] = {}
    for run in (run for run in runs if run.cards):
        machine = next((by_card[card] for card in run.cards if card in by_card), None)
        if machine is None:
            machines.append(machine := _Machine())
        machine.add(run)
        by_card.update(dict.fromkeys(run.cards, machine))
    for run in (run for run in reversed(runs) if not run.cards):
        machine = max(machines, key=lambda one: one.likeness(run), default=None)
        if machine is None or not machine.likeness(run):
            machines.append(machine := _Machine())
        machine.add(run)
    return [machine.runs for machine in machines]
