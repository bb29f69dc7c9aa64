"""A reviewer's answer to a requirement that no scanner decides."""

import re
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import yaml

from gemma_forge.site.yaml_nodes import NodeReader

SHAPE = "Give each answer `stig_id`, `status`, `comment`, `reviewer` and `expires`."
_FIELDS = ("stig_id", "status", "comment", "reviewer", "expires")
_OTHER_NAMES = {"comments": "comment", "expiry": "expires"}


class Status(StrEnum):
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
    stig_id: str
    status: Status
    comment: str
    reviewer: str
    expires: date  # the last day on which it holds

    @property
    def has_expired(self) -> bool:
        return self.expires < date.today()

    def __str__(self) -> str:
        return f"Reviewed by {self.reviewer}, valid until {self.expires}: {self.comment}"


def read(reader: NodeReader, listed: yaml.Node) -> tuple[Answer, ...]:
    found: dict[str, Answer] = {}
    for node in listed.value if isinstance(listed, yaml.SequenceNode) else [listed]:
        answer = _answer(reader, node)
        if found.setdefault(answer.stig_id, answer) != answer:
            raise reader.fault(node, f"{answer.stig_id} has two answers", "Keep one of them.")
    return tuple(found.values())


def _answer(reader: NodeReader, node: yaml.Node) -> Answer:
    fields = reader.entry(node, "answer", _FIELDS, _OTHER_NAMES)
    stig_id = reader.text(fields["stig_id"]).upper()
    if not re.fullmatch(r"[A-Z0-9]{4}-\d\d-\d{6}", stig_id, re.ASCII):
        cure = "Write it like RHEL-09-231190."
        raise reader.fault(fields["stig_id"], f"{stig_id[:40]!r} is not a STIG ID", cure)
    written = reader.text(fields["status"])
    if not (status := _SPELLINGS.get(re.sub(r"[ _/-]", "", written.lower()))):
        cure = "Write not_a_finding, not_applicable or open."
        raise reader.fault(fields["status"], f"{written[:40]!r} is not a status", cure)
    comment, reviewer = reader.prose(fields["comment"]), reader.prose(fields["reviewer"])
    return Answer(stig_id, status, comment, reviewer, reader.day(fields["expires"]))
