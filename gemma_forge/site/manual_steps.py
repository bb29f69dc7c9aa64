"""What a person must do where no script can: review a requirement, or fix a rule by hand."""

import functools
import tomllib
from importlib import resources

from pydantic import BaseModel

from gemma_forge.scap.products import rhel9


class ManualReview(BaseModel, frozen=True, extra="forbid"):
    """A requirement that the scanner leaves to a person."""

    about: str
    command: str | None = None  # it only reads, and prints what the reviewer needs


class ByHand(BaseModel, frozen=True, extra="forbid"):
    """Advice for rules that no script can close."""

    rules: tuple[str, ...]
    words: str
    text: str = ""  # commands, or a waiver, for the reader to copy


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
