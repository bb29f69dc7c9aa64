"""What a run does with the host's evidence of use."""

from pathlib import Path

import pytest

from gemma_forge.errors import RefusalError
from gemma_forge.record.change import Script, State
from gemma_forge.record.enums import Actor
from tests.support.site import Site, outcomes
from tests.support.world import World, sound


@pytest.fixture
def site(monkeypatch):
    site = Site(monkeypatch, sound("a") | {"route": "pass:route unroute"})
    site.machine.uses = {"route": "would stop routing"}
    return site


def site_file(monkeypatch, text):
    Path("site.yaml").write_text(text)
    monkeypatch.setenv("FORGE_SITE", "site.yaml")


def test_the_rule_stays_open_with_its_evidence_and_its_fix_never_runs(site):
    planned = {step["rule"]: step for step in site.run("--dry-run")["plan"]}
    assert planned["route"]["script"] is None
    assert "would stop routing" in planned["route"]["note"]
    told = site.run()
    assert outcomes(told) == {"a": "fixed", "route": "deferred"}
    assert told["rules"]["route"]["reason"].startswith("would stop routing; to fix it all the same")
    assert site.machine.state["ran"] == ["pass:a"]


def test_fix_anyway_closes_it_also_after_a_refusal_and_reaches_the_role(site, monkeypatch):
    site.run()
    site_file(monkeypatch, f"fix_anyway: [{site.stig_ids['route']}]")
    assert outcomes(site.run())["route"] == "fixed"
    assert site.plan()["fix_anyway"] == ["route"]


def test_a_fix_that_ends_a_use_unforeseen_is_dropped_from_its_batch(site):
    site.machine.uses = {}
    told = site.run()
    assert outcomes(told) == {"a": "fixed", "route": "deferred"}
    assert "would stop routing" in told["rules"]["route"]["reason"]
    assert site.machine.state["ran"] == ["pass:a"]


def test_the_sites_own_script_may_meet_the_rule_in_a_harmless_way(site, monkeypatch):
    Path("fixes").mkdir()
    Path("fixes/route.sh").write_text("pass:route")
    site_file(monkeypatch, "fixes: fixes")
    assert outcomes(site.run())["route"] == "fixed"


def test_no_agent_can_select_the_rule(monkeypatch):
    monkeypatch.setattr(World, "find_uses", lambda *_: {"route": "would stop routing"})
    with pytest.raises(RefusalError, match="route has a fix that would stop routing"):
        World({"route": None}).operations.select(Actor.ARCHITECT, ["route"], "try")


async def test_a_workers_script_for_another_rule_is_restored_before_any_model_is_asked():
    world = World({"a": None})
    world.operations.select(Actor.ARCHITECT, ["a"], "try")
    await world.operations.run_script(Script("pass:a unroute", "a fix"))
    [change] = world.worklist.changes
    assert (change.state, change.harm) == (State.REVERTED, "it would stop routing")
    assert world.state["ran"] == []
