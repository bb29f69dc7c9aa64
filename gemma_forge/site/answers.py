"""Read the site file's `answers`: a reviewer's decisions on requirements that no scanner checks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Annotated, ClassVar

import yaml
from pydantic import AfterValidator, BeforeValidator

from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.scap.products.rhel9.stig_ids import is_stig_id, stig_id_for
from gemma_forge.site.schema import Day, Entries, Prose, SchemaError, Section, Text, display_text

EVIDENCE_DIGITS = 12
ADVICE = "Give each answer `stig_id`, `status`, `comment`, `reviewer` and `expires`."


class Status(StrEnum):
    """The status of a requirement in a checklist."""

    OPEN = "open"
    NOT_A_FINDING = "not_a_finding"
    NOT_APPLICABLE = "not_applicable"
    NOT_REVIEWED = "not_reviewed"


_SPELLINGS = {
    **dict.fromkeys(("open", "o"), Status.OPEN),
    **dict.fromkeys(("notafinding", "nf", "naf"), Status.NOT_A_FINDING),
    **dict.fromkeys(("notapplicable", "na"), Status.NOT_APPLICABLE),
}


@dataclass(frozen=True)
class Answer:
    """A reviewer's decision on one requirement."""

    stig_id: str
    status: Status
    comment: str
    reviewer: str
    expires: date  # the last day on which it holds
    evidence: str = ""  # the digest of the evidence that it was given for, if it is tied to that

    @property
    def has_expired(self) -> bool:
        return self.expires < date.today()

    def __str__(self) -> str:
        return f"Reviewed by {self.reviewer}, valid until {self.expires}: {self.comment}"


def _stig_id(written: str) -> str:
    stig_id = stig_id_for(written) or written.upper()
    if not is_stig_id(stig_id):
        raise SchemaError(
            f"{stig_id[:40]!r} is not a STIG ID or a known V-number",
            f"Write it like {RHEL9.stig_id_prefix}-231190.",
        )
    return stig_id


def _evidence(written: str) -> str:
    if not re.fullmatch(f"[0-9a-f]{{{EVIDENCE_DIGITS}}}", written.lower()):
        cure = "Copy the one that the checklist or `gemma-forge show` gives."
        raise SchemaError(f"{written[:40]!r} is not a digest of evidence", cure)
    return written.lower()


def _status(node: yaml.Node) -> Status:
    written = display_text(node)
    status = _SPELLINGS.get(re.sub(r"[ _/-]", "", written.lower()))
    if status is None:
        cure = "Write not_a_finding, not_applicable or open."
        raise SchemaError(f"{written[:40]!r} is not a status", cure)
    return status


class AnswerEntry(Section, frozen=True):
    """The schema of one answer in the site file."""

    noun: ClassVar[str] = "answer"
    synonyms: ClassVar[Mapping[str, str]] = {"comments": "comment", "expiry": "expires"}

    stig_id: Annotated[Text, AfterValidator(_stig_id)]
    status: Annotated[Status, BeforeValidator(_status)]
    comment: Prose
    reviewer: Prose
    expires: Day
    evidence: Annotated[Text, AfterValidator(_evidence)] = ""

    @property
    def answer(self) -> Answer:
        return Answer(**dict(self))


def _one_for_each_requirement(entries: tuple[AnswerEntry, ...]) -> tuple[AnswerEntry, ...]:
    """Drop an answer that is repeated word for word, and refuse two that differ."""
    by_stig_id: dict[str, AnswerEntry] = {}
    for entry in entries:
        if by_stig_id.setdefault(entry.stig_id, entry).answer != entry.answer:
            cause = f"{entry.stig_id} has two answers"
            raise SchemaError(cause, "Keep one of them.", entry.node_of("stig_id"))
    return tuple(by_stig_id.values())


AnswerEntries = Annotated[Entries[AnswerEntry], AfterValidator(_one_for_each_requirement)]
