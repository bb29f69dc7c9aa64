"""Build a trial's inputs for one change of the plan, from plan.json and from this host's results.

A run has each rule's result from its first scan, and keeps that up to date with every change that
it keeps. The role does the same on its host. It scans the profile once, just before the first fix
that the host needs, and once more after each reboot. A host that needs nothing is spared that scan.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge.engine import counting
from gemma_forge.engine.exceptions import sparing
from gemma_forge.engine.inputs import KnownRule, TrialFix, TrialInputs
from gemma_forge.engine.measurement import read_enforcement
from gemma_forge.engine.rehearsal import limits
from gemma_forge.engine.rollout_plan import ChangeStep, PlannedFix
from gemma_forge.on_host.role.local_scanner import LocalScanner
from gemma_forge.on_host.role.progress import KnownResults
from gemma_forge.on_host.role.session import RoleSession
from gemma_forge.protocol import script_inputs
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.messages.in_use import FindUses, RuleDemand
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload, SettingStatus
from gemma_forge.protocol.messages.offenders import are_all_excepted
from gemma_forge.protocol.messages.undo import Kept, ListKept
from gemma_forge.protocol.results import Result, Results


@dataclass(frozen=True)
class StepNeeds:
    """What this host needs of a step, by a scan of the step's own rules."""

    fixes: Sequence[TrialFix]
    held: Mapping[str, str]  # by failing rule, why a waiver or an undo keeps its fix away
    # By failing rule, the use that its fix would end, or what a rehearsal has against that fix.
    harmful: Mapping[str, str]
    was_kept_before: bool  # by an earlier rollout, or by the run itself
    scanned: Results
    unloaded: Sequence[PendingReload]  # of all fixes that the host has kept
    # By rule, why the scanner could not check it. Such a rule may need its fix, and gets none.
    check_errors: Mapping[str, ErrorCause] = field(default_factory=dict)

    @property
    def rule_ids(self) -> list[str]:
        """The failing rules that the fixes are for."""
        return [rule_id for one in self.fixes for rule_id in one.fix.rule_ids]


