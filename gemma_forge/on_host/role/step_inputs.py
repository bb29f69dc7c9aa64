"""Build a trial's inputs for one change of the plan, from plan.json and from this host's results.

A run has each rule's result from its first scan, and keeps that up to date with every change that
it keeps. The role does the same on its host. It scans the profile once, just before the first fix
that the host needs, and once more after each reboot. A host that needs nothing is spared that scan.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gemma_forge.engine import counting
from gemma_forge.engine.inputs import KnownRule, TrialFix, TrialInputs
from gemma_forge.engine.measurement import read_enforcement
from gemma_forge.engine.rollout_plan import ChangeStep, PlannedFix
from gemma_forge.on_host.role.local_scanner import LocalScanner
from gemma_forge.on_host.role.progress import KnownResults
from gemma_forge.on_host.role.session import RoleSession
from gemma_forge.protocol import script_inputs
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.messages.in_use import FindUses, RuleDemand
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload, SettingStatus
from gemma_forge.protocol.messages.undo import Kept, ListKept
from gemma_forge.protocol.results import Result, Results


@dataclass(frozen=True)
class StepNeeds:
    """What this host needs of a step, by a scan of the step's own rules."""

    fixes: Sequence[TrialFix]
    held_by_waiver: Mapping[str, str]  # by failing rule, the waived rule that its script is for
    in_use: Mapping[str, str]  # by failing rule, the use that its fix would end
    was_kept_before: bool  # by an earlier rollout, or by the run itself
    scanned: Results
    unloaded: Sequence[PendingReload]  # of all fixes that the host has kept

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
        today = session.request.today
        self._waived = {rule_id for rule_id, last_day in plan.waivers.items() if last_day >= today}
        self.scanner = LocalScanner(session.link, plan, self._setup, step.pending_reboot)

    async def find_needs(self) -> StepNeeds:
        """Scan the step's rules, and choose the fixes of those that fail."""
        kept = await self._session.link.ask(ListKept())
        unloaded = [one for k in kept for fix in k.label.fixes for one in fix.unloaded]
        earlier = [one for one in kept if self._is_this_change(one)]
        expected = self._expected_to_fail(earlier[-1]) if earlier else ()
        scanned = await self.scanner.scan([r for r in self._step.rule_ids if r not in expected])
        enforcement = await self._enforcement(scanned, unloaded)
        # A setting that only waits for a restart has its fix already.
        overridden = [r for r, one in enforcement.items() if one.force is SettingStatus.OVERRIDDEN]
        failing = {r for r, result in scanned.items() if result is Result.FAIL or r in overridden}

        fixes: list[TrialFix] = []
        held_by_waiver = {}
        for planned in self._step.fixes:
            own = [rule_id for rule_id in planned.rules if rule_id in failing]
            waived = [rule_id for rule_id in planned.rules if rule_id in self._waived]
            if waived:
                held_by_waiver.update({r: r if r in waived else waived[0] for r in own})
            elif own:
                fixes += _trial_fixes(planned, own, self._plan.fix_anyway)
        in_use = await self._uses_against(fixes)
        harmful = {one.fix.script for one in fixes if in_use.keys() & one.fix.rule_ids}
        fixes = [one for one in fixes if one.fix.script not in harmful]
        return StepNeeds(fixes, held_by_waiver, in_use, bool(earlier), scanned, unloaded)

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

    def for_trial(
        self, fixes: Sequence[TrialFix], known: KnownResults, needs: StepNeeds
    ) -> TrialInputs:
        """Return the inputs for a trial of these fixes."""
        planned = (fix for step in self._changes() for fix in step.fixes)
        touched = {rule_id: fix.touched for fix in planned for rule_id in fix.rules}
        rules = {
            info.id: KnownRule(
                # The record does not have the content's flag, but it knows what the run found.
                replace(info, fix_needs_reboot=info.id in self._step.pending_reboot),
                known.results.get(info.id, Result.NOT_SELECTED),
                known.enforcement.get(info.id),
                is_waived=info.id in self._waived,
                kept_files=touched.get(info.id, ()),
            )
            for info in self._plan.rules
        }
        return TrialInputs(fixes, rules, needs.unloaded, self._session.request.fix_seconds)

    def excused_regressions(self) -> set[str]:
        """Return the rules that may fail after this change without counting against it.

        These are the regressions that the run accepted, and the rules that a later step will fix.
        """
        changes = self._changes()
        later = changes[changes.index(self._step) + 1 :]
        fixes = (fix for step in later for fix in step.fixes)
        mended = {r for fix in fixes if self._waived.isdisjoint(fix.rules) for r in fix.rules}
        return mended.union(self._step.accepted_regressions)

    async def _uses_against(self, fixes: Sequence[TrialFix]) -> Mapping[str, str]:
        """Ask for evidence of use against the fixes' rules. As in a run, the site's own may try."""
        rules = [
            RuleDemand(r, self._specs[r].wanted, script_inputs.values_in(one.fix.script))
            for one in fixes
            if not one.is_wanted_anyway and one.fix.source is not FixSource.SITE
            for r in one.fix.rule_ids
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


def _trial_fixes(
    planned: PlannedFix, rule_ids: Sequence[str], fix_anyway: Sequence[str]
) -> list[TrialFix]:
    """Give a script the shape that it had in the run: a ready fix is one `Fix` for each rule."""
    whole = Fix(tuple(rule_ids), "\n".join(planned.script), planned.source)
    fixes = [replace(whole, rule_ids=(r,)) for r in rule_ids] if whole.is_ready else [whole]
    return [
        TrialFix(fix, planned.spec, planned.accepted, set(fix.rule_ids) <= set(fix_anyway))
        for fix in fixes
    ]
