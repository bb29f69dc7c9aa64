"""A host's kept fixes as an Ansible role. All that a model or a host wrote is in `plan.json`."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemma_forge import paths, text
from gemma_forge.errors import UsageError
from gemma_forge.export.assessment import Say
from gemma_forge.history.change import Change
from gemma_forge.history.run import RunState
from gemma_forge.history.state import HostState
from gemma_forge.scap.results import SSG_PREFIX
from gemma_forge.target.replies import Fix

PLAN_FORMAT = 1
PLAYBOOK = "rollout.yml"
_ROLE = Path("roles", "gemma_forge")

Json = dict[str, Any]


def write(state: HostState, run_id: str | None, program: bytes, folder: Path, say: Say) -> int:
    """That run's fixes, or all that the host has. Returns the number of changes.

    `program` is what the role runs on each host. Of an earlier export, the playbook is kept.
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
    source, role = paths.infra("ansible"), folder / _ROLE
    folder.mkdir(0o700, exist_ok=True)
    if not (folder / PLAYBOOK).exists():
        shutil.copyfile(source / PLAYBOOK, folder / PLAYBOOK)
    shutil.copytree(source / _ROLE, role, dirs_exist_ok=True)
    (role / "files").mkdir(exist_ok=True)
    (role / "files/helper.pyz").write_bytes(program)
    (role / "files/plan.json").write_text(json.dumps(plan, indent=1) + "\n")
    (role / "vars").mkdir(exist_ok=True)
    (role / "vars/main.yml").write_text(f"---\ngemma_forge_steps: {len(steps)}\n")
    return len(chosen)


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
    keys, has_changed = {change.key for change in chosen}, False
    for step in state.steps:
        own = _about(state.runs[step.run_id])
        differing = {name: value for name, value in own.items() if value != about[name]}
        if isinstance(step, Change) and step.key in keys:
            yield _change_step(state, step) | differing
            has_changed = True
        elif not isinstance(step, Change) and has_changed and not (only_own_reboots and differing):
            yield {"reboot": True, "fixes": [], **differing}
            has_changed = False


def _change_step(state: HostState, change: Change) -> Json:
    fixes = [_fix(state, change, fix) for fix in state.fixes_in_place(change)]
    demands = {r: state.rules[r].facts.demand for fix in fixes for r in fix["rules"]}
    wanted = {r: list(map(asdict, demand.wanted)) for r, demand in demands.items() if demand.wanted}
    about = {"change": change.number, "what": change.label, "by_worker": bool(change.script)}
    about |= {"wanted": wanted} if wanted else {}
    return about | {"pending_reboot": change.pending_reboot, "fixes": fixes}


def _fix(state: HostState, change: Change, fix: Fix) -> Json:
    """A record of the first release has no demands, so its fixes are not judged by side effects."""
    first, run = fix.rule_ids[0], change.run_for(fix.rule_ids[0])
    demand = state.demand_of(change, fix.rule_ids)
    script = fix.script.split("\n")
    told = {"rules": fix.rule_ids, "vendors": change.is_vendors(first), "script": script}
    if not demand.words:
        return told
    accepted = [effect.where for effect in run.side_effects if effect.is_forbidden] if run else []
    return told | {
        "by_model": change.is_models(first),
        "demand": asdict(demand),
        "accepted": accepted,
    }
