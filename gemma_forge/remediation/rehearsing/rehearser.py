"""Try a run's fixes on a twin of the host, before any of them reaches the host."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rehearsal import rehearsal
from gemma_forge.engine.rehearsal.limits import why_not_rehearsed
from gemma_forge.engine.rehearsal.rehearsal import Baseline
from gemma_forge.engine.rehearsal.results import NO_EFFECT, Candidate, Effect, Findings, LeftOut
from gemma_forge.engine.rehearsal.twin import NoTwinError, Twin
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.twin import TwinSettings
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage, events
from gemma_forge.record.enums import Activity
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.rehearsing import vetting, wording
from gemma_forge.remediation.target import Target
from gemma_forge.remote import twins
from gemma_forge.remote.host import Host
from gemma_forge.remote.twins import TwinHost
from gemma_forge.scap.content.names import matches
from gemma_forge.scap.scanning import check_costs
from gemma_forge.scap.scanning.results import ScanError

_WITHOUT_A_TWIN = "Or give --no-rehearsal, to work on the host directly."
_WANTED_ANYWAY = "the site file lists it under `fix_anyway`"

# Lends a running twin for one rehearsal, with the state from which that is to start.
LendTwin = Callable[[], contextlib.AbstractAsyncContextManager[tuple[Twin, Baseline]]]


def new_twins(host: Host, settings: TwinSettings) -> LendTwin:
    """Return a lender that makes a new twin of the host for each rehearsal."""

    @contextlib.asynccontextmanager
    async def lend() -> AsyncIterator[tuple[Twin, Baseline]]:
        try:
            async with twins.of(host, settings) as twin:
                yield twin, await rehearsal.take_baseline(twin)
        except NoTwinError as error:
            raise ForgeError(error.cause, f"{error.cure} {_WITHOUT_A_TWIN}") from error

    return lend


@dataclass(frozen=True)
class Rehearser:
    """Rehearses all ready fixes at a run's start, and any other fix when its turn comes."""

    worklist: Worklist
    target: Target
    record: Record
    lend_twin: LendTwin
    overreach: dict[Fix, str] = field(default_factory=dict)  # of the scripts left out for that

    async def rehearse_ready_fixes(self) -> Findings:
        """Rehearse the fixes of the open rules, and of those that they make fail in turn."""
        tasks = [task for task in self.worklist.selected() if _may_be_fixed(task)]
        # A rule with no ready fix is marked too, since the Worker may write one.
        skipped = self.skipped([task.rule.id for task in self.worklist.selected()])
        self.record.note("Rehearsing on a twin of the host.")
        candidates = [self._candidate(task) for task in tasks if task.rule.id not in skipped]
        findings = await self._rehearse(candidates, skipped)
        self.record.note(coverage.tally_of_run(self.record.run))
        for workload in coverage.uncovered(findings.workloads):
            self.record.note(f"Uncovered: {workload}")
        if not self.target.prober.guards_app and (said := wording.unguarded(findings.workloads)):
            self.record.warn(said)
        return findings

    async def cleared(self, fixes: Sequence[Fix]) -> tuple[Fix, ...]:
        """Return those of the fixes that may reach the host. New ones are rehearsed first."""
        new = [fix for fix in fixes if not self._is_settled(fix)]
        own = ((self.worklist[rule_id].rule, fix) for fix in new for rule_id in fix.rule_ids)
        if candidates := [Candidate(rule.id, [fix], spec=rule.spec) for rule, fix in own]:
            self.record.note(f"Rehearsing {text.count(len(new), 'more fix')} on a twin.")
            await self._rehearse(candidates, self.skipped([one.rule_id for one in candidates]))
        cleared = tuple(fix for fix in fixes if not self.why_left_out(fix))
        self._note_what_is_not_rehearsed(cleared)
        return cleared

    async def look(self, command: str) -> str:
        """Run a command of the Worker's on a twin, and return what it printed."""
        with self.record.timed(Activity.REHEARSAL):
            async with self.lend_twin() as (twin, baseline):
                return await vetting.look(TwinHost(self.target.host, twin), baseline.state, command)

    def _note_what_is_not_rehearsed(self, fixes: Sequence[Fix]) -> None:
        rules = (self.worklist[rule_id].state for fix in fixes for rule_id in fix.rule_ids)
        groups = coverage.by_reason((rule.id, rule.selection.not_rehearsed) for rule in rules)
        for why, rule_ids in groups.items():
            self.record.note(f"Not rehearsed, because {why}: {some(rule_ids, 6)}.")

    def why_left_out(self, fix: Fix) -> str | None:
        reasons = (self.worklist[r].state.selection.left_out.get(fix.digest) for r in fix.rule_ids)
        return next(filter(None, reasons), None)

    def _is_settled(self, fix: Fix) -> bool:
        """Tell whether the fix has been rehearsed in this run, or is not to be.

        A model's script is always rehearsed: it may do harm that has nothing to do with its rule.
        """
        own = [self.worklist[rule_id].state.selection for rule_id in fix.rule_ids]
        if all(fix.digest in selection.rehearsed for selection in own):
            return True
        is_exempt = not fix.source.is_by_model and all(map(self._why_not, fix.rule_ids))
        return is_exempt or bool(self.why_left_out(fix))

    def skipped(self, rule_ids: Sequence[str]) -> dict[str, str]:
        """Say why, for each of these rules whose fixes do not count as rehearsed."""
        return {rule_id: why for rule_id in rule_ids if (why := self._why_not(rule_id))}

    def _why_not(self, rule_id: str) -> str | None:
        if rule_id in self.record.state.site.fix_anyway:
            return _WANTED_ANYWAY
        return why_not_rehearsed(rule_id)

    def _candidate(self, task: Task) -> Candidate:
        globs = self.worklist.builds_on(task.rule.id)
        needs = [other for other in self.worklist.tasks if globs and matches(other, globs)]
        return Candidate(task.rule.id, task.ready_fixes, task.is_open, needs, task.rule.spec)

    async def _rehearse(self, candidates: Sequence[Candidate], skipped: dict[str, str]) -> Findings:
        record = self.record
        with record.timed(Activity.REHEARSAL):
            async with self.lend_twin() as (twin, baseline):

                async def scan(rule_ids: Sequence[str]) -> Results:
                    rules = [self.worklist[rule_id].rule for rule_id in rule_ids]
                    try:
                        return await self.target.scanner.scan(rules, on=twin.link)
                    except (ScanError, HelperError) as error:
                        raise ScanFailedError(error.cause) from error

                refused = await self._vet(candidates, twin, baseline)
                rest = [
                    replace(one, fixes=[fix for fix in one.fixes if fix not in self.overreach])
                    for one in candidates
                ]
                findings = await rehearsal.Rehearsal(twin, baseline, rest, scan, record.note).run()
        findings = replace(findings, left_out=(*refused, *findings.left_out))
        self._record(findings, skipped)
        return findings

    async def _vet(
        self, candidates: Sequence[Candidate], twin: Twin, baseline: Baseline
    ) -> list[LeftOut]:
        """Run each script of a model by itself, and return those that go beyond their rules."""
        refused, on_twin = [], TwinHost(self.target.host, twin)
        fixes = (fix for one in candidates for fix in one.fixes if fix.source.is_by_model)
        for fix in dict.fromkeys(fixes):
            spec = RuleSpec.of_all(self.worklist[r].state.facts.demand for r in fix.rule_ids)
            if said := await vetting.overreach(on_twin, baseline.state, fix, spec):
                self.overreach[fix] = said
                refused.append(LeftOut(fix, (), Effect(), said))
        return refused

    def _record(self, findings: Findings, skipped: dict[str, str]) -> None:
        passed: dict[str, list[str]] = {}
        for fix in findings.passed:
            for rule_id in fix.rule_ids:
                passed.setdefault(rule_id, []).append(fix.digest)
        left_out = [
            events.LeftOutFix(one.fix.rule_ids, one.fix.digest, wording.why_left_out(one))
            for one in findings.left_out
        ]
        no_effect = dict.fromkeys(findings.without_effect, NO_EFFECT)
        self.record.add(
            events.Rehearsed(
                text=wording.summary(findings),
                workloads=findings.workloads,
                passed=passed,
                left_out=left_out,
                not_rehearsed=skipped | no_effect,
            )
        )
        for one in left_out:
            self.record.note(f"{', '.join(one.rules)}: {one.reason}.")


def _may_be_fixed(task: Task) -> bool:
    """Tell whether the run would apply a fix for the rule, now or if another fix made it fail."""
    if task.is_open:
        return bool(task.ready_fix)
    state = task.state
    is_ruled_out = state.waiver or task.refusal or state.selection.deferred is not None
    may_fail = task.result in (Result.PASS, Result.NOT_APPLICABLE)
    is_quick = not (check_costs.is_slow(task.rule.id) or check_costs.asks_systemd(task.rule.id))
    if task.result is Result.PASS and not is_quick:  # should it fail, its fix is rehearsed then
        return False
    return may_fail and not is_ruled_out and bool(task.ready_fix)
