"""Try a run's fixes on a twin of the host, before any of them reaches the host."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace

from gemma_forge import text
from gemma_forge.engine.exceptions import with_exceptions_passing
from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rehearsal.limits import why_not_rehearsed
from gemma_forge.engine.rehearsal.rehearsal import Baseline
from gemma_forge.engine.rehearsal.results import NO_EFFECT, Candidate, Findings
from gemma_forge.engine.rehearsal.twin import NoTwinError, Twin
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.twin import TwinSettings
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage, events
from gemma_forge.record.enums import Activity
from gemma_forge.record.proposal import Proposal
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning import in_use
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.rehearsing import vetting, wording
from gemma_forge.remediation.rehearsing.proposing import Proposing, refusal_if_stale
from gemma_forge.remediation.rehearsing.vetting import LentTwin
from gemma_forge.remediation.target import Target
from gemma_forge.remote import twins
from gemma_forge.remote.host import Host
from gemma_forge.remote.twins import TwinHost
from gemma_forge.scap.content.names import matches
from gemma_forge.scap.scanning import check_costs
from gemma_forge.scap.scanning.results import ScanError

_WITHOUT_A_TWIN = "Or give --no-rehearsal, to work on the host directly."
_WANTED_ANYWAY = "the site file lists it under `fix_anyway`"
_NOTHING_REHEARSED = Findings(workloads=())

# Lends a twin for one rehearsal, with the baseline from which that is to start if it has one.
LendTwin = Callable[[], contextlib.AbstractAsyncContextManager[tuple[Twin, Baseline | None]]]


def new_twins(host: Host, settings: TwinSettings) -> LendTwin:
    """Return a lender that makes a new twin of the host for each rehearsal."""

    @contextlib.asynccontextmanager
    async def lend() -> AsyncIterator[tuple[Twin, None]]:
        try:
            async with twins.of(host, settings) as twin:
                yield twin, None
        except NoTwinError as error:
            raise ForgeError(error.cause, f"{error.cure} {_WITHOUT_A_TWIN}") from error

    return lend


@dataclass(frozen=True)
class TwinResult:
    """What one visit to the twin has shown."""

    findings: Findings = _NOTHING_REHEARSED
    refused: Sequence[events.LeftOutFix] = ()  # scripts of a model that failed by themselves
    uses_shown: Sequence[str] = ()  # see `events.Rehearsed`
    proposal: Proposal | None = None


@dataclass(frozen=True)
class Rehearser:
    """Rehearses all ready fixes at a run's start, and any other fix when its turn comes."""

    worklist: Worklist
    target: Target
    record: Record
    lend_twin: LendTwin

    async def rehearse_ready_fixes(self) -> Findings:
        """Rehearse the fixes of the open rules, and of those that they make fail in turn."""
        tasks = [task for task in self.worklist.selected() if _may_be_fixed(task)]
        # A rule with no ready fix is marked too, since the Worker may write one.
        skipped = self.skipped([task.rule.id for task in self.worklist.selected()])
        self.record.note("Rehearsing on a twin of the host.", begins=Activity.REHEARSAL)
        candidates = [self._candidate(task) for task in tasks if task.rule.id not in skipped]
        result = await self._rehearse(candidates, is_first=True)
        self._record(result, skipped)
        findings = result.findings
        self.record.note(coverage.tally_of_run(self.record.run))
        for workload in coverage.uncovered(findings.workloads):
            self.record.note(f"Uncovered: {workload}")
        if not self.target.prober.guards_app and (said := wording.unguarded(findings.workloads)):
            self.record.warn(said)
        return findings

    async def cleared(self, fixes: Sequence[Fix]) -> tuple[Fix, ...]:
        """Return those of the fixes that may reach the host. New ones are rehearsed first."""
        await self._rehearse_new(fixes)
        cleared = tuple(fix for fix in fixes if not self.left_out(fix))
        self._note_what_is_not_rehearsed(cleared)
        return cleared

    async def rehearse_script(self, fix: Fix) -> Proposal | None:
        """Rehearse the Worker's script. Return a proposal if only a person may apply it."""
        return await self._rehearse_new([fix])

    async def _rehearse_new(self, fixes: Sequence[Fix]) -> Proposal | None:
        new = [fix for fix in fixes if not self._is_settled(fix)]
        own = ((self.worklist[rule_id], fix) for fix in new for rule_id in fix.rule_ids)
        if not (candidates := [task.candidate([fix]) for task, fix in own]):
            return None
        said = f"Rehearsing {text.count(len(new), 'more fix')} on a twin."
        self.record.note(said, begins=Activity.REHEARSAL)
        result = await self._rehearse(candidates)
        if not result.proposal:
            self._record(result, self.skipped([one.rule_id for one in candidates]))
        return result.proposal

    async def look(self, command: str) -> str:
        """Run a command of the Worker's on a twin, and return what it printed."""
        async with self._lent_twin() as lent:
            return await vetting.look(lent.host, lent.untouched_state, command)

    def _note_what_is_not_rehearsed(self, fixes: Sequence[Fix]) -> None:
        rules = (self.worklist[rule_id].state for fix in fixes for rule_id in fix.rule_ids)
        groups = coverage.by_reason((rule.id, rule.selection.not_rehearsed) for rule in rules)
        for why, rule_ids in groups.items():
            self.record.note(f"Not rehearsed, because {why}: {some(rule_ids, 6)}.")

    def left_out(self, fix: Fix) -> events.LeftOutFix | None:
        """Return why a rehearsal has kept the fix from the host, if one has."""
        found = (self.worklist[r].state.selection.left_out.get(fix.digest) for r in fix.rule_ids)
        return next(filter(None, found), None)

    def _is_settled(self, fix: Fix) -> bool:
        """Tell whether the fix has been rehearsed in this run, or is not to be.

        A model's script is always rehearsed: it may do harm that has nothing to do with its rule.
        """
        own = [self.worklist[rule_id].state.selection for rule_id in fix.rule_ids]
        if all(fix.digest in selection.rehearsed for selection in own):
            return True
        is_exempt = not fix.source.is_by_model and all(map(self._why_not, fix.rule_ids))
        return is_exempt or bool(self.left_out(fix))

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
        return replace(task.candidate(task.ready_fixes), is_failing=task.is_open, needs=needs)

    @contextlib.asynccontextmanager
    async def _lent_twin(self) -> AsyncIterator[LentTwin]:
        with self.record.timed(Activity.REHEARSAL):
            async with self.lend_twin() as (twin, baseline):

                async def scan(rule_ids: Sequence[str]) -> Results:
                    rules = [self.worklist[rule_id].rule for rule_id in rule_ids]
                    scanner = self.target.scanner
                    exceptions = {r: self.worklist[r].state.exceptions for r in rule_ids}
                    try:
                        return await with_exceptions_passing(
                            await scanner.scan(rules, on=twin.link),
                            exceptions,
                            lambda failing: scanner.offenders(failing, on=twin.link),
                        )
                    except (ScanError, HelperError) as error:
                        raise ScanFailedError(error.cause) from error

                host = TwinHost(self.target.host, twin)
                yield LentTwin(twin, host, scan, self.record.note, baseline)

    async def _rehearse(
        self, candidates: Sequence[Candidate], *, is_first: bool = False
    ) -> TwinResult:
        """Vet each script of a model by itself, and then rehearse together all that is left.

        A run's first rehearsal also lists the workloads, and the evidence of use that a twin has.
        """
        refused: list[events.LeftOutFix] = []
        uses_shown: Sequence[str] = ()
        async with self._lent_twin() as lent:
            if is_first:
                await lent.take_baseline()
                uses_shown = await in_use.shown_on(lent.twin.link, self.worklist)
            for fix, tasks in self._by_models(candidates).items():
                found = await _vet(lent, fix, tasks)
                if isinstance(found, Proposal):
                    return TwinResult(proposal=found)
                if found:
                    refused.append(found)
            out = {one.digest for one in refused}
            rest = [
                replace(one, fixes=[fix for fix in one.fixes if fix.digest not in out])
                for one in candidates
            ]
            if not (is_first or any(one.fixes for one in rest)):
                return TwinResult(refused=refused)
            rehearsal = await lent.rehearsal(rest)
            return TwinResult(await rehearsal.run(), refused, uses_shown)

    def _by_models(self, candidates: Sequence[Candidate]) -> dict[Fix, list[Task]]:
        """Map each fix that a model wrote to the rules that have its script."""
        pairs = [(fix, one.rule_id) for one in candidates for fix in one.fixes]
        return {
            fix: [self.worklist[rule_id] for other, rule_id in pairs if other.script == fix.script]
            for fix, _ in pairs
            if fix.source.is_by_model
        }

    def _record(self, result: TwinResult, skipped: dict[str, str]) -> None:
        findings = result.findings
        passed: dict[str, list[str]] = {}
        for fix in findings.passed:
            for rule_id in fix.rule_ids:
                passed.setdefault(rule_id, []).append(fix.digest)
        left_out = [*result.refused, *map(wording.for_record, findings.left_out)]
        no_effect = dict.fromkeys(findings.without_effect, NO_EFFECT)
        self.record.add(
            events.Rehearsed(
                text=wording.summary(findings, len(result.refused)),
                workloads=findings.workloads,
                passed=passed,
                left_out=left_out,
                not_rehearsed=skipped | no_effect,
                uses_shown=result.uses_shown,
            )
        )
        for one in left_out:
            self.record.note(f"{', '.join(one.rules)}: {one.reason}.")


