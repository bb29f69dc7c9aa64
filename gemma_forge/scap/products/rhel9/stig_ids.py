"""Find DISA's two names for a requirement: its rule number (SV-257777) and its STIG ID.

Content for RHEL's derivatives has only the numbers. A number stays the same when a rule is revised,
and also when DISA gives the requirement another STIG ID.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lxml import etree

from gemma_forge.scap.products.rhel9 import RHEL9, read_table

_PREFIX = RHEL9.stig_id_prefix
_STIG_ID = re.compile(r"[A-Z0-9]{4}-\d\d-\d{6}", re.ASCII)
_RULE_ID = re.compile(r"(SV-\d+)r\d+_rule")


def is_stig_id(name: str) -> bool:
    """Tell whether the name has the form of a STIG ID, such as RHEL-09-231190."""
    return bool(_STIG_ID.fullmatch(name))


def numbers_in(names: Iterable[str]) -> tuple[str, ...]:
    """Return the rule number in each name that is a rule id of DISA's, such as SV-257777r1_rule."""
    return tuple(dict.fromkeys(found[1] for name in names if (found := _RULE_ID.fullmatch(name))))


def rule_numbers_of(rule: etree._Element) -> tuple[str, ...]:
    """Return the rule numbers that an XCCDF rule cites."""
    return numbers_in(_names(rule))


def stig_ids_of(rule: etree._Element) -> tuple[str, ...]:
    """Return the STIG IDs that an XCCDF rule cites, or else those of its rule numbers."""
    known = _by_number()
    own = tuple(filter(is_stig_id, _names(rule)))
    return own or tuple(known[number] for number in rule_numbers_of(rule) if number in known)


def still_in_use(stig_ids: Sequence[str], rule_numbers: Sequence[str]) -> Sequence[str]:
    """Return a rule's STIG IDs without those that DISA has retired.

    The content goes on citing a retired id, but not its rule number. An id that is newer than the
    table comes with a number that the table lacks, and so it stays.
    """
    if not rule_numbers or not all(number in _by_number() for number in rule_numbers):
        return stig_ids
    return [one for one in stig_ids if one in all_severities()] or stig_ids


def _names(rule: etree._Element) -> list[str]:
    """List a rule's references, where SSG has DISA's names, and its version, where DISA has."""
    named = (*rule.iterfind("{*}reference"), *rule.iterfind("{*}version"))
    return [(element.text or "").strip() for element in named]


def other_names(stig_ids: Iterable[str], rule_numbers: Iterable[str]) -> tuple[str, ...]:
    """List the names by which people may ask for a rule beside its id: STIG IDs and V-numbers."""
    stig_ids = tuple(stig_ids)
    numbers = (*(number.removeprefix("S") for number in rule_numbers), *map(v_number, stig_ids))
    return (*stig_ids, *dict.fromkeys(filter(None, numbers)))


def v_number(stig_id: str) -> str | None:
    """Return a requirement's V-number. It has the digits of the rule number."""
    return _v_numbers().get(stig_id)


def rule_number_for(name: str) -> str | None:
    """Return the rule number for a V-number or a rule id of DISA's, as a person may write them."""
    found = re.fullmatch(r"(?i)S?V-(\d+)(r\d+(_rule)?)?", name)
    return f"SV-{found[1]}" if found else None


def stig_id_for(name: str) -> str | None:
    """Return the STIG ID for a V-number or a rule id of DISA's, if the table has it."""
    number = rule_number_for(name)
    return _by_number().get(number) if number else None


def all_severities() -> Mapping[str, str]:
    """Return the severity of each requirement of the STIG, by STIG ID.

    These are DISA's. The content's rules may have others.
    """
    return _severities()


@functools.cache
def _table() -> dict[str, Any]:
    return read_table("stig_ids.toml")


@functools.cache
def _by_number() -> dict[str, str]:
    return {f"SV-{number}": f"{_PREFIX}-{own}" for number, own in _table()[_PREFIX]}


@functools.cache
def _v_numbers() -> dict[str, str]:
    return {stig_id: number.removeprefix("S") for number, stig_id in _by_number().items()}


@functools.cache
def _severities() -> dict[str, str]:
    named = {f"{_PREFIX}-{own}": name for name in ("high", "low") for own in _table()[name]}
    return dict.fromkeys(_by_number().values(), "medium") | named
