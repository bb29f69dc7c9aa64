"""Work out what a change shows about each of its fixes.

A batch is reverted as a whole, although usually one fix is at fault. These functions separate the
fixes that failed from those that were only in the same batch.
"""

from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Actor


def was_judged(change: Change) -> bool:
    """Tell whether the change ended because of its fixes.

    An interlock also reverts a change when the time or the Auditor's turns run out, and that says
    nothing against the fixes.
    """
    if change.state is State.REVERTED and change.verdict.actor is Actor.INTERLOCK:
        return change.harm is not None
    return change.state not in (State.ABANDONED, State.UNDONE)


def culprit_of(change: Change) -> str | None:
    """Return the rule whose fix broke the host, if that is known of a batch."""
    return change.evidence.first_harm if change.harm else None


def was_cut_short_before(change: Change, rule_id: str) -> bool:
    """Tell whether harm ended the batch before this rule's fix had its turn."""
    return bool(culprit_of(change)) and not change.run_for(rule_id)


def local_obstacle(change: Change, rule_id: str) -> str | None:
    """Say what on this host kept the rule's fix from being kept, as words to follow "the fix".

    That is a forbidden side effect, or another setting that overrides the fix's.
    """
    run = change.run_for(rule_id)
    if not run or change.worked_for(rule_id):
        return None
    if run.overreach:
        return f"goes beyond its rule: it {'; and it '.join(run.overreach[:2])}"
    why = change.evidence.overridden.get(rule_id)
    return f"is not in force: {why}" if why else None


def unblamed_rules(change: Change) -> list[str]:
    """List the rules of a reverted batch whose fixes may each be sound on their own."""
    if change.state is State.KEPT or change.script:
        return []
    if culprit := culprit_of(change):
        return [rule_id for rule_id in change.applied if rule_id != culprit]
    if change.harm:
        suspects = change.applied
    else:
        suspects = [r for r in change.effective if not local_obstacle(change, r)]
    return suspects if len(suspects) > 1 else []


def is_spared(change: Change, rule_id: str) -> bool:
    """Tell whether the batch was judged and reverted with nothing against the rule's fix."""
    return was_judged(change) and rule_id in unblamed_rules(change)


def counts_as_try(change: Change, rule_id: str) -> bool:
    """Tell whether the rule's own fix was judged, and not only the batch that it was in."""
    is_judged = change.state is not State.OPEN and was_judged(change)
    return is_judged and rule_id not in unblamed_rules(change)


def failed_for(change: Change, rule_id: str) -> bool:
    """Tell whether the rule's own fix was judged, and did not close the rule."""
    return counts_as_try(change, rule_id) and not change.worked_for(rule_id)
