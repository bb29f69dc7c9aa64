"""DISA's two names for a requirement: its rule number (SV-257777) and its STIG ID.

Content for RHEL's derivatives has only the numbers. A number stays through a rule's revisions, and
also when DISA gives the requirement another STIG ID.
"""

import functools
import re
import tomllib
from collections.abc import Iterable
from importlib import resources
from typing import Any

from lxml import etree

STIG = "RHEL-09"
_STIG_ID = re.compile(r"[A-Z0-9]{4}-\d\d-\d{6}")
_RULE_ID = re.compile(r"(SV-\d+)r\d+_rule")


def numbers_in(names: Iterable[str]) -> tuple[str, ...]:
    """Of DISA's rule ids, without their revisions."""
    return tuple(dict.fromkeys(found[1] for name in names if (found := _RULE_ID.fullmatch(name))))


def rule_numbers_of(rule: etree._Element) -> tuple[str, ...]:
    return numbers_in(_names(rule))


def stig_ids_of(rule: etree._Element) -> tuple[str, ...]:
    known = _by_number()
    own = tuple(filter(_STIG_ID.fullmatch, _names(rule)))
    return own or tuple(known[number] for number in rule_numbers_of(rule) if number in known)


def _names(rule: etree._Element) -> list[str]:
    """SSG has them as references. DISA has the STIG ID as the rule's version."""
    named = (*rule.iterfind("{*}reference"), *rule.iterfind("{*}version"))
    return [(element.text or "").strip() for element in named]


def severity_of(stig_id: str) -> str | None:
    """DISA's own, which the content's rules do not always share."""
    return _severities().get(stig_id)


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / "stig_ids.toml").read_text())


@functools.cache
def _by_number() -> dict[str, str]:
    return {f"SV-{number}": f"{STIG}-{own}" for number, own in _table()[STIG]}


@functools.cache
def _severities() -> dict[str, str]:
    named = {f"{STIG}-{own}": name for name in ("high", "low") for own in _table()[name]}
    return dict.fromkeys(_by_number().values(), "medium") | named
