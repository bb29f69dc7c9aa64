"""Read the rules' results from the scanner's XML. Nothing else may say that a rule passes."""

import bz2
from collections import Counter

from lxml import etree

from gemma_forge.errors import ForgeError
from gemma_forge.protocol.results import Result, Results, combined

SSG_PREFIX = "xccdf_org.ssgproject.content_rule_"


class ScanError(ForgeError):
    """The scanner gave no results."""


def short_id(rule_id: str) -> str:
    """Shorten an id such as `xccdf_org.ssgproject.content_rule_accounts_tmout` to its end."""
    return rule_id.split("_rule_", 1)[-1] if rule_id.startswith("xccdf_") else rule_id


def parse_xml(data: bytes) -> etree._Element:
    """Parse XML that the scanner wrote or has read. For a user's files, see `scap.files`."""
    try:
        return etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))
    except etree.XMLSyntaxError as error:
        raise ScanError(
            f"The scanner wrote broken XML: {error}.", "Check that /run on the target has room."
        ) from error


def parse_content(data: bytes) -> etree._Element:
    """Parse a datastream, which may be compressed with bzip2."""
    return parse_xml(bz2.decompress(data) if data.startswith(b"BZh") else data)


def read_results(document: etree._Element) -> Results:
    """Return the result of each rule that the scan selected."""
    found = (
        pair for test in document.iterfind("{*}TestResult") for pair in results_in(test).items()
    )
    return {rule_id: result for rule_id, result in found if result is not Result.NOT_SELECTED}


def results_in(test: etree._Element) -> Results:
    """Return the results in one TestResult element. Several for one rule are combined."""
    results: dict[str, Result] = {}
    for element in test.iterfind("{*}rule-result"):
        rule_id = short_id(element.get("idref", ""))
        result = Result(element.findtext("{*}result", "").strip().lower())
        results[rule_id] = combined(results.get(rule_id), result)
    return results


def counts(results: Results) -> dict[str, int]:
    """Count the rules by result. `notselected` is left out if no rule has it."""
    tally = Counter(results.values())
    return {r.value: tally[r] for r in Result if tally[r] or r is not Result.NOT_SELECTED}
