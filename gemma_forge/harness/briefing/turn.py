"""How a role's turn opens, and which call is due."""

from gemma_forge.harness.briefing import architect, auditor, cues, worker
from gemma_forge.harness.briefing.common import join
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role
from gemma_forge.text import shorten

BRIEFING_TOKENS = 4500


async def opening(role: Role, operations: Operations, *, has_tries: bool) -> str:
    if role is Role.ARCHITECT:
        lines = architect.history(operations.worklist)
    elif role is Role.WORKER:
        lines = await worker.assignment(operations)
    else:
        lines = auditor.opening(operations)
    told = shorten(join(lines), BRIEFING_TOKENS)
    return join([told, next_call(role, operations, has_tries=has_tries)])


def next_call(
    role: Role, operations: Operations, *, has_tries: bool, refused: bool = False, repeats: int = 0
) -> str:
    change, assignment = operations.open_change, operations.assignment
    if role is Role.ARCHITECT:
        return architect.scan_summary(operations)
    if role is Role.WORKER and assignment:
        if not refused and any(operations.worklist[r].ready_fix for r in assignment.rule_ids):
            return "Call apply_vendor_fix."
        return cues.next_fix(operations, has_tries=has_tries, repeats=repeats)
    if role is Role.AUDITOR and change:
        return auditor.verdicts(change, operations) if change.health else "Call check_health."
    return ""
