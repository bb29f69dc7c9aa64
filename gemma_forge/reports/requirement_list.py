"""List all requirements of a host with their status, also those that never were findings.

The report's table has only findings. From this list its search answers for everything else.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.assessment import comments
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.protocol.results import Result
from gemma_forge.record.rule import RuleState
from gemma_forge.site.answers import Status

_STATUS_WORDS = {
    Status.NOT_A_FINDING: "passes",
    Status.OPEN: "is open",
    Status.NOT_APPLICABLE: "is not applicable",
    Status.NOT_REVIEWED: "is not reviewed",
}
_RESULT_WORDS = {
    Result.PASS: "passes",
    Result.FAIL: "fails",
    Result.NOT_APPLICABLE: "does not apply to this host",
    Result.NOT_CHECKED: "has no automatic check",
    Result.NOT_SELECTED: "is left out of the scan",
}


@dataclass(frozen=True)
class ListedRequirement:
    """One requirement, or a rule that belongs to none."""

    id: str
    v_number: str | None
    category: str | None
    title: str
    status: Status
    rules: Sequence[RuleState]
    review: str  # what a person has said of it, if that gives it its status
    is_counted: bool  # False for a rule that belongs to no requirement

    @property
    def status_words(self) -> str:
        """Complete a sentence that begins with its id."""
        return _STATUS_WORDS[self.status]

    @property
    def results(self) -> list[tuple[RuleState, str]]:
        """Return each rule with its result, as words to follow its id."""
        return [(r, _RESULT_WORDS.get(r.result, f"ends in {r.result}")) for r in self.rules]

    @property
    def was_closed(self) -> bool:
        """Tell whether it was a finding on this host, and is met now."""
        is_met = self.is_counted and self.status is Status.NOT_A_FINDING
        return is_met and any(r.has_failed and r.result is Result.PASS for r in self.rules)


def of_host(found: Assessment) -> list[ListedRequirement]:
    return [_listed(found, name) for name in sorted({*found.verdicts, *found.rules})]


def _listed(found: Assessment, name: str) -> ListedRequirement:
    verdict = found.verdicts.get(name)
    is_answered = verdict and found.reviews.answered(name, verdict)
    answer = f"The site file answers: {found.reviews.answers[name]}" if is_answered else ""
    return ListedRequirement(
        id=name,
        v_number=found.v_number(name),
        category=found.category(name),
        title=found.title(name),
        status=found.status(name),
        rules=found.rules.get(name, ()),
        review=comments.by_hand(found, name) or answer,
        is_counted=bool(verdict),
    )
