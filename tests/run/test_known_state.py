"""A narrow run on a host that the record knows."""

import json

import pytest

from gemma_forge.protocol.results import Result
from tests.support.machine import sound
from tests.support.site import Site, outcomes

SLOW = "no_files_unowned_by_user"


@pytest.fixture
def known(monkeypatch):
    site = Site(monkeypatch, sound(SLOW, "b", "c"))
    site.machine.files = {"/etc/stig": ["b on"]}
    return site


def drifted(site):
    return json.loads(site.command("status", "--json").stdout)["hosts"][0]["drifted"]


def test_a_narrow_run_takes_unmoved_rules_from_the_record_and_names_their_drift_at_its_end(known):
    known.run("--rule", SLOW)
    known.machine.state["results"][SLOW] = Result.FAIL
    ended = known.command("remediate", "--no-model", "--json", "--rule", "b")
    assert "(1 result from 20" in ended.stderr
    assert f"or drift before it, brought 1 finding: {SLOW}." in ended.stderr
    assert outcomes(json.loads(ended.stdout)) == {"b": "fixed"}
    assert drifted(known) == [SLOW]


@pytest.mark.parametrize(
    "move",
    [
        lambda machine: machine.files.update({"/etc/stig": ["b off"]}),
        lambda machine: setattr(machine, "boot", "second"),
        lambda machine: setattr(machine, "content_digest", "new content"),
        lambda machine: machine.state["results"].update(b=Result.PASS),
    ],
)
def test_a_host_that_has_moved_gets_its_whole_first_scan(known, move):
    known.run("--rule", SLOW)
    move(known.machine)
    assert "result from" not in known.command("remediate", "--no-model", "--rule", "b").stderr


def test_an_undo_after_a_narrow_run_with_nothing_to_do_is_no_drift(known):
    known.run("--rule", SLOW, "--rule", "b")
    assert "result from" in known.command("remediate", "--no-model", "--rule", "b").stderr
    known.undo("--rule", SLOW)
    assert drifted(known) == []
