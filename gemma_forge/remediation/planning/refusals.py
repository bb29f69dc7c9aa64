"""Refuse the calls that the work so far rules out. Each function raises RefusalError."""

from collections.abc import Sequence

from gemma_forge.errors import RefusalError
from gemma_forge.protocol.wording import some
from gemma_forge.remediation.planning import offers
from gemma_forge.remediation.planning.worklist import NO_TRIES_LEFT, Worklist


class SelectionError(RefusalError):
    """A rule cannot be worked on. Asking again would not change that."""

    def __init__(self, rule_id: str, why: str) -> None:
        super().__init__(f"{rule_id} {why}. Defer it.")
        self.rule_id, self.why = rule_id, why


def check_selection(worklist: Worklist, rule_ids: Sequence[str]) -> None:
    """Refuse rules that can only be deferred, or that must wait for others."""
    is_offered = any(set(offer.rule_ids) == set(rule_ids) for offer in offers.on_offer(worklist))
    for rule_id in rule_ids:
        if why := worklist.why_hopeless(rule_id):
            raise SelectionError(rule_id, why)
        if not is_offered and (waiting := worklist.waits_for(rule_id, rule_ids)):
            raise RefusalError(f"{rule_id} must wait for {some(waiting, 3)}.")


def check_tries_left(worklist: Worklist, rule_id: str) -> None:
    if not worklist.tries_left(worklist[rule_id]):
        raise RefusalError(f"{rule_id} {NO_TRIES_LEFT}.")


def check_all_tried(worklist: Worklist) -> None:
    """Refuse to finish while an open rule has not been tried."""
    tasks = (worklist[rule_id] for rule_id in worklist.open_rules())
    if untried := [task.rule.id for task in tasks if task.is_untried and not task.blocked]:
        raise RefusalError(f"Untried rules remain: {some(untried, 3)}.")


def check_reason(reason: str) -> None:
    if not reason.strip():
        raise RefusalError("Give the reason: the host's owner will read it.")
