"""Build the Ansible role's plan from a host's record. `engine/rollout_plan.py` declares it."""

from collections.abc import Iterator, Sequence

from gemma_forge.engine.exceptions import sparing
from gemma_forge.engine.inputs import RuleInfo
from gemma_forge.engine.rollout_plan import (
    FORMAT,
    ChangeStep,
    ContentChoice,
    PlannedBenchmark,
    PlannedFix,
    PlannedScan,
    PlannedWaiver,
    RebootStep,
    RolloutPlan,
)
from gemma_forge.errors import UsageError
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.wording import some
from gemma_forge.record import drift
from gemma_forge.record.change import Change
from gemma_forge.record.change_text import fix_label
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.scap.content.benchmark import PROFILE, Benchmark
from gemma_forge.scap.content.origin import RuleOrigin
from gemma_forge.scap.content.rules import paths_in
from gemma_forge.scap.scanning import check_costs
from gemma_forge.scap.scanning.results import SSG_PREFIX
from gemma_forge.site import manual_steps, waivers

_BENCHMARK = "benchmark.xml"  # its name among the role's files


def build(
    state: HostState, chosen: Sequence[Change], benchmark: Benchmark | None, only_run: str | None
) -> RolloutPlan:
    """Return the plan that repeats the chosen changes, and the reboots between and after them."""
    steps = tuple(_steps(state, chosen, only_run))
    fixed = [r for step in steps if isinstance(step, ChangeStep) for r in step.rule_ids]
    rules = _watched_rules(state, fixed, benchmark)
    ports = state.site.facts.get("open_ports")
    return RolloutPlan(
        FORMAT,
        steps,
        {step.run_id: _setup_of(state.runs[step.run_id]) for step in steps},
        SSG_PREFIX,
        tuple(map(_rule_info, rules)),
        waivers=_waivers(state, rules),
        marking=state.site.marking,
        units_down=tuple(state.units_down),
        open_ports=None if ports is None else tuple(ports.split()),
        fix_anyway=tuple(state.site.fix_anyway),
        never_run=tuple(state.site.never_run),
        job_seconds=state.site.job_seconds,
        benchmark=_benchmark(state, benchmark, rules) if benchmark else None,
        scan=_scan(state),
    )


def _waivers(state: HostState, rules: Sequence[RuleState]) -> dict[str, tuple[PlannedWaiver, ...]]:
    """List by rule the waivers of all hosts that have not expired."""
    known = {rule.id: rule.facts.other_names for rule in rules}
    holding = [w for w in waivers.of_known_rules(state.waiver_file, known) if not w.has_expired]
    return {
        rule_id: tuple(PlannedWaiver(w.expires.isoformat(), w.hosts, w.exceptions) for w in own)
        for rule_id, own in waivers.all_by_rule(holding, known).items()
    }


def _steps(
    state: HostState, chosen: Sequence[Change], only_run: str | None
) -> Iterator[ChangeStep | RebootStep]:
    """Yield the changes and reboots in their order. A reboot that follows no change is left out."""
    wanted, has_changed = {change.key for change in chosen}, False
    for step in state.steps:
        if isinstance(step, Change):
            if step.key in wanted:
                yield _change_step(state, step)
                has_changed = True
        elif has_changed and only_run in (None, step.run_id):
            yield RebootStep(step.run_id)
            has_changed = False


def _change_step(state: HostState, change: Change) -> ChangeStep:
    fixes = tuple(_fix(state, change, fix) for fix in state.fixes_in_place(change))
    rules = [state.rules[rule_id] for fix in fixes for rule_id in fix.rules]
    evidence = change.evidence
    stay_open = (
        rule.id
        for rule in rules
        if rule.result is Result.FAIL
        and not (rule.worsened or rule.selection.pending_reboot or rule.id in evidence.excepted)
    )
    return ChangeStep(
        change.run_id,
        change.number,
        fix_label(change),
        fixes,
        pending_reboot=evidence.pending_reboot,
        stay_open=tuple(stay_open),
        accepted_regressions=evidence.regressed,
    )


def _fix(state: HostState, change: Change, fix: KeptFix) -> PlannedFix:
    run = change.run_for(fix.rule_ids[0])
    spec = state.spec_of(change, fix.rule_ids)
    # A fix with a forbidden side effect can only have been kept by a person.
    accepted = [effect.where for effect in run.side_effects if effect.is_forbidden] if run else []
    return PlannedFix(
        fix.rule_ids,
        fix.source,
        tuple(sparing(fix.script, ()).split("\n")),
        spec if spec.words else None,  # the first release did not record what a rule asks for
        tuple(accepted),
        run.touched if run else (),
    )


def _watched_rules(
    state: HostState, fixed: Sequence[str], benchmark: Benchmark | None
) -> list[RuleState]:
    """List the rules that the role fixes, and all others that have a result on this host."""

    def can_be_scanned(rule: RuleState) -> bool:
        return rule.origin is RuleOrigin.CONTENT or bool(benchmark and rule.id in benchmark.rules)

    if lacked := [rule_id for rule_id in fixed if not can_be_scanned(state.rules[rule_id])]:
        raise UsageError(
            f"The role needs DISA's benchmark, to check {some(lacked, 3)}.",
            "Set FORGE_BENCHMARK to the one that the host was hardened with.",
        )
    wanted = {*fixed, *state.results()}
    return [rule for rule in state.rules.values() if rule.id in wanted and can_be_scanned(rule)]


def _rule_info(rule: RuleState) -> RuleInfo:
    """Describe a rule for the measurement, which needs only a small part of its spec."""
    facts, spec = rule.facts, rule.facts.demand
    return RuleInfo(
        rule.id,
        RuleSpec(wanted=spec.wanted, placeholder=spec.placeholder),
        facts.stig_ids,
        described_paths=tuple(paths_in(facts.description)),
        files=facts.files,
        is_of_benchmark=rule.origin is RuleOrigin.BENCHMARK,
        is_slow_to_check=check_costs.is_slow(rule.id),
        asks_systemd=check_costs.asks_systemd(rule.id),
    )


def _benchmark(
    state: HostState, benchmark: Benchmark, rules: Sequence[RuleState]
) -> PlannedBenchmark:
    last = state.last_inspection
    own = (rule.id for rule in rules if rule.origin is RuleOrigin.BENCHMARK)
    return PlannedBenchmark(
        ContentChoice(_BENCHMARK, PROFILE),
        skips_platform=last.scan.skips_platform if last else True,
        full_ids={rule_id: benchmark.rules[rule_id].full_id for rule_id in own},
    )


def _scan(state: HostState) -> PlannedScan:
    assert state.last_scan
    facts = {rule_id: state.rules[rule_id].facts for rule_id in state.known_rules}
    return PlannedScan(
        _setup_of(state.last_scan.run),
        state.site.tailoring,
        {rule_id: one.demand.wanted for rule_id, one in facts.items() if one.demand.wanted},
        state.unloaded(),
        drift.watched(facts.values()),
        {i: review.command for i, review in manual_steps.reviews().items() if review.command},
    )


def _setup_of(run: RunState) -> ContentChoice:
    return ContentChoice(run.setup.content, run.setup.profile, run.setup.tailoring)
