"""An Ansible role with one change of a test's own, and then a reboot."""

import json
from dataclasses import replace
from pathlib import Path

from gemma_forge.engine.rollout_plan import ChangeStep, PlannedFix, RebootStep
from gemma_forge.on_host.role.rollout import read_plan
from gemma_forge.protocol import codec
from gemma_forge.protocol.fix import FixSource
from tests.support import releases, small_content
from tests.support.cli import invoke


def export(script, folder="fleet"):
    """The change runs `script` beside the fix of the small content's rule `alone`."""
    if not Path("state").exists():
        releases.load("abbff4d")
    invoke("export", "--format", "ansible", "--output", folder)
    role = Path(folder, "roles/gemma_forge")
    plan = read_plan(path := role / "files/plan.json")
    fix = PlannedFix(("alone",), FixSource.VENDOR, (small_content.fix_of("alone"), script))
    run_id = plan.steps[0].run_id
    steps = (ChangeStep(run_id, 1, "a test's fix", (fix,)), RebootStep(run_id))
    plan = replace(plan, steps=steps, setups={run_id: plan.setups[run_id]})
    path.write_text(json.dumps(codec.to_json(plan)))
    variables = role / "vars/main.yml"
    variables.write_text(f"gemma_forge_steps: 2\n{variables.read_text().splitlines()[-1]}\n")


def as_far_as_format_1(plan):
    """Return what a plan says, without the things that format 1 could not say."""

    def of_fix(fix):
        trust = (fix.source.is_packaged, fix.source.is_by_model, fix.source is FixSource.MODEL)
        return fix.rules, fix.script, fix.spec, fix.accepted, trust

    def of_step(step):
        if isinstance(step, RebootStep):
            return step
        return replace(step, fixes=list(map(of_fix, step.fixes)), accepted_regressions=())

    fixed = {r for step in plan.steps if isinstance(step, ChangeStep) for r in step.rule_ids}
    expected = {rule.id: rule.spec.wanted for rule in plan.rules if rule.id in fixed}
    return list(map(of_step, plan.steps)), plan.setups, plan.rule_prefix, expected, plan.open_ports
