"""Write a host's kept fixes as an Ansible role.

The role's tasks are the same for every host. All that a model or a host wrote is in `plan.json`
(see `rollout_plan`), which Ansible copies and never takes for a template.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gemma_forge import paths, text
from gemma_forge.assessment.assessment import Say
from gemma_forge.atomic_write import replace_file
from gemma_forge.engine.rollout_plan import CHECKS_FILE
from gemma_forge.errors import UsageError
from gemma_forge.export import rollout_plan
from gemma_forge.protocol import codec
from gemma_forge.protocol.wording import some
from gemma_forge.record.change import Change
from gemma_forge.record.state import HostState
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.site.site_file import Site

PLAYBOOK, SCAN_PLAYBOOK = "rollout.yml", "scan.yml"
_ROLE = Path("roles", "gemma_forge")


def write(
    state: HostState,
    run_id: str | None,
    program: bytes,
    benchmark: Benchmark | None,
    site: Site,
    folder: Path,
    say: Say,
) -> int:
    """Write the role with that run's fixes, or with all that the host has. Count the changes.

    `program` is what the role runs on each host. `site` gives the checks and the settings for the
    twin; without a file, those settings are the last run's. An earlier export's playbooks are kept.
    """
    in_place = [change for change in state.changes() if state.fixes_in_place(change)]
    chosen = [change for change in in_place if run_id in (None, change.run_id)]
    if not chosen:
        whose = f"Run {run_id}" if run_id else "The host"
        raise UsageError(
            f"{whose} has no kept change to roll out.",
            "`gemma-forge runs` lists the runs, of other hosts too.",
        )
    _warn_of_missing_runs(state, in_place[: in_place.index(chosen[0])], say)
    if errors := list(state.check_errors()):
        say(
            f"Warning: the scanner could not check {text.count(len(errors), 'rule')} on this host, "
            f"so the role may lack their fixes: {some(errors, 3)}."
        )
    plan = rollout_plan.build(state, chosen, benchmark, only_run=run_id)
    checks = site.checks
    plan = replace(plan, has_checks=bool(checks))
    if site.path:
        plan = replace(plan, never_run=site.never_run, job_seconds=site.job_seconds)
        plan = replace(plan, marking=site.marking)
    if lacked := [name for name in state.site.checks if name not in checks]:
        say(
            f"Warning: the role lacks checks that the last run had: {some(lacked, 5)}. "
            "Set FORGE_SITE to the site file, and export again."
        )
    files = {
        "helper.pyz": program,
        "plan.json": f"{json.dumps(codec.to_json(plan), indent=1)}\n".encode(),
    }
    if benchmark and plan.benchmark:
        data = benchmark.for_any_platform() if plan.benchmark.skips_platform else benchmark.data
        files[plan.benchmark.setup.content] = data

    source, role = paths.infra("ansible"), folder / _ROLE
    folder.mkdir(0o700, exist_ok=True)
    for name in (PLAYBOOK, SCAN_PLAYBOOK):
        if not (folder / name).exists():
            shutil.copyfile(source / name, folder / name)
    shutil.copytree(source / _ROLE, role, dirs_exist_ok=True)
    (role / "files").mkdir(exist_ok=True)
    for name, data in files.items():
        (role / "files" / name).write_bytes(data)
    names = list(files)
    (role / "files" / CHECKS_FILE).unlink(missing_ok=True)
    if checks:
        replace_file(role / "files" / CHECKS_FILE, f"{json.dumps(checks, indent=1)}\n".encode())
        names.append(CHECKS_FILE)
        say(f"{role / 'files' / CHECKS_FILE} has the checks' commands, with any secret in them.")
    (role / "vars").mkdir(exist_ok=True)
    (role / "vars/main.yml").write_text(
        f"---\ngemma_forge_steps: {len(plan.steps)}\ngemma_forge_files: [{', '.join(names)}]\n"
    )
    return len(chosen)


def _warn_of_missing_runs(state: HostState, earlier: Sequence[Change], say: Say) -> None:
    """Name the runs whose fixes the host has and the role lacks: earlier or unrecorded ones."""
    lacking = {run: len(set(rule_ids)) for run, rule_ids in state.unrecorded_fixes.items()}
    for change in earlier:
        fixed = sum(len(fix.rule_ids) for fix in state.fixes_in_place(change))
        lacking[change.run_id] = lacking.get(change.run_id, 0) + fixed
    for other, number in lacking.items():
        cure = "Name no run to get them all" if other in state.runs else "Roll that run out first"
        if number:
            rules = f"{text.count(number, 'rule')} fixed by run {other}"
            say(f"Warning: the host also has {rules}, which this role lacks. {cure}.")
