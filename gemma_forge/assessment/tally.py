"""Count a host's requirements by status and category. No other module does that."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from gemma_forge.assessment.reviews import Reviews
from gemma_forge.record.enums import Standard
from gemma_forge.record.verdicts import Verdict, Verdicts
from gemma_forge.site.answers import Status

CATEGORIES = {"high": "I", "medium": "II", "low": "III"}  # by severity
_CORA_WEIGHTS = {"I": 10, "II": 4, "III": 1}
_CORA_LOW_SHARE, _CORA_HIGH, _CORA_VERY_HIGH = 0.05, 10, 20


def category_of(severity: str) -> str:
    """Return DISA's category for a severity. An unknown one counts as CAT II."""
    return CATEGORIES.get(severity, "II")


class Count(BaseModel, frozen=True):
    """The numbers that every output leads with. The fields are keys of the JSON."""

    open: int = 0
    not_reviewed: int = 0
    cat_1: int = 0  # of the open ones. CIS has no categories.
    cat_2: int = 0
    cat_3: int = 0

    @property
    def by_category(self) -> dict[str, int]:
        return {"I": self.cat_1, "II": self.cat_2, "III": self.cat_3}

    def sentence(self, standard: Standard) -> str:
        if standard is Standard.CIS:
            return f"CIS recommendations: {self.open} open, {self.not_reviewed} not reviewed"
        split = ", ".join(f"{number} CAT {name}" for name, number in self.by_category.items())
        return f"Requirements: {self.open} open ({split}), {self.not_reviewed} not reviewed"


class Cora(BaseModel, frozen=True):
    """The risk score of a Cyber Operational Readiness Assessment. Lower is better."""

    score: float  # in percent
    rating: str


@dataclass(frozen=True)
class Tally:
    """The requirements that are not closed, by id, and how many there are in all."""

    standard: Standard
    open: Mapping[str, Verdict]
    not_reviewed: Mapping[str, Verdict]
    totals: Mapping[str, int]  # by category

    @classmethod
    def of(cls, verdicts: Verdicts, reviews: Reviews) -> "Tally":
        names = sorted({*verdicts.unsettled, *reviews.answers, *reviews.by_hand})
        by_status: dict[Status, dict[str, Verdict]] = {status: {} for status in Status}
        for name in names:
            if verdict := verdicts.find(name):
                by_status[reviews.status(name, verdict)][name] = verdict
        totals = _by_category(verdicts.unsettled)
        for severity, settled in verdicts.settled.items():
            totals[category_of(severity)] += len(settled)
        return cls(
            verdicts.standard, by_status[Status.OPEN], by_status[Status.NOT_REVIEWED], totals
        )

    @property
    def count(self) -> Count:
        found = _by_category(self.open if self.standard is Standard.STIG else {})
        return Count(
            open=len(self.open),
            not_reviewed=len(self.not_reviewed),
            cat_1=found["I"],
            cat_2=found["II"],
            cat_3=found["III"],
        )

    @property
    def cora(self) -> Cora | None:
        """Weigh each category's share of open and unreviewed requirements, as STIG Manager does."""
        unmet = _by_category({**self.open, **self.not_reviewed})
        shares = {name: unmet[name] / total for name, total in self.totals.items() if total}
        if self.standard is not Standard.STIG or not shares:
            return None
        weighted = sum(share * _CORA_WEIGHTS[name] for name, share in shares.items())
        score = 100 * weighted / sum(map(_CORA_WEIGHTS.__getitem__, shares))
        if not unmet["I"] and max(shares.values()) < _CORA_LOW_SHARE:
            rating = "Low" if score else "Very Low"
        elif score < _CORA_HIGH:
            rating = "Moderate"
        else:
            rating = "High" if score < _CORA_VERY_HIGH else "Very High"
        return Cora(score=round(score, 1), rating=rating)

    def __str__(self) -> str:
        return self.count.sentence(self.standard)


def _by_category(verdicts: Mapping[str, Verdict]) -> Counter[str]:
    return Counter(category_of(verdict.severity) for verdict in verdicts.values())
