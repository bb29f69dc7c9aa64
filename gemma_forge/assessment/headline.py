"""What every result leads with: the count of requirements, and the open ones."""

from pathlib import Path

from pydantic import BaseModel

from gemma_forge.assessment import open_requirements
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.open_requirements import OpenRequirement
from gemma_forge.assessment.review_notes import assessed
from gemma_forge.assessment.tally import Count
from gemma_forge.record.enums import Standard
from gemma_forge.record.state import HostState


class Headline(BaseModel, frozen=True):
    """The fields that a run's summary, a scan and a plan share. They are keys of the JSON."""

    standard: Standard = Standard.STIG
    requirements: Count | None = None  # None before the first scan
    open_requirements: list[OpenRequirement] = []

    @property
    def count_sentence(self) -> str:
        return self.requirements.sentence(self.standard) if self.requirements else ""


def of(found: Assessment | None) -> Headline:
    if not found:
        return Headline()
    return Headline(
        standard=found.standard,
        requirements=found.tally.count,
        open_requirements=open_requirements.listed(found),
    )


def of_host(state: HostState, state_dir: Path) -> Headline:
    return of(assessed(state, state_dir))
