"""Find the call that an agent has no choice about, so that no model is asked for it."""

from google.genai import types

from gemma_forge.harness.briefing import architect, auditor
from gemma_forge.record.outcome import with_last_failure
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import NO_TRIES_LEFT
from gemma_forge.settings import Role


def forced_move(role: Role, operations: Operations) -> types.FunctionCall | None:
    """Return the role's next call if there is nothing to decide, and else None."""
    if role is Role.ARCHITECT:
        return _of_architect(operations)
    if role is Role.WORKER:
        return _of_worker(operations)
    change = operations.change_to_judge
    return _call("check_health") if change and not auditor.has_report(change, operations) else None


def _of_architect(operations: Operations) -> types.FunctionCall | None:
    """Finish when nothing is on offer, and defer a rule that `select_rules` would refuse."""
    worklist = operations.worklist
    if not (offers := architect.listed_offers(worklist)):
        return _call("finish", summary="Nothing is left to try.")
    for rule_id in (rule_id for offer in offers for rule_id in offer.rule_ids):
        if why := worklist.why_hopeless(rule_id):
            return _call("defer_rule", rule_id=rule_id, reason=_reason(worklist[rule_id], why))
    return None


def _of_worker(operations: Operations) -> types.FunctionCall | None:
    """Apply the ready fixes of a batch, and give up a rule that has no try left.

    For a single rule the Worker is asked, since the Architect's plan may call for another fix.
    """
    worklist, assignment = operations.worklist, operations.assignment
    tasks = [worklist[rule_id] for rule_id in assignment.rule_ids] if assignment else []
    if len(tasks) > 1 and all(task.ready_fix for task in tasks):
        return _call("apply_vendor_fix")
    if len(tasks) == 1 and not (tasks[0].ready_fix or worklist.tries_left(tasks[0])):
        return _call("give_up", reason=_reason(tasks[0], NO_TRIES_LEFT))
    return None


def _reason(task: Task, why: str) -> str:
    return with_last_failure(f"it {why}", task.state)


def _call(name: str, **arguments: str) -> types.FunctionCall:
    return types.FunctionCall(name=name, args=arguments)
