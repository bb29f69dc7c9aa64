"""Carry a run over to the twin: rehearse the ready fixes, scan there, and let agents go on."""

import contextlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from gemma_forge.engine.rehearsal import rehearsal
from gemma_forge.engine.rehearsal.rehearsal import Baseline
from gemma_forge.engine.rehearsal.results import Findings
from gemma_forge.engine.rehearsal.twin import Twin
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.results import Result, Results
from gemma_forge.record import events
from gemma_forge.record.enums import Activity
from gemma_forge.record.outcome import known_cause
from gemma_forge.record.store import EventListener, Record, RunSoFar
from gemma_forge.remediation.change.approval import Approvals
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning import obstacles, offers
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.rehearsing.rehearser import Rehearser
from gemma_forge.remediation.target import Target, counted_results, full_scan
from gemma_forge.remote.probes import prober_for_twin
from gemma_forge.remote.twins import TwinHost


@dataclass(frozen=True)
class TwinRun:
    """A run as it stands on the twin. Use `begin` to get one.

    It has a record of its own, which starts as a copy of the host's and is never stored. So the
    host's record goes on describing the host.
    """

    twin: Twin
    host: TwinHost
    target: Target
    record: Record
    worklist: Worklist  # without the ready fixes that have run already
    findings: Findings  # of the ready fixes
    untouched_state: int  # the twin's saved state before any fix
    unshown: Mapping[str, str]  # by rule, why the twin cannot show how it stands
    brought: Sequence[str]  # the rules that fail only once other fixes have run

    @property
    def has_work_left(self) -> bool:
        """Tell whether an open rule is left that the agents may work on."""
        rules = (self.worklist[rule_id].state for rule_id in self.worklist.open_rules())
        return any(not rule.selection.blocked_for_worker for rule in rules)

    def passed_fixes(self, rule_id: str) -> list[Fix]:
        """List the rule's ready fixes that ran on the twin and broke no workload, in order."""
        return [fix for fix in self.findings.passed if rule_id in fix.rule_ids]

    def closing_fix(self, rule_id: str) -> Fix | None:
        """Return the rule's own fix that has closed it on the twin, if one has."""
        rule = self.record.state.rules[rule_id]
        if not (rule.result is Result.PASS or rule.selection.pending_reboot):
            return None
        if (kept := rule.kept_by) and kept.run_id == self.record.run_id:
            return kept.fix_for(rule_id)
        return next(reversed(self.passed_fixes(rule_id)), None)

    async def operations(self) -> Operations:
        """Boot the twin with the ready fixes in place, and return the operations on it.

        They are those of any run. Each new script must pass the workloads before it is applied.
        """
        await self.host.start(self.findings.state)
        rehearser = Rehearser(self.worklist, self.target, self.record, self._lent_twin)
        approvals = Approvals(None, self.record)
        return Operations(self.worklist, self.target, self.record, approvals, rehearser=rehearser)

    @contextlib.asynccontextmanager
    async def _lent_twin(self) -> AsyncIterator[tuple[Twin, Baseline]]:
        """Lend the twin to the rehearsal of one script, and then boot it again as it was."""
        try:
            yield self.twin, Baseline(self.host.state, self.findings.workloads)
        except HelperError:  # the Worker is told, and goes on
            await self.host.start(self.host.state)
            raise
        await self.host.start(self.host.state)

    def defer_the_rest(self) -> None:
        """Give up each rule that is still open, with its reason. No agent is there to try it."""
        while offer := next(iter(offers.on_offer(self.worklist)), None):
            for rule_id in offer.rule_ids:
                reason = self._why_open(self.worklist[rule_id])
                self.record.pretend(events.Deferred(rules=[rule_id], reason=reason))
            self.record.pretend(obstacles.lacking(self.worklist, offer.rule_ids))

    def _why_open(self, task: Task) -> str:
        if cause := known_cause(task.state):
            return cause
        if passed := self.passed_fixes(task.rule.id):
            return f"the {passed[-1].source.label} ran on the twin, and the rule still fails there"
        return "its fix did not run on the twin" if task.ready_fix else "has no vendor fix"


