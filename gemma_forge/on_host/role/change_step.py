"""A change of the plan: find out whether this host needs it, try it, and give the verdict.

The trial is the one that a run makes. What differs is that nobody is asked: the verdict follows
from the evidence, and from what the run accepted on the first host.

All that is said here ends in Ansible's log. So it names rules and places, and never quotes a side
effect or a setting, since a line of a file may hold a secret.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from gemma_forge.engine.evidence import HELD, Evidence, Measurement, regressions_outweigh
from gemma_forge.engine.inputs import TrialFix, TrialHost, TrialWork
from gemma_forge.engine.rollout_plan import ChangeStep
from gemma_forge.engine.trial import Trial
from gemma_forge.on_host.role.local_scanner import error_remarks
from gemma_forge.on_host.role.progress import ChangeToKeep
from gemma_forge.on_host.role.rehearsed import Rehearsed
from gemma_forge.on_host.role.request import Next, RoleAnswer, RolloutError
from gemma_forge.on_host.role.session import RoleSession
from gemma_forge.on_host.role.step_inputs import StepInputs, StepNeeds
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeepChange, KeptFix
from gemma_forge.protocol.wording import some

_MOST_NAMED = 10

TryFixes = Callable[[Sequence[TrialFix]], Awaitable[Evidence]]


class _Unheard:
    """A trial's listener that drops everything, since Ansible shows only a step's last word."""

    def note(self, text: str) -> None:
        pass

    def timed(self, work: TrialWork) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()


class ChangeOnHost:
    """One change of the plan on this host. Each public method answers one verb of the role."""

    def __init__(self, session: RoleSession, step: ChangeStep) -> None:
        self._session = session
        self._step = step
        self._inputs = StepInputs(session, step)
        self._title = f"Change {step.change}"
        if len(session.plan.setups) > 1:
            self._title += f" of run {step.run_id}"

    async def check(self) -> RoleAnswer:
        """Tell what `apply` would try, and change nothing."""
        needs = await self._inputs.find_needs()
        if not needs.fixes:
            return self._nothing_to_do(needs)
        said = [f"{self._title} would fix {', '.join(needs.rule_ids)}.", *_left_out(needs)]
        return RoleAnswer(" ".join(said), Next.REPORT_CHANGED)

    async def apply(self) -> RoleAnswer:
        """Try the fixes that this host needs. If they pass, leave the change open for `keep`.

        If they need a rehearsal first, only say so.
        """
        session = self._session
        needs = await self._inputs.find_needs()
        if not needs.fixes:
            return self._nothing_to_do(needs)
        await session.require_working_app("The host is unhealthy before any change")
        if session.request.rehearsal:
            rehearsed = session.load_progress().rehearsed
            if self._needs_twin(needs, rehearsed):
                return RoleAnswer(f"{self._title} waits for a rehearsal.", Next.REHEARSE)
            needs = self._cleared(needs, rehearsed)
            if not needs.fixes:
                return self._nothing_to_do(needs)
        return await self._try_on_host(needs)

    async def keep(self) -> RoleAnswer:
        """Keep the open change, now that the role's probes from outside have passed too."""
        session, claim = self._session, self._session.claim
        if not claim.change_open or claim.restoring or claim.unrestored:
            raise RolloutError("The lease ran out, and the watchdog has restored the host.")
        progress = session.load_progress()
        if not progress.to_keep:
            raise RolloutError("The open change is not the one that this rollout has tried.")
        await session.require_working_app("The app fails")
        label = ChangeMetadata(self._step.run_id, claim.boot, progress.to_keep.fixes)
        await session.link.ask(KeepChange([label]))
        session.save_progress(replace(progress, known=progress.to_keep.known_after, to_keep=None))
        return RoleAnswer("It is kept.")

    def _needs_twin(self, needs: StepNeeds, rehearsed: Rehearsed) -> bool:
        """Tell whether the host has had no rehearsal yet, or the step has a fix that is new."""
        if rehearsed.step is None:
            return True
        has_had_twin = rehearsed.step == self._session.request.step
        return not has_had_twin and any(self._is_new(one, rehearsed) for one in needs.fixes)

    def _is_new(self, one: TrialFix, rehearsed: Rehearsed) -> bool:
        """Tell whether the fix needs a rehearsal, and has had none."""
        is_settled = one.fix.digest in rehearsed.passed or rehearsed.why_left_out(one)
        return not is_settled and not self._inputs.why_not_rehearsed(one)

    def _cleared(self, needs: StepNeeds, rehearsed: Rehearsed) -> StepNeeds:
        """Return the needs without the fixes that have failed their rehearsal, or have had none."""
        fixes, harmful = [], dict(needs.harmful)
        for one in needs.fixes:
            if why := rehearsed.why_left_out(one):
                harmful.update(dict.fromkeys(one.fix.rule_ids, why))
            elif self._is_new(one, rehearsed):  # its rule has begun to fail during the rehearsal
                harmful.update(dict.fromkeys(one.fix.rule_ids, "was not rehearsed"))
            else:
                fixes.append(one)
        return replace(needs, fixes=fixes, harmful=harmful)

    async def _try_on_host(self, needs: StepNeeds) -> RoleAnswer:
        """Make the trial, and give the verdict."""
        session = self._session
        known = await self._inputs.known_results(needs)
        session.save_progress(replace(session.load_progress(), known=known, to_keep=None))

        async def try_fixes(fixes: Sequence[TrialFix]) -> Evidence:
            host = TrialHost(
                session.link, self._inputs.scanner, session.prober, session.restore_checkpoint
            )
            trial = Trial(host, await self._inputs.for_trial(fixes, known, needs), _Unheard())
            return await self._run(trial)

        fixes, remarks = list(needs.fixes), _left_out(needs)
        evidence = await try_fixes(fixes)
        while why := _why_a_fix_must_go(evidence):
            await self._restore_between_trials()
            culprit = await self._fix_that_must_go(fixes, evidence, try_fixes)
            remarks.append(f"Left out: {some(culprit.fix.rule_ids, _MOST_NAMED)}, whose fix {why}.")
            fixes = [one for one in fixes if one.fix.script != culprit.fix.script]
            if not fixes:
                return await self._revert("fixed nothing on this host", remarks)
            evidence = await try_fixes(fixes)

        measured = _measured(evidence)
        remarks += _obstacles(evidence)
        if evidence.objection or any(one.forbidden for one in evidence.applied_outcomes.values()):
            return await self._revert("fixed nothing on this host", remarks)
        regressed = some(measured.regressed, _MOST_NAMED)
        excused = self._inputs.excused_regressions()
        if regressions_outweigh(measured.effective, measured.regressed, excused):
            return await self._revert(f"is not kept, because it makes {regressed} fail", remarks)
        if measured.regressed:
            remarks.append(f"Warning: it makes {regressed} fail.")

        to_keep = ChangeToKeep(
            self._kept_fixes(evidence), known.updated(measured.results, measured.enforcement)
        )
        session.save_progress(replace(session.load_progress(), to_keep=to_keep))
        session.checkpoints.hand_over()
        result = f"{len(measured.passing)} of {len(needs.rule_ids)} rules pass"
        if measured.pending_reboot:
            result += f", {len(measured.pending_reboot)} more after a reboot"
        if measured.excepted:
            result += f", {len(measured.excepted)} more but for their exceptions"
        remarks += _site_lines(evidence)
        if session.request.rehearsal:
            closed = session.load_progress().rehearsed.closed
            if unshown := [rule_id for rule_id in measured.effective if rule_id not in closed]:
                remarks.append(f"Not rehearsed: {some(unshown, _MOST_NAMED)}.")
        return RoleAnswer(" ".join([f"{self._title}: {result}.", *remarks]), Next.JUDGE_CHANGE)

    def _nothing_to_do(self, needs: StepNeeds) -> RoleAnswer:
        state = "is in place" if needs.was_kept_before else "is not needed"
        if needs.harmful and not needs.was_kept_before:
            state = "is not applied"
        elif needs.check_errors:
            state = "could not be checked"
        return RoleAnswer(" ".join([f"{self._title} {state}.", *_left_out(needs)]))

    async def _run(self, trial: Trial) -> Evidence:
        """Apply and check the fixes. Stop the rollout at any harm but one that leaves a fix out."""
        await trial.apply()
        if status := trial.evidence.script_status:
            rule_id = trial.evidence.rule_ids[0]
            raise RolloutError(f"{self._title}: the script of {rule_id} ended with {status}.")
        await trial.check()
        evidence = trial.evidence
        is_left_out = _why_a_fix_must_go(evidence) or _measured(evidence).ended_use
        has_failed_probe = evidence.health and evidence.health.failed
        if evidence.harm and (has_failed_probe or not is_left_out):
            culprit = f", from the fix of {evidence.culprit} on" if evidence.culprit else ""
            raise RolloutError(f"{self._title} broke the host{culprit}: {evidence.harm}.")
        return evidence

    async def _fix_that_must_go(
        self, fixes: Sequence[TrialFix], evidence: Evidence, try_fixes: TryFixes
    ) -> TrialFix:
        """Find the fix that ends a waiver or breaks a check. Bisect if the evidence is silent."""
        for one in fixes:
            if _measured(evidence).blamed in one.fix.rule_ids:
                return one
        harmless, harmful = 0, len(fixes)  # so many of the first fixes are known to be that
        while harmful - harmless > 1:
            middle = (harmless + harmful) // 2
            if _why_a_fix_must_go(await try_fixes(fixes[:middle])):
                harmful = middle
            else:
                harmless = middle
            await self._restore_between_trials()
        return fixes[harmful - 1]

    async def _restore_between_trials(self) -> None:
        await self._session.restore_checkpoint()
        await self._session.require_working_app("The change was restored, but the app still fails")

    async def _revert(self, verdict: str, remarks: Sequence[str]) -> RoleAnswer:
        """Restore the host. The rollout goes on with the next step."""
        restored = await self._session.restore()
        return RoleAnswer(" ".join([f"{self._title} {verdict}.", *remarks, restored]))

    def _kept_fixes(self, evidence: Evidence) -> tuple[KeptFix, ...]:
        """List the applied scripts for the host's store, each with all its rules in the plan."""
        kept = []
        for planned in self._step.fixes:
            applied = [r for r in planned.rules if r in evidence.applied_outcomes]
            if applied:
                outcome = evidence.outcomes[applied[0]]
                unloaded = outcome.result.unloaded
                kept.append(
                    KeptFix(
                        self._step.change, planned.rules, outcome.script, unloaded, planned.source
                    )
                )
        return tuple(kept)


