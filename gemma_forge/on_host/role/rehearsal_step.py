"""Rehearse on a twin all the fixes that this host needs from one step to the plan's end.

`ChangeOnHost.apply` asks for this before the host's first change. It asks again if a later step
needs a fix that no twin has run, for example because a package that only the host could fetch has
made a new rule apply. The rehearsal itself is a run's: see `engine/rehearsal`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge.engine.exceptions import with_exceptions_passing
from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rehearsal import rehearsal, twin
from gemma_forge.engine.rehearsal.results import NO_EFFECT, Candidate, Findings
from gemma_forge.engine.rollout_plan import ChangeStep, ContentChoice, RolloutPlan
from gemma_forge.on_host.role import rehearsal_wording
from gemma_forge.on_host.role.local_scanner import LocalScanner
from gemma_forge.on_host.role.rehearsed import Rehearsed
from gemma_forge.on_host.role.request import RoleAnswer, RolloutError
from gemma_forge.on_host.role.session import RoleSession
from gemma_forge.on_host.role.step_inputs import StepInputs
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import HelperError, Link
from gemma_forge.protocol.messages.twin import TwinSettings
from gemma_forge.protocol.messages.undo import ListKept
from gemma_forge.protocol.results import Result, Results

_HEALTH_SETTINGS = "gemma_forge_health_url, _health_command or _app_units"


@dataclass
class _Work:
    """The fixes of the remaining steps. Each mapping is by rule, and in the plan's order."""

    fixes: dict[str, list[Fix]] = field(default_factory=dict)
    failing: set[str] = field(default_factory=set)  # the others get a fix only if they come to fail
    setups: dict[str, ContentChoice] = field(default_factory=dict)  # what to scan with
    exempt: dict[str, str] = field(default_factory=dict)  # why a failing rule is not rehearsed

    def add(self, fix: Fix, setup: ContentChoice) -> None:
        for rule_id in fix.rule_ids:
            self.fixes.setdefault(rule_id, []).append(fix)
            self.setups[rule_id] = setup

    def candidates(self, plan: RolloutPlan, excepting: Collection[str]) -> list[Candidate]:
        specs = {rule.id: rule.spec for rule in plan.rules}
        return [
            Candidate(r, own, r in self.failing, spec=specs[r], has_exceptions=r in excepting)
            for r, own in self.fixes.items()
        ]


async def rehearse(session: RoleSession) -> RoleAnswer:
    """Rehearse the remaining steps, and leave the findings in the rollout's progress."""
    earlier = session.load_progress().rehearsed
    work = await _find_work(session, earlier)
    try:
        findings = await _rehearse_on_twin(session, work)
    except twin.NoTwinError as error:
        raise RolloutError(rehearsal_wording.no_twin(error.no_twin)) from error
    rehearsed = earlier.updated(session.request.step, findings)
    session.save_progress(replace(session.load_progress(), rehearsed=rehearsed))

    no_effect = {r: NO_EFFECT for r in findings.without_effect if r in work.failing}
    reasons = {**no_effect, **work.exempt}.values()
    said = [rehearsal_wording.summary(findings), rehearsal_wording.not_rehearsed(reasons)]
    is_app_uncovered = any(one.fault and one.kind.is_used_by_clients for one in findings.workloads)
    if is_app_uncovered and not _has_health_setting(session):
        said.append(f"Warning: clients use what is uncovered. To guard it, set {_HEALTH_SETTINGS}.")
    return RoleAnswer(" ".join(said))


async def _find_work(session: RoleSession, earlier: Rehearsed) -> _Work:
    """Choose the fixes as each step would now, but with one scan of the host for all steps.

    Fixes that have passed on an earlier twin run again, since they may break a workload together
    with a new one.
    """
    plan, kept = session.plan, await session.link.ask(ListKept())
    steps = [
        (StepInputs(session, step), plan.setups[step.run_id])
        for step in plan.steps[session.request.step :]
        if isinstance(step, ChangeStep)
    ]
    to_scan = [(rule_id, setup) for inputs, setup in steps for rule_id in inputs.to_scan(kept)]
    results = await _scan_by_setup(session, session.link, to_scan)

    work = _Work()
    for inputs, setup in steps:
        own = inputs.to_scan(kept)
        scanned = {r: result for r, result in results.get(setup, {}).items() if r in own}
        needs = await inputs.needs_given(kept, scanned)
        for one in [*needs.fixes, *await inputs.fixes_for_later_failures(needs)]:
            if earlier.why_left_out(one):
                continue
            failing = one.fix.rule_ids if one in needs.fixes else ()
            if why := inputs.why_not_rehearsed(one):
                work.exempt.update(dict.fromkeys(failing, why))
            else:
                work.add(one.fix, setup)
                work.failing.update(failing)
    return work


async def _rehearse_on_twin(session: RoleSession, work: _Work) -> Findings:
    settings, fix_seconds = _twin_settings(session), session.request.fix_seconds
    async with twin.started(session.link, settings, twin.unredacted, fix_seconds) as own_twin:

        async def scan(rule_ids: Sequence[str]) -> Results:
            rules = [(rule_id, work.setups[rule_id]) for rule_id in rule_ids]
            try:
                results = await _scan_by_setup(session, own_twin.link, rules)
                found: dict[str, Result] = {}
                for setup, own in results.items():
                    lister = LocalScanner(own_twin.link, session.plan, setup, ()).offenders
                    found.update(
                        await with_exceptions_passing(own, session.holds.exceptions, lister)
                    )
            except HelperError as error:
                raise ScanFailedError(error.cause) from error
            return found

        baseline = await rehearsal.take_baseline(own_twin)
        if all(one.fault for one in baseline.workloads) and not _has_health_setting(session):
            raise RolloutError(
                "No workload works on this host's twin, so nothing would tell whether a fix breaks "
                f"the app. Set {_HEALTH_SETTINGS}."
            )
        trying = rehearsal.Rehearsal(
            own_twin,
            baseline,
            work.candidates(session.plan, session.holds.exceptions),
            scan,
            _drop_note,
        )
        return await trying.run()


async def _scan_by_setup(
    session: RoleSession, link: Link, rules: Sequence[tuple[str, ContentChoice]]
) -> Mapping[ContentChoice, Results]:
    """Scan each rule with the content of its step. A plan may hold runs with different ones."""
    results = {}
    for setup in dict.fromkeys(setup for _, setup in rules):
        rule_ids = [rule_id for rule_id, own in rules if own == setup]
        results[setup] = await LocalScanner(link, session.plan, setup, ()).scan(rule_ids)
    return results


def _twin_settings(session: RoleSession) -> TwinSettings:
    request, plan, checks = session.request, session.plan, dict(session.checks)
    if request.health_command:
        checks["gemma_forge_health_command"] = request.health_command
    return TwinSettings(
        checks=checks,
        health_url=request.health_url,
        never_run=plan.never_run,
        open_ports=plan.open_ports,
        job_seconds=plan.job_seconds,
    )


def _has_health_setting(session: RoleSession) -> bool:
    request = session.request
    return any((request.health_url, request.health_command, request.app_units, session.checks))


def _drop_note(_: str) -> None:
    """Ignore what the rehearsal says meanwhile, since Ansible shows only a step's last word."""
