"""The calls that the work so far rules out. Each function raises RefusalError with the reason."""

from collections.abc import Mapping, Sequence

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.history.change import State
from gemma_forge.remediation.worklist import Worklist

MOST_ATTEMPTS = 12  # halving the whole profile down to one rule takes nine
MOST_HAND_BACKS = 2  # a third would look like a stalled model, and end the whole run


def check_selection(worklist: Worklist, rule_ids: Sequence[str]) -> None:
    for rule_id in rule_ids:
        task = worklist[rule_id]
        if task.blocked:
            raise RefusalError(f"The fix of {rule_id} {task.blocked}. Defer it.")
        if waiting := worklist.waits_for(rule_id, rule_ids):
            raise RefusalError(f"{rule_id} must wait for {text.some(waiting, 3)}.")
        check_tries_left(worklist, rule_id, "Defer it.")
        if sum(not change.is_try for change in task.attempts) >= MOST_ATTEMPTS:
            raise RefusalError(f"{rule_id} has had its {MOST_ATTEMPTS} attempts. Defer it.")
        if len(rule_ids) == 1 and task.handed_back >= MOST_HAND_BACKS:
            raise RefusalError(f"The Worker keeps finding no fix for {rule_id}. Defer it.")


def check_tries_left(worklist: Worklist, rule_id: str, cure: str = "") -> None:
    task = worklist[rule_id]
    if not (worklist.tries_left(task) or task.ready_fix):
        raise RefusalError(f"{rule_id} has had all its tries. {cure}".strip())


def check_all_tried(worklist: Worklist) -> None:
    tasks = (worklist[rule_id] for rule_id in worklist.open_rules())
    if untried := [task.rule.id for task in tasks if not (task.attempts or task.blocked)]:
        raise RefusalError(f"Untried rules remain: {text.some(untried, 3)}.")


def check_batch_is_new(worklist: Worklist, scripts: Mapping[str, str]) -> None:
    for old in worklist[next(iter(scripts))].attempts:
        reverted = old.state is State.REVERTED and old.was_judged and not old.script
        same = all(fix.script in scripts.values() for fix in old.fixes())
        if reverted and same and set(old.applied) <= scripts.keys():
            raise RefusalError(f"These vendor fixes were reverted together in change {old.number}.")


def check_reason(reason: str) -> None:
    if not reason.strip():
        raise RefusalError("Give the reason: the host's owner will read it.")
