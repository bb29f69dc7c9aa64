"""Make the plan for the host from what has passed on the twin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gemma_forge import text
from gemma_forge.assessment import headline
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.record import coverage
from gemma_forge.record.outcome import Outcome
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning import plan
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host
from gemma_forge.run.forecast import making
from gemma_forge.run.forecast.preview import Preview, Previewer
from gemma_forge.run.rehearse import twin_run
from gemma_forge.run.rehearse.twin_run import TwinRun
from gemma_forge.run.saved_plan import PlanRehearsal, SavedPlan, UncoveredWorkload
from gemma_forge.run.summary import RuleSummary

_BY_MODEL = "a model wrote its script, which passed on the twin"
_BROUGHT = "it fails only once other fixes have run"


def models_scripts(run: TwinRun) -> list[Fix]:
    """List the Worker's scripts that have closed rules on the twin, each as one rule's fix."""
    closing = ((rule_id, run.closing_fix(rule_id)) for rule_id in run.worklist.tasks)
    return [
        Fix((rule_id,), fix.script, FixSource.PROVED)
        for rule_id, fix in closing
        if fix and not fix.is_ready and rule_id not in run.unshown
    ]


async def preview(worklist: Worklist, record: Record, run: TwinRun) -> Preview:
    """Run the plan's changes on the untouched twin. `worklist` and `record` are the host's."""
    fixes, changes = _planned_fixes(worklist, run), dict[int, list[Fix]]()
    for step in _predicted(fixes, worklist, _with_brought_rules(record, run)):
        if step.change and step.script:
            fix = next(fix for fix in fixes[step.rule] if fix.script == step.script)
            changes.setdefault(step.change, []).append(fix)
    if not changes:
        return Preview()
    unproven = worklist.tasks.keys() - _rehearsed(run)
    previewer = Previewer(run.host, run.target, worklist, unproven, record)
    return await previewer.run(changes, run.untouched_state)


async def plan_for_host(
    worklist: Worklist,
    host: Host,
    record: Record,
    run: TwinRun,
    told: Mapping[str, RuleSummary],
    seen: Preview | None,
) -> SavedPlan:
    """Plan the fixes that passed on the twin, and those that no twin can show.

    `worklist`, `host` and `record` are the host's, and `told` has the outcomes on the twin.
    """
    on_host = headline.of_host(record.state, record.state_dir)
    record = _with_brought_rules(record, run)
    by_model = {fix.rule_ids[0]: fix for fix in models_scripts(run)}
    predicted = _predicted(_planned_fixes(worklist, run), worklist, record)
    steps = [replace(step, note=_note(step, run, told, by_model)) for step in predicted]
    forecast = await making.forecast(
        steps,
        worklist,
        host,
        record.state,
        rehearsed=_rehearsed(run),
        workloads=run.findings.workloads,
        broken=[workload for one in run.findings.left_out for workload in one.broken],
        preview=seen,
    )
    fixed = {rule_id for rule_id, rule in told.items() if rule.outcome is Outcome.FIXED}
    along = [step.rule for step in steps if not step.script and step.rule in fixed]
    forecast = forecast.model_copy(update={"closed_along": along})
    rehearsal = _rehearsal(steps, run, told)
    return SavedPlan.of(steps, record.state, record.run, on_host, forecast, rehearsal)


def _with_brought_rules(record: Record, run: TwinRun) -> Record:
    """Copy the record, since predicting pretends that each fix works, and add the new findings."""
    record = record.scratch_copy(lambda *_: None)
    twin_run.pretend_failing(record, run.brought)
    return record


def _predicted(
    fixes: Mapping[str, Sequence[Fix]], worklist: Worklist, record: Record
) -> list[PlannedRule]:
    return plan.predict_steps(twin_run.worklist_with(fixes, worklist, record), record)


def _planned_fixes(worklist: Worklist, run: TwinRun) -> dict[str, Sequence[Fix]]:
    by_model = {fix.rule_ids[0]: fix for fix in models_scripts(run)}
    return {
        rule_id: [by_model[rule_id]] if rule_id in by_model else _ready_fixes(task, run)
        for rule_id, task in worklist.tasks.items()
    }


def _rehearsed(run: TwinRun) -> set[str]:
    """Return the rules that a fix of their own has closed on the twin, where that counts."""
    return {r for r in run.worklist.tasks if r not in run.unshown and run.closing_fix(r)}


def _ready_fixes(task: Task, run: TwinRun) -> Sequence[Fix]:
    """Return the ready fixes that the host may get for a rule.

    One that did no harm and showed no effect stays in, since the twin may be what kept it from
    working. `remediate` would try it on the host too.
    """
    if task.rule.id in run.unshown:
        return task.fixes
    closing = run.closing_fix(task.rule.id)
    return [closing] if closing else run.passed_fixes(task.rule.id)


def _note(
    step: PlannedRule, run: TwinRun, told: Mapping[str, RuleSummary], by_model: Mapping[str, Fix]
) -> str | None:
    """Say where a step's script is from, or why it has none."""
    note = step.note
    if not step.script and step.rule in told and step.rule not in run.unshown:
        note = told[step.rule].reason
    elif step.script and step.rule in by_model:
        note = _BY_MODEL
    if step.rule in run.brought:
        note = f"{_BROUGHT}; {note}" if note else _BROUGHT
    return note and text.printable(note)


def _rehearsal(
    steps: Sequence[PlannedRule], run: TwinRun, told: Mapping[str, RuleSummary]
) -> PlanRehearsal:
    workloads = run.findings.workloads
    missed = coverage.uncovered(workloads)
    planned = {step.rule: told[step.rule] for step in steps if step.script and step.rule in told}
    return PlanRehearsal(
        tried=len(workloads) - len(missed),
        uncovered=[
            UncoveredWorkload(name=text.printable(one.name), reason=text.printable(str(one.fault)))
            for one in missed
        ],
        left_out={
            rule_id: [text.printable(why) for why in rule.left_out]
            for rule_id, rule in told.items()
            if rule.left_out
        },
        not_rehearsed={r: rule.not_rehearsed for r, rule in planned.items() if rule.not_rehearsed},
    )
