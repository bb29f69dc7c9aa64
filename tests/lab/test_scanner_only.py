"""The manual says truly how many of the profile's rules no reader checks."""

import re
from pathlib import Path

import pytest

from gemma_forge.record import reading
from tests.support.cli import forge

pytestmark = [pytest.mark.lab, pytest.mark.slow(minutes=1)]

PAGE = Path(__file__).parents[2] / "docs/reference/in-force.md"


def test_the_manual_counts_the_rules_that_rest_on_the_scanner_alone(lab):
    assert forge("drift", "--json").status == 0
    [state] = reading.all_hosts(Path("state"))
    selected = [state.rules[rule_id] for rule_id in state.results()]
    unread = sorted(rule.id for rule in selected if not rule.facts.demand.wanted)

    told = re.search(r"Of the (\d+) rules .*?, (\d+) have no reader", PAGE.read_text(), re.DOTALL)
    assert (len(selected), len(unread)) == (int(told[1]), int(told[2])), " ".join(unread)
