"""Find the ways in which a failing rule could pass, from the scanner's OVAL results.

A check is a tree of ANDs and ORs over tests. Each way is one set of tests whose results must
change. The ways are ranked by effort, so that the intended fix comes first.
"""

import itertools
import re
from collections.abc import Iterable

from lxml import etree

from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval.conditions import Condition, Unmet, Way
from gemma_forge.scap.oval.failed_tests import condition_of
from gemma_forge.scap.oval.results_file import OvalResults

MOST_WAYS = 2
_WAYS_WEIGHED = 6
_DETOUR = 2  # a way that takes this much more effort than the nearest is not offered


def unmet(results: OvalResults, definition_id: str, rule: Rule) -> Unmet:
    """Return the few ways of least effort in which this check could pass."""
    if (outcome := results.outcomes.get(definition_id)) is None:
        return Unmet()
    ways = [way for way in _Search(results, rule).ways(outcome, wanted=True) if way]
    distinct: dict[frozenset[str], Way] = {}
    for way in (way for way in ways if _effort(way) < _effort(ways[0]) + _DETOUR):
        distinct.setdefault(frozenset(map(_gist, way)), way)
    return Unmet(tuple(distinct.values())[:MOST_WAYS])


def _gist(condition: Condition) -> str:
    """Return what a condition asks for, without its file: the same line elsewhere is no new way."""
    return re.sub(r"\W", "", condition.line) or condition.need


def _effort(way: Way) -> float:
    return sum(condition.effort for condition in way)


class _Search:
    def __init__(self, results: OvalResults, rule: Rule) -> None:
        self._results, self._rule = results, rule

    def ways(self, node: etree._Element, *, wanted: bool) -> list[Way]:
        """List the ways to give this node of the check the result that is `wanted`."""
        if node.get("result") == str(wanted).lower():
            return [()]
        wanted ^= node.get("negate") == "true"
        if test_id := node.get("test_ref"):
            return [(condition_of(self._results, test_id, self._rule, wanted=wanted),)]
        if definition_id := node.get("definition_ref"):
            return self.ways(self._results.outcomes[definition_id], wanted=wanted)
        branches = [self.ways(branch, wanted=wanted) for branch in node.iterfind("*")]
        if (node.get("operator", "AND") == "AND") != wanted:
            # One branch is enough. In a tie the last wins, since the content puts exemptions first.
            return _nearest(way for ways in reversed(branches) for way in ways if way)
        found: list[Way] = [()]
        for ways in branches:
            found = _nearest(_joined(*pair) for pair in itertools.product(found, ways))
        return found


def _joined(first: Way, second: Way) -> Way:
    known = {condition.need for condition in first}
    return (*first, *(condition for condition in second if condition.need not in known))


def _nearest(ways: Iterable[Way]) -> list[Way]:
    """Keep the few ways of least effort."""
    return sorted(dict.fromkeys(ways), key=_effort)[:_WAYS_WEIGHED] or [()]
