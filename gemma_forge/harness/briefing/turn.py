"""How a role's turn opens, and how each of its messages ends."""

from gemma_forge.harness.briefing import architect, auditor, cues, worker
from gemma_forge.harness.briefing.common import join
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role
from gemma_forge.text import shorten

BRIEFING_TOKENS = 4500


async def opening(operations: Operations, wording: Wording, *, has_tries: bool) -> str:
    """Return the message with which the turn of the wording's role begins."""
    if wording.role is Role.ARCHITECT:
        told = architect.history(operations.worklist, wording)
    elif wording.role is Role.WORKER:
        told = await worker.assignment(operations, wording)
    else:
        told = auditor.opening(operations, wording)
    ending = next_call(operations, wording, has_tries=has_tries)
    return join([shorten(told, BRIEFING_TOKENS), ending])


def next_call(
    operations: Operations, wording: Wording, *, has_tries: bool, repeats: int = 0
) -> str:
    """Return the cue for the present situation. A call that it names is always accepted."""
    if wording.role is Role.ARCHITECT:
        return architect.scan_summary(operations, wording)
    if wording.role is Role.WORKER and operations.assignment:
        return wording.cue(cues.next_fix(operations, has_tries=has_tries, repeats=repeats))
    if wording.role is Role.AUDITOR and operations.change_to_judge:
        return wording.cue(auditor.next_call(operations.change_to_judge, operations))
    return ""
