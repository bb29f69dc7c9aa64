"""A host's kept fixes as an Ansible role. All that a model or a host wrote is in `plan.json`."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemma_forge import paths, text
from gemma_forge.errors import UsageError
from gemma_forge.export.assessment import Say
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.results import Result
from gemma_forge.record import drift
from gemma_forge.record.change import Change
from gemma_forge.record.change_text import fix_label
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.scap.content.benchmark import PROFILE, Benchmark
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from gemma_forge.scap.scanning.results import SSG_PREFIX
from gemma_forge.site import manual_steps

PLAN_FORMAT = 1
PLAYBOOK, SCAN_PLAYBOOK = "rollout.yml", "scan.yml"
_BENCHMARK = "benchmark.xml"
_ROLE = Path("roles", "gemma_forge")

Json = dict[str, Any]


def write(
    state: HostState,
    run_id: str | None,
    program: bytes,
    benchmark: Benchmark | None,
    folder: Path,
    say: Say,
) -> int:
    """That run's fixes, or all that the host has. Returns the number of changes.

    `program` is what the role runs on each host. Of an earlier export, the playbooks are kept.
    """
    in_place = [change for change in state.changes() if state.fixes_in_place(change)]
    if not (chosen := [change for change in in_place if run_id in (None, change.run_id)]):
        whose = f"Run {run_id}" if run_id else "The host"
        raise UsageError(
            f"{whose} has no kept change to roll out.",
            "`gemma-forge runs` lists the runs, of other hosts too.",
        )
    earlier = in_place[: in_place.index(chosen[0])]
    lacking = {run: len(set(rule_ids)) for run, rule_ids in state.unrecorded_fixes.items()}
    for change in earlier:
        fixed = sum(len(fix.rule_ids) for fix in state.fixes_in_place(change))
        lacking[change.run_id] = lacking.get(change.run_id, 0) + fixed
    for other, number in lacking.items():
        cure = "Name no run to get them all" if other in state.runs else "Roll that run out first"
        if number:
            rules = f"{text.count(number, 'rule')} fixed by run {other}"
            say(f"Warning: the host also has {rules}, which this role lacks. {cure}.")
    about = _about(state.runs[chosen[-1].run_id])
    steps = list(_steps(state, chosen, about, only_own_reboots=bool(run_id)))
    plan = {"format": PLAN_FORMAT, **about, "rule_prefix": SSG_PREFIX, "steps": steps}
    if (ports := state.site.facts.get("open_ports")) is not None:
        plan["open_ports"] = ports.split()
    plan["scan"] = _scan(state)
    if about_benchmark := _benchmark(state, benchmark, steps):
        plan["benchmark"] = about_benchmark
    source, role = paths.infra("ansible"), folder / _ROLE
    folder.mkdir(0o700, exist_ok=True)
    for name in (PLAYBOOK, SCAN_PLAYBOOK):
        if not (folder / name).exists():
            shutil.copyfile(source / name, folder / name)
    shutil.copytree(source / _ROLE, role, dirs_exist_ok=True)
    (role / "files").mkdir(exist_ok=True)
    (role / "files/helper.pyz").write_bytes(program)
    (role / "files/plan.json").write_text(json.dumps(plan, indent=1) + "\n")
    brought = ["helper.pyz", "plan.json"]
    if benchmark:
        is_skipped = about_benchmark["skips_platform"]
        data = benchmark.for_any_platform() if is_skipped else benchmark.data
        (role / "files" / _BENCHMARK).write_bytes(data)
        brought.append(_BENCHMARK)
    (role / "vars").mkdir(exist_ok=True)
    known = f"gemma_forge_steps: {len(steps)}\ngemma_forge_files: [{', '.join(brought)}]\n"
    (role / "vars/main.yml").write_text(f"---\n{known}")
    return len(chosen)


def _scan(state: HostState) -> Json:
    """What the scan playbook needs to see each host as this one was last seen."""
    assert state.last_scan
    return _about(state.last_scan.run) | {
        "tailored": state.site.tailoring,
        "wanted": _wanted(state, state.known_rules),
        "unloaded": state.unloaded(),  # for this host's fixes of an older release
        "places": drift.watched(state.rules[r].facts for r in state.known_rules),
        "reviews": {i: one.command for i, one in manual_steps.reviews().items() if one.command},
    }


def _benchmark(state: HostState, benchmark: Benchmark | None, steps: list[Json]) -> Json:
    rules = [
        r
        for step in steps
        for fix in step["fixes"]
        for r in fix["rules"]
        if origin_of(r) is RuleOrigin.BENCHMARK
    ]
    if lacked := [r for r in rules if not (benchmark and r in benchmark.rules)]:
        raise UsageError(
            f"The role needs DISA's benchmark, to check {text.some(lacked, 3)}.",
            "Set FORGE_BENCHMARK to the one that the host was hardened with.",
        )
    if not benchmark:
        return {}
    last = state.last_inspection
    return {
        "content": _BENCHMARK,
        "profile": PROFILE,
        "skips_platform": last.scan.skips_platform if last else True,
        "rules": {rule_id: benchmark.rules[rule_id].full_id for rule_id in rules},
    }


def _wanted(state: HostState, rule_ids: Iterable[str]) -> Json:
    demands = {rule_id: state.rules[rule_id].facts.demand for rule_id in rule_ids}
    return {r: list(map(asdict, demand.wanted)) for r, demand in demands.items() if demand.wanted}


def _about(run: RunState) -> Json:
    setup = run.setup
    return {
        "run_id": run.id,
        "content": setup.content,
        "profile": setup.profile,
        "tailoring": setup.tailoring,
    }


def _steps(
    state: HostState, chosen: list[Change], about: Json, *, only_own_reboots: bool
) -> Iterator[Json]:
    """Changes and reboots, in the order they had. A step names only what differs from the plan."""
    wanted, has_changed = {change.key for change in chosen}, False
    for step in state.steps:
        own = _about(state.runs[step.run_id])
        differing = {name: value for name, value in own.items() if value != about[name]}
        if isinstance(step, Change) and step.key in wanted:
            yield _change_step(state, step) | differing
            has_changed = True
        elif not isinstance(step, Change) and has_changed and not (only_own_reboots and differing):
            yield {"reboot": True, "fixes": [], **differing}
            has_changed = False


def _change_step(state: HostState, change: Change) -> Json:
    fixes = [_fix(state, change, fix) for fix in state.fixes_in_place(change)]
    rule_ids = [rule_id for fix in fixes for rule_id in fix["rules"]]
    wanted, own = _wanted(state, rule_ids), (state.rules[rule_id] for rule_id in rule_ids)
    failing = (rule for rule in own if rule.result is Result.FAIL and not rule.worsened)
    stay_open = [rule.id for rule in failing if not rule.selection.pending_reboot]
    about = {"change": change.number, "what": fix_label(change), "by_worker": bool(change.script)}
    about |= {"wanted": wanted} if wanted else {}
    about |= {"stay_open": stay_open} if stay_open else {}
    return about | {"pending_reboot": change.evidence.pending_reboot, "fixes": fixes}


def _fix(state: HostState, change: Change, fix: KeptFix) -> Json:
    """A record of the first release has no demands, so its fixes are not judged by side effects."""
    run = change.run_for(fix.rule_ids[0])
    demand = state.demand_of(change, fix.rule_ids)
    script = fix.script.split("\n")
    told = {"rules": fix.rule_ids, "vendors": fix.source.is_packaged, "script": script}
    if not demand.words:
        return told
    accepted = [effect.where for effect in run.side_effects if effect.is_forbidden] if run else []
    return told | {
        "by_model": fix.source.is_by_model,
        "demand": asdict(demand),
        "accepted": accepted,
    }
