"""How a role's turn opens, and which call is due."""

from gemma_forge.harness.briefing import architect, auditor, cues, worker
from gemma_forge.harness.briefing.common import join
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role
from gemma_forge.text import shorten

BRIEFING_TOKENS = 4500


async def opening(role: Role, operations: Operations, *, has_tries: bool) -> str:
    """Return the message with which a role's turn begins."""
    if role is Role.ARCHITECT:
        lines = architect.history(operations.worklist)
    elif role is Role.WORKER:
        lines = await worker.assignment(operations)
    else:
        lines = auditor.opening(operations)
    told = shorten(join(lines), BRIEFING_TOKENS)
    return join([told, next_call(role, operations, has_tries=has_tries)])


def next_call(role: Role, operations: Operations, *, has_tries: bool, repeats: int = 0) -> str:
    """Name the call that is due. It is always one that the tools will accept."""
    if role is Role.ARCHITECT:
        return architect.scan_summary(operations)
    if role is Role.WORKER and operations.assignment:
        return cues.next_fix(operations, has_tries=has_tries, repeats=repeats)
    if role is Role.AUDITOR and operations.change_to_judge:
        return auditor.next_call(operations.change_to_judge, operations)
    return ""
