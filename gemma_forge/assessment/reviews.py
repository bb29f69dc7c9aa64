"""Give a requirement its final status, from its verdict and from what people have decided."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gemma_forge.record.enums import Standard
from gemma_forge.record.verdicts import Verdict
from gemma_forge.site.answers import Answer, Status


class SetByHand(NamedTuple):
    """A status that a person has chosen in a checklist, which was then merged."""

    status: Status
    comment: str


@dataclass(frozen=True)
class Reviews:
    """What people have decided about one host's requirements, by STIG ID."""

    answers: Mapping[str, Answer] = field(default_factory=dict)  # of the site file
    outdated: Collection[str] = ()  # answers whose requirement DISA has rewritten since
    by_hand: Mapping[str, SetByHand] = field(default_factory=dict)

    @property
    def opened(self) -> set[str]:
        """Return the requirements that a person calls Open."""
        answered = {i for i, one in self.answers.items() if one.status is Status.OPEN}
        return answered | {i for i, one in self.by_hand.items() if one.status is Status.OPEN}

    def unlisted(self, standard: Standard, listed: Container[str]) -> dict[str, Verdict]:
        """Return a verdict for each STIG ID that a person calls Open, and that is not listed.

        Without a manual such an Open must count, as it may be of another release of the STIG.
        """
        names = sorted(self.opened) if standard is Standard.STIG else []
        unscanned = Verdict("", Status.NOT_REVIEWED, takes_answer=True)
        return {name: unscanned for name in names if name not in listed}

    def status(self, stig_id: str, verdict: Verdict) -> Status:
        """Return the final status. A person's Open always stands, and a failed check does too."""
        status = self.answered(stig_id, verdict) or verdict.status
        chosen = self.by_hand.get(stig_id)
        if chosen and (chosen.status is Status.OPEN or status is Status.NOT_REVIEWED):
            return chosen.status
        return status

    def answered(self, stig_id: str, verdict: Verdict) -> Status | None:
        """Return the status from the site's answer, if there is one and it counts."""
        if not (answer := self.answers.get(stig_id)):
            return None
        counts = answer.status is Status.OPEN or not self.why_not(answer, verdict)
        return answer.status if counts else None

    def why_not(self, answer: Answer, verdict: Verdict) -> str | None:
        """Say why an answer cannot close its requirement, or return None if it can."""
        if not verdict.takes_answer:
            return "the scan decides this requirement"
        if answer.has_expired:
            return f"it expired on {answer.expires}"
        if answer.evidence and answer.evidence != verdict.evidence:
            return "the evidence that it was given for has changed"
        return "DISA's text has changed since" if answer.stig_id in self.outdated else None