async def _vet(
    lent: LentTwin, fix: Fix, tasks: Sequence[Task]
) -> Proposal | events.LeftOutFix | None:
    """Run a model's script by itself. Return None if it may go on to the rehearsal.

    A way around something that the host uses is always for a person to accept.
    """
    vetted = await vetting.run(lent, fix, tasks)
    if not vetted.forbidden and (accepted := tasks[0].state.proposal_behind(fix)):
        return await refusal_if_stale(lent, fix, accepted)
    if not (vetted.forbidden or any(task.state.selection.in_use for task in tasks)):
        cannot_run = not fix.is_ready and vetting.is_malformed(fix, vetted)
        return vetting.failure(fix, vetted) if cannot_run else None
    if fix.is_ready:
        return vetting.refusal(fix, vetted.forbidden)
    return await Proposing(lent, tasks, fix).judge(vetted)


def _may_be_fixed(task: Task) -> bool:
    """Tell whether the run would apply a fix for the rule, now or if another fix made it fail."""
    if task.is_open:
        return bool(task.ready_fix)
    state = task.state
    is_ruled_out = state.is_held or task.refusal or state.selection.deferred is not None
    may_fail = task.result in (Result.PASS, Result.NOT_APPLICABLE)
    is_quick = not (check_costs.is_slow(task.rule.id) or check_costs.asks_systemd(task.rule.id))
    if task.result is Result.PASS and not is_quick:  # should it fail, its fix is rehearsed then
        return False
    return may_fail and not is_ruled_out and bool(task.ready_fix)