async def begin(
    twin: Twin,
    worklist: Worklist,
    target: Target,
    record: Record,
    watch: EventListener,
    *,
    keeps_ready_fixes: bool,
) -> TwinRun:
    """Rehearse the ready fixes, and find out how every rule then stands on the twin.

    `worklist`, `target` and `record` are those of the surveyed host. Without `keeps_ready_fixes`
    the twin is untouched again afterwards.
    """
    record.note("Booting a twin of the host, and trying its workloads.", begins=Activity.REHEARSAL)
    baseline = await rehearsal.take_baseline(twin)
    rehearser = Rehearser(
        worklist, target, record, lambda: contextlib.nullcontext((twin, baseline))
    )
    findings = await rehearser.rehearse_ready_fixes()
    if not keeps_ready_fixes:
        findings = replace(findings, passed=(), closed=(), state=baseline.state)

    host = TwinHost(target.host, twin)
    on_twin = Target(host, target.scanner.for_twin(host), prober_for_twin(host))
    twins_record = record.scratch_copy(_without_counts(watch))
    brought = _brought_by_other_fixes(worklist, findings)
    pretend_failing(twins_record, brought)
    await host.start(findings.state)
    await full_scan(host, on_twin.scanner, twins_record)

    unshown = rehearser.skipped(list(worklist.tasks))
    on_host, at_end = record.state.results(), twins_record.state.results()
    changed = [r for r in worklist.tasks if on_host.get(r) is not at_end.get(r) or r in brought]
    if in_doubt := [rule_id for rule_id in changed if rule_id not in unshown]:
        await host.start(baseline.state)
        untouched = await counted_results(on_twin, [worklist[r].rule for r in in_doubt])
        unshown |= _differences(on_host, untouched)
    unshown = _closed_by_accident(worklist, findings, at_end) | unshown
    twins_record.pretend(events.Deferred(rules=list(unshown), reason="a twin cannot show it"))

    unused = {
        rule_id: [fix for fix in task.fixes if fix not in findings.passed]
        for rule_id, task in worklist.tasks.items()
    }
    return TwinRun(
        twin,
        host,
        on_twin,
        twins_record,
        worklist_with(unused, worklist, twins_record),
        findings,
        baseline.state,
        unshown,
        brought=[rule_id for rule_id in brought if rule_id not in unshown],
    )


def worklist_with(fixes: Mapping[str, Sequence[Fix]], like: Worklist, record: Record) -> Worklist:
    """Return a worklist of the same rules, with these ready fixes and this record's state."""
    rules = {rule_id: task.rule for rule_id, task in like.tasks.items()}
    return Worklist(rules, fixes, record.state, record.run, like.kept_settings)


def pretend_failing(record: Record, rule_ids: Collection[str]) -> None:
    """Have these rules count as findings of the run."""
    if rule_ids:
        failing = dict.fromkeys(rule_ids, Result.FAIL)
        record.pretend(events.Scanned(results={**record.state.results(), **failing}))


def _without_counts(watch: EventListener) -> EventListener:
    """Pass the twin's events on without its counts of findings, which read as the host's."""

    def listen(event: events.Event, so_far: RunSoFar | None) -> None:
        watch(replace(event, text="") if isinstance(event, events.Scanned) else event, so_far)

    return listen


def _brought_by_other_fixes(worklist: Worklist, findings: Findings) -> list[str]:
    """List the rules that do not fail on the host, and whose own fix had to run on the twin."""
    by_rule = [(rule_id, fix) for fix in findings.passed for rule_id in fix.rule_ids]
    of_open_rules = {fix.script for rule_id, fix in by_rule if worklist[rule_id].is_open}
    return list(dict.fromkeys(r for r, fix in by_rule if fix.script not in of_open_rules))


def _closed_by_accident(worklist: Worklist, findings: Findings, on_twin: Results) -> dict[str, str]:
    """Find the rules that only a person can close, and that pass on the twin with no fix of theirs.

    A fix that copies the mount table into fstab, for one, makes the twin's layers look like
    partitions.
    """
    has_fix = {rule_id for fix in findings.passed for rule_id in fix.rule_ids}
    return {
        rule_id: "it passes on the twin, but only a person can close it on the host"
        for rule_id, task in worklist.tasks.items()
        if task.result is Result.FAIL and task.state.selection.needs_person
        if on_twin.get(rule_id) is Result.PASS and rule_id not in has_fix
    }


def _differences(on_host: Results, untouched: Results) -> dict[str, str]:
    """Find the rules that stand otherwise on the twin before any fix, and say so for each."""
    return {
        rule_id: f"before any fix, its result is {result} on the twin and {own} on the host"
        for rule_id, result in untouched.items()
        if (own := on_host.get(rule_id, result)) is not result
    }
