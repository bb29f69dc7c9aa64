"""Find the Worker's kept fix of a similar rule, to show as an example."""

from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.scap.content.rules import Rule

_LEAST_LIKENESS = 0.3


def most_similar_closed(worklist: Worklist, task: Task) -> Task | None:
    """Return the most similar rule that a fix of the Worker's has closed on this host, if any."""
    closed = (
        other
        for other in worklist.tasks.values()
        if other is not task and other.state.fixed_by and other.state.fixed_by.script
    )
    best = max(closed, key=lambda other: _likeness(task.rule, other.rule), default=None)
    return best if best and _likeness(task.rule, best.rule) >= _LEAST_LIKENESS else None


def _likeness(one: Rule, other: Rule) -> float:
    """Return the share of two rules' traits that both have (the Jaccard index)."""
    ours, theirs = _traits(one), _traits(other)
    return len(ours & theirs) / len(ours | theirs)


def _traits(rule: Rule) -> set[str]:
    """Return the words of a rule's id, and the paths and programs that it is about."""
    programs = (f"program {wanted.program}" for wanted in rule.spec.wanted)
    return {*rule.id.split("_"), *rule.spec.paths, *programs}
