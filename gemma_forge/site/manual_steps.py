"""What a person must do where no script can: review a requirement, or fix a rule by hand."""

import functools
import hashlib
import re
import tomllib
from importlib import resources

from pydantic import BaseModel

from gemma_forge import text
from gemma_forge.scap.products import rhel9
from gemma_forge.site.answers import EVIDENCE_DIGITS, Status

_EVIDENCE_TOKENS = 500


class ManualReview(BaseModel, frozen=True, extra="forbid"):
    """A requirement that the scanner leaves to a person."""

    about: str
    command: str | None = None  # it only reads, and prints what the reviewer needs
    # Patterns for output that decides the requirement. The first that is found counts.
    not_applicable: re.Pattern[str] | None = None
    not_a_finding: re.Pattern[str] | None = None
    open: re.Pattern[str] | None = None
    allows_exception: bool = False  # DISA's text accepts one that is documented

    def decide(self, evidence: str) -> Status | None:
        """Return the status that recorded evidence shows, if it is of this command and decides."""
        head = f"$ {self.command}\n"
        for status in (Status.NOT_APPLICABLE, Status.NOT_A_FINDING, Status.OPEN):
            pattern = getattr(self, status)
            if pattern and evidence.startswith(head) and pattern.search(evidence[len(head) :]):
                return status
        return None


class ByHand(BaseModel, frozen=True, extra="forbid"):
    """Advice for rules that no script can close."""

    rules: tuple[str, ...]
    words: str
    text: str = ""  # commands, or a waiver, for the reader to copy
    needs_reinstall: bool = False  # or an outage that is much like one


def as_evidence(command: str, output: str) -> str:
    """Write a command with its output, as the record and the checklist have it.

    Output that is cut gets a digest, so that an answer lapses when the missing part changes.
    """
    shown = text.shorten(output, _EVIDENCE_TOKENS)
    if shown.strip() != output.strip():
        digest = hashlib.sha256(output.encode(errors="replace")).hexdigest()[:EVIDENCE_DIGITS]
        shown += f"\n(The whole output has the digest {digest}.)"
    return f"$ {command}\n{shown or '(no output)'}"


@functools.cache
def reviews() -> dict[str, ManualReview]:
    """Return the requirements that a person reviews, by STIG ID."""
    tables = rhel9.read_table("review_commands.toml")
    return {stig_id: ManualReview(**table) for stig_id, table in tables.items()}


@functools.cache
def by_hand() -> dict[str, ByHand]:
    """Return the advice in `by_hand.toml`, by rule id."""
    tables = tomllib.loads((resources.files(__package__) / "by_hand.toml").read_text())
    steps = (ByHand(**table) for table in tables["step"])
    return {rule_id: step for step in steps for rule_id in step.rules}
