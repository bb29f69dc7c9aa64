"""A run's kept changes as an Ansible role. All that a model or a host wrote is in `plan.json`."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemma_forge import paths, text
from gemma_forge.errors import UsageError
from gemma_forge.export.assessment import Say
from gemma_forge.record.events import Kind
from gemma_forge.record.reading import StoredEvent, StoredRun, latest
from gemma_forge.remediation.change import State, read_changes
from gemma_forge.reports.stories import other_runs
from gemma_forge.scap.scanner import SSG_PREFIX
from gemma_forge.target.channel import helper_archive
from gemma_forge.target.helper.rollout import PLAN_FORMAT, Json

PLAYBOOK = "rollout.yml"
_ROLE = Path("roles", "gemma_forge")


def write(run: StoredRun, folder: Path, say: Say) -> int:
    """Returns the number of changes. Of an earlier export, the playbook is kept."""
    events = run.events()
    steps = list(_steps(run, events))
    if not (changes := sum(bool(step["fixes"]) for step in steps)):
        raise UsageError(
            f"Run {run.id} has no kept change to roll out.",
            "Name the run that hardened the host; `gemma-forge runs` lists them.",
        )
    for run_id, rule_ids in other_runs(events).items():
        say(
            f"Warning: the host also had {text.count(len(set(rule_ids)), 'rule')} fixed by run "
            f"{run_id}, which this role lacks. Roll that run out first."
        )
    start = latest(events, Kind.START)
    plan = {
        "format": PLAN_FORMAT,
        "run_id": run.id,
        "content": start["content"],
        "profile": start["profile"],
        "rule_prefix": SSG_PREFIX,
        "steps": steps,
        "tailoring": latest(events, Kind.RULES).get("tailoring", ""),
    }
    source, role = paths.infra("ansible"), folder / _ROLE
    folder.mkdir(0o700, exist_ok=True)
    if not (folder / PLAYBOOK).exists():
        shutil.copyfile(source / PLAYBOOK, folder / PLAYBOOK)
    shutil.copytree(source / _ROLE, role, dirs_exist_ok=True)
    (role / "files").mkdir(exist_ok=True)
    (role / "files/helper.pyz").write_bytes(helper_archive())
    (role / "files/plan.json").write_text(json.dumps(plan, indent=1) + "\n")
    (role / "vars").mkdir(exist_ok=True)
    (role / "vars/main.yml").write_text(f"---\ngemma_forge_steps: {len(steps)}\n")
    return changes


def _steps(run: StoredRun, events: Sequence[StoredEvent]) -> Iterator[Json]:
    """Changes and reboots, in the order they had."""
    changes = {c.number: c for c in read_changes(run.changes())}
    undone = run.undone_rules()
    for event in events:
        if event.kind is Kind.REBOOT:
            yield {"reboot": True, "fixes": []}
        change = changes.get(event.data["change"]) if event.kind is Kind.APPLY else None
        if not change or change.state is not State.KEPT:
            continue
        fixes = [
            {
                "rules": fix.rule_ids,
                "vendors": change.is_vendors(fix.rule_ids[0]),
                "script": fix.script.split("\n"),
            }
            for fix in change.fixes()
            if undone.keys().isdisjoint(fix.rule_ids)
        ]
        if fixes:
            about = {
                "change": change.number,
                "what": change.label,
                "by_worker": bool(change.script),
            }
            yield about | {"pending_reboot": change.pending_reboot, "fixes": fixes}
