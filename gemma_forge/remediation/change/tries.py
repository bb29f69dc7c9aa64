"""The Worker's cheap tries: one that fails is taken back at once, and no Auditor is asked.

Services are told to load a try only after the scanner and the readers of settings accept it, so a
try that fails and changed only files has cost no outage.
"""

from dataclasses import dataclass, replace

from gemma_forge.errors import RefusalError
from gemma_forge.record.change import Change, Script, State
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.edits.edit import Edit, as_script
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.task import Task


@dataclass(frozen=True)
class Tried:
    change: Change
    found: Diagnosis | None = None  # with the try in place, if it ran well and was not enough


def task_in_hand(operations: Operations) -> Task:
    """Of several selected rules, the first that needs a fix of the Worker's."""
    tasks = [operations.worklist[r] for r in operations.ready_assignment().rule_ids]
    return next((task for task in tasks if not task.ready_fix), tasks[0])


async def diagnosis_of_draft(operations: Operations) -> Diagnosis:
    draft, task = operations.ready_assignment().draft, task_in_hand(operations)
    if draft.diagnosis is None:
        draft.diagnosis = await operations.diagnose(task)
    return draft.diagnosis


async def try_script(operations: Operations, script: Script) -> Tried:
    """After the edits that helped."""
    if edits := operations.ready_assignment().draft.edits:
        steps = as_script(edits)
        fix = f"(\n{steps.fix})\n[ $? = 0 ] || exit 1\n{script.fix}"  # `||` would turn `set -e` off
        script = replace(script, fix=fix, summary=f"{steps.summary}; {script.summary}")
    return await _try(operations, script, None)


async def try_edit(operations: Operations, edit: Edit) -> Tried:
    """On top of the earlier edits that helped."""
    draft = operations.ready_assignment().draft
    if edit in draft.edits:
        raise RefusalError("You have made this edit already. Make the next one.")
    return await _try(operations, as_script([*draft.edits, edit]), edit)


async def _try(operations: Operations, script: Script, edit: Edit | None) -> Tried:
    assignment, task = operations.ready_assignment(), task_in_hand(operations)
    before = await diagnosis_of_draft(operations)
    change = await operations.apply_script(Actor.WORKER, script)
    if change.state is not State.OPEN:
        return Tried(change)
    if not change.evidence.overreach:
        change = await operations.examine()
    if not (change.evidence.overreach or change.harm) and change.effective:
        change = await operations.check_try()
        if not change.harm:
            return Tried(change)
    found = None
    if change.harm:
        # No scan may prolong the outage. A new service may need one more edit to do no harm, as a
        # firewall needs its ports.
        is_promising = change.effective or (
            change.evidence.differences and change.evidence.differences.firewall
        )
        if edit and not edit.is_of_a_file and is_promising and not change.evidence.fault:
            found = Diagnosis()
    elif not change.evidence.overreach:
        found = await operations.diagnose(task)
    helped = bool(edit and found and not change.evidence.overreach and found.is_nearer_than(before))
    if edit and helped:
        assignment.draft.edits.append(edit)
        assignment.draft.diagnosis = found
    reason = f"it helps, but {_why_not(change)}" if helped else _why_not(change)
    change = await operations.take_try_back(assignment, reason, helped=helped)
    return Tried(change, found)


def _why_not(change: Change) -> str:
    if change.harm:
        return f"it broke the host: {change.harm}"
    if change.evidence.overreach:
        return f"it goes beyond its rule: it {change.evidence.overreach}"
    if change.evidence.overridden:
        return f"it is not in force: {next(iter(change.evidence.overridden.values()))}"
    if change.evidence.differences and not any(names for _, names in change.evidence.differences):
        return "it changed nothing"
    return "the scanner still fails the rule"
