"""DISA's two names for a requirement: its rule number (SV-257777) and its STIG ID.

Content for RHEL's derivatives has only the numbers. A number stays through a rule's revisions, and
also when DISA gives the requirement another STIG ID.
"""

import functools
import re
import tomllib
from collections.abc import Iterable
from importlib import resources

from lxml import etree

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


@functools.cache
def _by_number() -> dict[str, str]:
    stigs = tomllib.loads((resources.files(__package__) / "stig_ids.toml").read_text())
    return {f"SV-{n}": f"{stig}-{own}" for stig, pairs in stigs.items() for n, own in pairs}
