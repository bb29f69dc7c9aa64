"""Sum up the host's health for the report. What the record does not show is never called good."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from gemma_forge import text
from gemma_forge.protocol.health import UNITS, Probe
from gemma_forge.protocol.wording import some
from gemma_forge.record.enums import RunStatus
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.reports import rehearsal

RESUME = "gemma-forge remediate --resume"


class Level(StrEnum):
    GOOD = "good"
    DOUBTFUL = "doubtful"
    BAD = "bad"


@dataclass(frozen=True)
class HostHealth:
    """The notice at the top of the report."""

    level: Level
    headline: str
    detail: str
    command: str = ""  # what to run next
    probes: Sequence[Probe] = ()


def of_host(state: HostState) -> HostHealth:
    """Judge the host by its last probes, and by how the last run that worked on it ended."""
    runs = list(state.runs.values())
    worked = (run for run in reversed(runs) if not (run.was_refused or run.options.mode.only_scans))
    run = next(worked, runs[-1])
    last, probes = state.last_probes, _probes(state)
    if state.harm:
        detail = runs[-1].error or run.error or state.harm
        return HostHealth(Level.BAD, "The host needs a person", detail, probes=probes)
    if run.status in (RunStatus.RUNNING, RunStatus.CRASHED):
        return _of_unfinished(run, probes)
    if run.error or not last:
        return HostHealth(Level.DOUBTFUL, "Health is not known", run.error or "No probe has run.")
    when = f"{last.time:%d %B at %H:%M} UTC"
    tried = rehearsal.of_host(state).sentence
    command = RESUME if run.status is RunStatus.STOPPED and not run.is_undo else ""
    stopped = " The run stopped with work left. To go on:" if command else ""
    if down := state.units_down:
        headline = f"{text.count(len(down), 'unit')} {'are' if down[1:] else 'is'} down"
        detail = f"{some(down, 6)}. Every other probe passed on {when}. {tried}{stopped}"
        return HostHealth(Level.DOUBTFUL, headline, detail, command, probes)
    detail = f"Every probe passed on {when}. {tried}{stopped}"
    return HostHealth(Level.GOOD, "The host is healthy", detail, command, probes)


def _of_unfinished(run: RunState, probes: Sequence[Probe]) -> HostHealth:
    """Describe the host after a run that is still going on or has crashed."""
    change = run.open_change
    if run.status is RunStatus.RUNNING:
        headline = f"Change {change.number} has no verdict" if change else "A run is going on"
        return HostHealth(Level.DOUBTFUL, headline, "These figures will still change.", "", probes)
    if run.is_undo:
        detail = "The host restores what the undo had not finished. Run it again:"
        return HostHealth(Level.DOUBTFUL, "An undo has crashed", detail, "gemma-forge undo")
    detail = (
        f"Change {change.number} was open, and the host restores it unasked. " if change else ""
    )
    detail += "To check the host and go on:"
    return HostHealth(Level.DOUBTFUL, "The run has crashed", detail, RESUME)


def _probes(state: HostState) -> list[Probe]:
    """Return the last probes, with every unit that is down shown as a fault.

    A run's probe ignores the units that no change of ours brought down, but the report shows them.
    """
    probes = list(state.last_probes.health.probes) if state.last_probes else []
    if state.units_down and not any(probe.name == UNITS and probe.fault for probe in probes):
        down = Probe(UNITS, f"{len(state.units_down)} down")
        return [*(probe for probe in probes if probe.name != UNITS), down]
    return probes
