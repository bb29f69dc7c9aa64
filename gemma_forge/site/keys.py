"""What is known of the site file's keys, and of the requirements that a person reviews."""

import functools
import tomllib
from importlib import resources

from pydantic import BaseModel

from gemma_forge.scap.products import rhel9


class SiteKey(BaseModel, frozen=True, extra="forbid"):
    about: str
    example: str
    rules: tuple[str, ...]
    values: tuple[str, ...] = ()
    script: str | None = None
    decides: tuple[str, ...] = ()
    needs_reboot: bool = False


class ManualReview(BaseModel, frozen=True, extra="forbid"):
    about: str
    command: str | None = None


class ByHand(BaseModel, frozen=True, extra="forbid"):
    rules: tuple[str, ...]
    words: str
    text: str = ""


def _text(*path: str) -> str:
    return resources.files(__package__).joinpath(*path).read_text()


@functools.cache
def by_name() -> dict[str, SiteKey]:
    return {name: SiteKey(**table) for name, table in tomllib.loads(_text("keys.toml")).items()}


@functools.cache
def manual_reviews() -> dict[str, ManualReview]:
    """By STIG ID."""
    tables = rhel9.read_table("review_commands.toml")
    return {stig_id: ManualReview(**table) for stig_id, table in tables.items()}


@functools.cache
def by_hand() -> dict[str, ByHand]:
    """By rule."""
    listed = (ByHand(**table) for table in tomllib.loads(_text("by_hand.toml"))["step"])
    return {rule_id: step for step in listed for rule_id in step.rules}


def built_in(name: str) -> str:
    return _text("built_in", name).removeprefix("#!/bin/bash\n")


def benchmark_fix(stig_id: str) -> str | None:
    if not (entry := _benchmark_fixes().get(stig_id)):
        return None
    values = (f"{name}='{value}'\n" for name, value in entry.items() if name != "script")
    return "".join(values) + built_in(entry["script"])


@functools.cache
def _benchmark_fixes() -> dict[str, dict[str, str]]:
    return rhel9.read_table("benchmark_fixes.toml")