def _measured(evidence: Evidence) -> Measurement:
    return evidence.measurement or Measurement()


def _why_a_fix_must_go(evidence: Evidence) -> str | None:
    """Say what one of the fixes does that rules it out, although the host still works."""
    measured = _measured(evidence)
    if ended := measured.ended_waivers:
        return f"also changes {some(ended, _MOST_NAMED)}, {HELD}"
    if broken := measured.broken_checks:
        return f"leaves the scanner unable to check {some(broken, _MOST_NAMED)}"
    return None


def _site_lines(evidence: Evidence) -> list[str]:
    """Name by their places all the lines and files of the site's that the fixes have taken."""
    outcomes = evidence.applied_outcomes.values()
    effects = (e for one in outcomes for e in one.result.side_effects if e.takes_sites_lines)
    places = dict.fromkeys(str(place) for e in effects for place in e.places or (e.where,))
    return (
        [f"Of the site's own lines, it removes or changes {', '.join(places)}."] if places else []
    )


def _left_out(needs: StepNeeds) -> list[str]:
    """Say which rules get no fix because of a waiver, an undo, a use, a twin or a check's error."""
    held = [f"Left out: {rule_id}, {why}." for rule_id, why in needs.held.items()]
    harmful = [f"Left out: {rule_id}, whose fix {why}." for rule_id, why in needs.harmful.items()]
    return [*held, *harmful, *error_remarks(needs.check_errors)]


def _obstacles(evidence: Evidence) -> list[str]:
    """Say which fixes met something of this host's own, and where."""
    said = []
    for rule_id, outcome in evidence.outcomes.items():
        for effect in outcome.forbidden[:1]:
            what = effect.text if effect.ends_use else f"has a side effect at {effect.where or '?'}"
            said.append(f"Left out: {rule_id}, whose fix {what}.")
    for rule_id, enforcement in evidence.overridden.items():
        where = f" (see {enforcement.places[0]})" if enforcement.places else ""
        said.append(f"Left out: {rule_id}, whose fix is not in force{where}.")
    return said
