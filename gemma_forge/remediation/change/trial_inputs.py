"""Connect a run to the engine's trial: build its inputs, and give it a scanner and a listener."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from gemma_forge.engine.inputs import (
    KnownRule,
    RuleInfo,
    ScanFailedError,
    TrialFix,
    TrialInputs,
    TrialWork,
)
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.messages.offenders import Offenders
from gemma_forge.protocol.results import Results
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Activity
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.scap.content.origin import RuleOrigin
from gemma_forge.scap.content.rules import paths_in
from gemma_forge.scap.scanning import check_costs
from gemma_forge.scap.scanning.results import ScanError
from gemma_forge.scap.scanning.scanner import Scanner

_ACTIVITIES = {
    TrialWork.CHECKPOINT: Activity.CHECKPOINTS,
    TrialWork.FIX: Activity.FIXES,
    TrialWork.MEASUREMENT: Activity.CHECKS,
    TrialWork.PROBE: Activity.PROBES,
    TrialWork.RESTORE: Activity.RESTORES,
}


def for_change(
    change: Change, worklist: Worklist, record: Record, fix_seconds: float | None
) -> TrialInputs:
    """Return the change's fixes, and all rules as they stand before it."""
    state = record.state
    fixes = [
        TrialFix(
            fix,
            state.spec_of(change, _rules_served_by(fix, change, worklist)),
            accepted=state.rules[fix.rule_ids[0]].accepted_for(fix),
            is_wanted_anyway=set(fix.rule_ids) <= set(state.site.fix_anyway),
            is_sandboxed=fix.source.is_by_model and bool(record.run.options.rehearsal),
        )
        for fix in change.fixes
    ]
    return TrialInputs(
        fixes,
        {rule_id: _known_rule(task) for rule_id, task in worklist.tasks.items()},
        state.unloaded(),
        fix_seconds,
        holds_harmful_fix=not worklist.batches.suspects.isdisjoint(change.rule_ids),
    )


def _rules_served_by(fix: Fix, change: Change, worklist: Worklist) -> Sequence[str]:
    """List the change's rules that have this script. It may do what any of them asks for."""
    if not fix.is_ready:
        return fix.rule_ids
    sharing = (
        rule_id
        for rule_id in change.rule_ids
        if any(other.script == fix.script for other in worklist[rule_id].fixes)
    )
    return [*fix.rule_ids, *sharing]


def _known_rule(task: Task) -> KnownRule:
    rule, state = task.rule, task.state
    info = RuleInfo(
        rule.id,
        rule.spec,
        rule.stig_ids,
        rule.group,
        described_paths=tuple(paths_in(rule.description)),
        files=tuple(rule.files),
        is_of_benchmark=rule.origin is RuleOrigin.BENCHMARK,
        fix_needs_reboot=rule.fix_needs_reboot,
        is_slow_to_check=check_costs.is_slow(rule.id),
        asks_systemd=check_costs.asks_systemd(rule.id),
    )
    breakers = state.selection.broken_by
    return KnownRule(
        info,
        state.result,
        state.enforcement,
        is_held=state.is_held,
        exceptions=state.exceptions,
        offenders=state.offenders or (),
        kept_script=state.kept_script,
        kept_files=state.touched,
        undone_by=tuple(breakers[-1].applied) if breakers else (),
    )


class WorklistScanner:
    """The run's scanner as a trial's `RuleScanner`, which names rules by their ids."""

    def __init__(self, scanner: Scanner, worklist: Worklist) -> None:
        self._scanner = scanner
        self._worklist = worklist

    @property
    def content_files(self) -> list[str]:
        return [self._scanner.datastream]  # DISA's benchmark is sent along with each scan

    async def scan(self, rule_ids: Sequence[str]) -> Results:
        try:
            return await self._scanner.scan([self._worklist[r].rule for r in rule_ids])
        except ScanError as error:
            raise ScanFailedError(error.cause) from error

    async def offenders(self, rule_ids: Sequence[str]) -> Offenders:
        return await self._scanner.offenders(rule_ids)

    async def fails_on_live_state_only(self, rule_id: str) -> bool:
        return await self._scanner.fails_on_live_state_only(self._worklist[rule_id].rule)


class RecordingListener:
    """A trial's listener that puts its notes and its timings into the record."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def note(self, text: str) -> None:
        self._record.note(text)

    def timed(self, work: TrialWork) -> AbstractContextManager[object]:
        return self._record.timed(_ACTIVITIES[work])
