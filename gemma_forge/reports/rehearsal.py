"""Gather what the report says of the twin: what was tried there, and what was not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.workloads import Workload, WorkloadKind
from gemma_forge.record import coverage
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState


@dataclass(frozen=True)
class RehearsalFacts:
    """The host's latest rehearsal, and the kept fixes of any run that none has tried."""

    sentence: str  # how many workloads were tried, or why none was
    run_id: str = ""  # the run that the sentence is about
    tried: Sequence[Workload] = ()
    uncovered: Sequence[Workload] = ()
    not_rehearsed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # rules, by reason

    @property
    def tried_by_kind(self) -> list[tuple[WorkloadKind, int]]:
        counts = Counter(one.kind for one in self.tried)
        return [(kind, counts[kind]) for kind in WorkloadKind if counts[kind]]


def of_host(state: HostState) -> RehearsalFacts:
    """Describe the latest run that has rehearsed, or that has kept a fix without a rehearsal.

    A later run that kept a fix without one counts, since the earlier twin never had that fix.
    """
    runs = [run for run in state.runs.values() if run.options.mode.remediates]
    telling = [run for run in runs if run.workloads or _has_a_fix_in_place(run, state)] or runs
    if not telling:
        return RehearsalFacts(coverage.NONE_TRIED)
    run = telling[-1]
    return RehearsalFacts(
        coverage.tally_of_run(run),
        run.id,
        tried=[one for one in run.workloads if not one.fault],
        uncovered=coverage.uncovered(run.workloads),
        not_rehearsed=coverage.by_reason((r.id, r.not_rehearsed) for r in state.rules.values()),
    )


def _has_a_fix_in_place(run: RunState, state: HostState) -> bool:
    return any(map(state.fixes_in_place, run.changes.values()))
