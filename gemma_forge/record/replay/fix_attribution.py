"""Find the fix that closed a rule which had no fix of its own."""

from collections.abc import Sequence

from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.record.change import Change
from gemma_forge.record.rule import ClosedBy, RuleState

_SHORTEST_WORD = 3
# If the fixes are of several changes, none is named unless it has at least this score.
_LEAST_LIKENESS = (False, 2)


def find(rule: RuleState, fixes: Sequence[tuple[Change, KeptFix]]) -> ClosedBy | None:
    """Pick the fix that most likely closed a rule, which failed before these and passes now.

    The likeliest fix wrote a file that the rule names, and has most words of the rule's id in its
    lines. Fixes that are equally likely are all named.
    """
    scored = [(_likeness(rule, c, fix.rule_ids[0]), c, fix.rule_ids[0]) for c, fix in fixes]
    if not scored:
        return None
    best, change, _ = max(reversed(scored), key=lambda found: found[0])
    if best < _LEAST_LIKENESS and any(other is not change for other, _ in fixes):
        return None
    return ClosedBy(change, [name for score, c, name in scored if score == best and c is change])


def _likeness(rule: RuleState, change: Change, fix_of: str) -> tuple[bool, int]:
    """Score a fix: whether it wrote one of the rule's files, and how many words it shares."""
    run = change.run_for(fix_of)
    assert run
    wrote_its_file = any(path.startswith(rule.facts.files) for path in run.touched)
    edits = (line for diff in run.diffs or () for line in diff.lines or () if line[:1] in "+-")
    said = "\n".join([fix_of, *edits]).lower()
    words = (word for word in rule.id.lower().split("_") if len(word) >= _SHORTEST_WORD)
    return wrote_its_file, sum(word in said for word in words)
