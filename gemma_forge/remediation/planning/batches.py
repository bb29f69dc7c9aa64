"""Split a reverted batch, until the fix that did the harm is found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gemma_forge.record.blame import culprit_of, unblamed_rules, was_judged
from gemma_forge.record.change import Change


@dataclass(frozen=True)
class Batches:
    """The parts into which a run's reverted batches are split, and that are still to be tried."""

    parts: Mapping[str, list[str]] = field(default_factory=dict)  # each part's rules, by its name
    suspects: frozenset[str] = frozenset()  # rules in those parts, one of which did harm

    @classmethod
    def after(cls, changes: Iterable[Change]) -> "Batches":
        """Work out the parts from a run's judged changes, oldest first."""
        batches = cls()
        for change in changes:
            if was_judged(change) and (batches.parts or unblamed_rules(change)):
                batches = batches._split(change)
        return batches

    def _split(self, change: Change) -> "Batches":
        """Return the parts after one more change.

        If the harmful fix is known, all the other fixes form one part. If not, the batch is cut in
        half.
        """
        left, name = unblamed_rules(change), f"change{change.number}"
        older = {n: [r for r in part if r not in change.rule_ids] for n, part in self.parts.items()}
        if culprit_of(change):
            parts = {f"{name}_rest": [*left, *(r for part in older.values() for r in part)]}
            suspects = frozenset[str]()
        else:
            middle = len(left) // 2
            parts = {f"{name}_part_a": left[:middle], f"{name}_part_b": left[middle:], **older}
            suspects = self.suspects.difference(change.rule_ids).union(left if change.harm else ())
        return Batches({name: part for name, part in parts.items() if part}, suspects)
