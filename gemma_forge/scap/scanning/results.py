"""Typed results from the scanner's XML. Nothing else may say that a rule passes."""

import bz2
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

from lxml import etree

from gemma_forge.errors import ForgeError

SSG_PREFIX = "xccdf_org.ssgproject.content_rule_"


class Result(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    UNKNOWN = "unknown"
    NOT_APPLICABLE = "notapplicable"
    NOT_CHECKED = "notchecked"
    NOT_SELECTED = "notselected"
    INFORMATIONAL = "informational"
    FIXED = "fixed"


Results = Mapping[str, Result]  # by short rule id

# A rule with several checks has several results. The first of these that it has counts.
_WORST_FIRST = (Result.FAIL, Result.ERROR, Result.UNKNOWN)


class ScanError(ForgeError):
    """The scanner gave no results."""


def short_id(rule_id: str) -> str:
    """`xccdf_org.ssgproject.content_rule_accounts_tmout` is `accounts_tmout`."""
    return rule_id.split("_rule_", 1)[-1] if rule_id.startswith("xccdf_") else rule_id


def parse_xml(data: bytes) -> etree._Element:
    try:
        return etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))
    except etree.XMLSyntaxError as error:
        raise ScanError(
            f"The scanner wrote broken XML: {error}.", "Check that /run on the target has room."
        ) from error


def parse_content(data: bytes) -> etree._Element:
    return parse_xml(bz2.decompress(data) if data.startswith(b"BZh") else data)


def read_results(document: etree._Element) -> Results:
    """The results of the rules that were selected."""
    found = (
        pair for test in document.iterfind("{*}TestResult") for pair in results_in(test).items()
    )
    return {rule_id: result for rule_id, result in found if result is not Result.NOT_SELECTED}


def results_in(test: etree._Element) -> Results:
    results: dict[str, Result] = {}
    for element in test.iterfind("{*}rule-result"):
        rule_id = short_id(element.get("idref", ""))
        result = Result(element.findtext("{*}result", "").strip().lower())
        both = (results.get(rule_id), result)
        results[rule_id] = next((worst for worst in _WORST_FIRST if worst in both), result)
    return results


def counts(results: Results) -> dict[str, int]:
    tally = Counter(results.values())
    return {r.value: tally[r] for r in Result if tally[r] or r is not Result.NOT_SELECTED}