class StepInputs:
    """Reads the host and the plan for one change. It changes nothing."""

    def __init__(self, session: RoleSession, step: ChangeStep) -> None:
        self._session = session
        self._step = step
        self._plan = plan = session.plan
        self._setup = plan.setups[step.run_id]
        self._specs = {rule.id: rule.spec for rule in plan.rules}
        self._held, self._exceptions = session.holds.whole, session.holds.exceptions
        self.scanner = LocalScanner(session.link, plan, self._setup, step.pending_reboot)

    async def find_needs(self) -> StepNeeds:
        """Scan the step's rules, and choose the fixes of those that fail."""
        kept = await self._session.link.ask(ListKept())
        needs = await self.needs_given(kept, await self.scanner.scan(self.to_scan(kept)))
        return replace(needs, check_errors=await self.scanner.check_errors(needs.scanned))

    def to_scan(self, kept: Sequence[Kept]) -> list[str]:
        """List the step's rules, without those that are known to fail in spite of their fix."""
        earlier = [one for one in kept if self._is_this_change(one)]
        expected = self._expected_to_fail(earlier[-1]) if earlier else ()
        return [rule_id for rule_id in self._step.rule_ids if rule_id not in expected]

    async def needs_given(self, kept: Sequence[Kept], scanned: Results) -> StepNeeds:
        """Choose the fixes of the rules that fail, given the results of those in `to_scan`."""
        unloaded = [one for k in kept for fix in k.label.fixes for one in fix.unloaded]
        enforcement = await self._enforcement(scanned, unloaded)
        # A setting that only waits for a restart has its fix already.
        overridden = [r for r, one in enforcement.items() if one.force is SettingStatus.OVERRIDDEN]
        failing = {r for r, result in scanned.items() if result is Result.FAIL or r in overridden}
        excepted = await self._left_by_exceptions(failing)
        fixes, in_use = await self._fixes_for(failing - excepted.keys())
        held = {**excepted, **self._why_held(failing)}
        was_kept = any(map(self._is_this_change, kept))
        return StepNeeds(fixes, held, in_use, was_kept, scanned, unloaded)

    async def fixes_for_later_failures(self, needs: StepNeeds) -> Sequence[TrialFix]:
        """Return the fixes of the step's rules that an earlier step may yet make fail.

        As in a run, a rule that passes is left out if its check is slow. Should it come to fail,
        its fix is rehearsed then.
        """
        slow = {rule.id for rule in self._plan.rules if rule.is_slow_to_check or rule.asks_systemd}
        may_fail = {
            rule_id
            for rule_id, result in needs.scanned.items()
            if result is Result.NOT_APPLICABLE or (result is Result.PASS and rule_id not in slow)
        }
        fixes, _ = await self._fixes_for(may_fail.difference(needs.rule_ids))
        return fixes

    def why_not_rehearsed(self, one: TrialFix) -> str | None:
        """Say why a fix needs no rehearsal, or return None if it needs one.

        A script needs one if a twin can show any of its rules, also one that passes on this host.
        """
        if one.is_wanted_anyway:
            return "the site file lists the rule under `fix_anyway`"
        same = (fix for fix in self._step.fixes if self._script(fix) == one.fix.script)
        reasons = [limits.why_not_rehearsed(rule_id) for fix in same for rule_id in fix.rules]
        return reasons[0] if all(reasons) else None

    async def known_results(self, needs: StepNeeds) -> KnownResults:
        """Return every rule's result before the step. Scan the profile if that is not known yet."""
        boot, known = self._session.claim.boot, self._session.load_progress().known
        scanned = needs.scanned
        if not self._plan.watches_other_rules:
            known = KnownResults(boot, self._setup, {}, {})
        elif not known or (known.boot, known.setup) != (boot, self._setup):
            known = KnownResults(boot, self._setup, {}, {})
            scanned = {**await self.scanner.scan_all_quick_rules(), **scanned}
        enforcement = await self._enforcement(scanned, needs.unloaded)
        return known.updated(counting.overlaid(scanned, enforcement), enforcement)

    async def for_trial(
        self, fixes: Sequence[TrialFix], known: KnownResults, needs: StepNeeds
    ) -> TrialInputs:
        """Return the inputs for a trial of these fixes."""
        planned = (fix for step in self._changes() for fix in step.fixes)
        touched = {rule_id: fix.touched for fix in planned for rule_id in fix.rules}
        listed = [rule_id for rule_id in self._exceptions if rule_id not in self._held]
        offenders = await self.scanner.offenders(listed)
        rules = {
            info.id: KnownRule(
                # The record does not have the content's flag, but it knows what the run found.
                replace(info, fix_needs_reboot=info.id in self._step.pending_reboot),
                known.results.get(info.id, Result.NOT_SELECTED),
                known.enforcement.get(info.id),
                is_held=info.id in self._held,
                exceptions=self._exceptions.get(info.id, ()),
                offenders=offenders.get(info.id, ()),
                kept_files=touched.get(info.id, ()),
            )
            for info in self._plan.rules
        }
        return TrialInputs(fixes, rules, needs.unloaded, self._session.request.fix_seconds)

    def excused_regressions(self) -> set[str]:
        """Return the rules that may fail after this change without counting against it.

        These are the regressions that the run accepted, and the rules that a later step will fix.
        A fix that a rehearsal has left out will fix nothing.
        """
        changes = self._changes()
        later = changes[changes.index(self._step) + 1 :]
        rehearsed = self._session.load_progress().rehearsed
        planned = (fix for step in later for fix in step.fixes)
        allowed = (fix for fix in planned if self._held.keys().isdisjoint(fix.rules))
        fixes = (one for fix in allowed for one in self._trial_fixes(fix, fix.rules))
        mended = {r for one in fixes if not rehearsed.why_left_out(one) for r in one.fix.rule_ids}
        return mended.union(self._step.accepted_regressions)

    async def _fixes_for(
        self, rule_ids: Collection[str]
    ) -> tuple[Sequence[TrialFix], Mapping[str, str]]:
        """Return the fixes that may run for these rules, and the evidence of use against others."""
        fixes: list[TrialFix] = []
        for planned in self._step.fixes:
            own = [rule_id for rule_id in planned.rules if rule_id in rule_ids]
            if own and self._held.keys().isdisjoint(planned.rules):
                fixes += self._trial_fixes(planned, own)
        in_use = await self._uses_against(fixes)
        harmful = {one.fix.script for one in fixes if in_use.keys() & one.fix.rule_ids}
        return [one for one in fixes if one.fix.script not in harmful], in_use

    def _why_held(self, failing: Collection[str]) -> dict[str, str]:
        """Say of the failing rules which are held themselves, or share a script with one."""
        reasons = {}
        for planned in self._step.fixes:
            held = [rule_id for rule_id in planned.rules if rule_id in self._held]
            for rule_id in (r for r in planned.rules if r in failing and held):
                other = rule_id if rule_id in held else held[0]
                shared = "" if rule_id in held else f"whose script is also the fix of {other}, "
                reasons[rule_id] = f"{shared}which {self._held[other]}"
        return reasons

    async def _left_by_exceptions(self, failing: Collection[str]) -> dict[str, str]:
        """Say of the failing rules with exceptions which have nothing else to fix, or may not."""
        listed = [rule_id for rule_id in failing if rule_id in self._exceptions]
        offenders, reasons = await self.scanner.offenders(listed), {}
        for rule_id in listed:
            if rule_id not in offenders:
                reasons[rule_id] = "which has exceptions, and whose offenders cannot be listed"
            elif are_all_excepted(offenders[rule_id], self._exceptions[rule_id]):
                reasons[rule_id] = "which fails only for what its waiver excepts"
        return reasons

    def _script(self, planned: PlannedFix) -> str:
        """Return the script with a header for this host's exceptions, if it has any."""
        own = {name for rule_id in planned.rules for name in self._exceptions.get(rule_id, ())}
        return sparing("\n".join(planned.script), own)

    def _trial_fixes(self, planned: PlannedFix, rule_ids: Sequence[str]) -> list[TrialFix]:
        """Give a script its shape in the run: a ready fix is one `Fix` for each rule."""
        whole = Fix(tuple(rule_ids), self._script(planned), planned.source)
        fixes = [replace(whole, rule_ids=(r,)) for r in rule_ids] if whole.is_ready else [whole]
        anyway = set(self._plan.fix_anyway)
        return [
            TrialFix(fix, planned.spec, planned.accepted, anyway.issuperset(fix.rule_ids))
            for fix in fixes
        ]

    async def _uses_against(self, fixes: Sequence[TrialFix]) -> Mapping[str, str]:
        """Ask for evidence of use against the fixes' rules. As in a run, the site's own may try."""
        rules = [
            RuleDemand(r, self._specs[r].wanted, script_inputs.values_in(one.fix.script))
            for one in fixes
            if not one.is_wanted_anyway and not one.fix.source.is_chosen_by_site
            for r in one.fix.rule_ids
            if r not in self._exceptions
        ]
        return await self._session.link.ask(FindUses(rules)) if rules else {}

    def _changes(self) -> list[ChangeStep]:
        return [step for step in self._plan.steps if isinstance(step, ChangeStep)]

    def _is_this_change(self, kept: Kept) -> bool:
        numbers = [fix.change for fix in kept.label.fixes]
        return kept.label.run_id == self._step.run_id and self._step.change in numbers

    def _expected_to_fail(self, earlier: Kept) -> tuple[str, ...]:
        """List the rules that fail although this change is in place, and so have not drifted."""
        if earlier.label.boot == self._session.claim.boot:
            return self._step.stay_open + self._step.pending_reboot
        return self._step.stay_open

    async def _enforcement(
        self, scanned: Results, unloaded: Sequence[PendingReload]
    ) -> dict[str, Enforcement]:
        """Tell for the rules that the scanner passes whether their settings are in force."""
        specs = {rule_id: self._specs[rule_id] for rule_id in scanned}
        readings = await read_enforcement(self._session.link, specs, unloaded)
        return counting.of_passing(scanned, {**readings, **counting.by_site(specs, {})})
