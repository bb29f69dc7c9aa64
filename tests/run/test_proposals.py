"""What becomes of a proposal and of a drafted waiver. tests/lab has how a twin judges them."""

import json
from pathlib import Path

import pytest

from gemma_forge.errors import RefusalError, UsageError
from gemma_forge.protocol.messages.changes import SideEffect
from gemma_forge.protocol.results import Result
from gemma_forge.record import events, waiver_draft
from gemma_forge.record.change import Script
from gemma_forge.record.enums import Actor, Mode
from gemma_forge.record.proposal import Proposal
from gemma_forge.record.scope import Scope
from gemma_forge.remediation.rehearsing.rehearser import TwinResult
from gemma_forge.run import proposals
from gemma_forge.run.options import Options
from gemma_forge.site import waivers
from tests.support.cli import invoke
from tests.support.site import Site, outcomes
from tests.support.twin import DUMP, ERROR, StandInRehearser
from tests.support.world import World, at_once

FIXES = {"shell": "pass:shell breaks"}
AGENTS = Options(Mode.AGENTS)


def rehearsed_world():
    world = World(FIXES, options={"rehearsal": True}).rehearse()
    world.operations.select(Actor.ARCHITECT, ["shell"], "mend the job")
    return world


def world_with_a_proposal(monkeypatch, script, where=""):
    """The fake host gives its side effects no place, so an empty `where` accepts them."""
    world, effects = rehearsed_world(), (SideEffect("changes the job", True, where),)
    found = TwinResult(None, proposal=Proposal(script, "it broke", effects, (), None, 2, ()))

    async def propose(*_, **__):
        return found

    with monkeypatch.context() as patch:
        patch.setattr(StandInRehearser, "_rehearse", propose)
        change = at_once(world.operations.run_script(Script(script, "mend <b>it\x1b[2J")))
    return world, change


def site_after(world, monkeypatch):
    world.record.add(events.RunEnded(status="complete"))
    return Site(monkeypatch, FIXES)


def test_a_proposal_changes_nothing_until_its_command_applies_it(monkeypatch):
    world, change = world_with_a_proposal(monkeypatch, "pass:shell stray")
    assert (world.state["ran"], world.operations.assignment) == ([], None)
    assert world.verdict("shell") == ("deferred", "a proposal waits for a person, since it broke")
    site = site_after(world, monkeypatch)
    listed = invoke("proposals")
    assert (change.command_to_apply in listed, "\x1b" in listed) == (True, False)
    assert "mend &lt;b&gt;it" in site.report().read_text()

    assert outcomes(site.run("--proposal", f" {change.name.upper()}")) == {"shell": "fixed"}
    assert site.machine.state["ran"] == ["pass:shell stray"]
    assert json.loads(invoke("proposals", "--json")) == {"proposals": [], "waiver_drafts": {}}


def test_a_side_effect_that_the_proposal_did_not_show_is_not_accepted(monkeypatch):
    world, change = world_with_a_proposal(monkeypatch, "pass:shell stray", "/etc/cron.d/dump")
    site = site_after(world, monkeypatch)
    assert "goes beyond its rule" in site.run("--proposal", change.name)["rules"]["shell"]["reason"]
    assert site.machine.state["ran"] == []
    assert json.loads(invoke("proposals", "--json"))["proposals"] == []


def test_a_proposal_does_not_come_back_once_its_rule_has_passed(monkeypatch):
    world, _ = world_with_a_proposal(monkeypatch, "pass:shell")
    for result in (Result.PASS, Result.FAIL):
        world.record.add(events.Scanned(results={"shell": result}))
    assert proposals.waiting(world.record.state) == []


async def test_a_script_may_not_write_the_stand_in_for_a_hidden_word():
    with pytest.raises(RefusalError, match="is not in the file"):
        await rehearsed_world().operations.run_script(Script("echo [hidden] > /etc/job", ""))


def test_a_wrong_name_another_host_and_other_flags_are_refused(monkeypatch):
    world, change = world_with_a_proposal(monkeypatch, "pass:shell")
    site = site_after(world, monkeypatch)
    site.machine.host_id = "another"
    refusals = {
        "There is no proposal 'shell'": ["shell"],
        "There is no proposal ''": [""],
        "is for another host": [change.name],
        "exactly as it was made": [change.name, "--rule", "shell"],
    }
    for cause, flags in refusals.items():
        assert cause in site.command("remediate", "--proposal", *flags).error.cause
    assert site.machine.state["ran"] == []


@pytest.mark.parametrize("options", [AGENTS, Options(Mode.AGENTS, Scope(["shell"]))])
def test_a_later_run_leaves_the_rule_to_its_proposal_unless_it_is_named(monkeypatch, options):
    world, _ = world_with_a_proposal(monkeypatch, "pass:shell")
    world.begin(options)
    world.rehearse()
    assert len(proposals.waiting(world.record.state)) == 1
    assert bool(world.worklist.why_hopeless("shell")) is (options is AGENTS)


def test_a_drafted_waiver_names_the_work_and_holds_only_with_an_approver():
    world = rehearsed_world()
    rule = world.record.state.rules["shell"]
    assert waiver_draft.for_rule(rule, "web1") is None
    world.operations.give_up(Actor.WORKER, "no: way # out\n- rule: other")
    Path("waivers.yaml").write_text(draft := waiver_draft.for_rule(rule, "web1"))
    with pytest.raises(UsageError, match="approver"):
        waivers.read(Path("waivers.yaml"))

    Path("waivers.yaml").write_text(draft.replace("approver: ''", "approver: ISSO"))
    [waiver] = waivers.read(Path("waivers.yaml"))
    assert (waiver.name, waiver.has_expired) == ("shell", False)
    assert (DUMP.name in waiver.reason, ERROR in waiver.reason) == (True, False)
    assert waiver.reason.endswith("no: way # out - rule: other")


@pytest.mark.parametrize("is_on_twin", [True, False])
def test_the_worker_gets_a_rule_in_use_only_if_the_twin_shows_that_use(monkeypatch, is_on_twin):
    monkeypatch.setattr(World, "find_uses", lambda *_: {"route": "would stop routing"})
    world = World({"route": "pass:route"}, options={"rehearsal": True})
    shown = ["route"] if is_on_twin else []
    nothing = {"workloads": (), "passed": {}, "left_out": (), "not_rehearsed": {}}
    world.record.add(events.Rehearsed(**nothing, uses_shown=shown))
    assert world.worklist["route"].ready_fix is None
    if is_on_twin:
        assert world.operations.select(Actor.ARCHITECT, ["route"], "try").rule_ids == ("route",)
    else:
        with pytest.raises(RefusalError, match="would stop routing"):
            world.operations.select(Actor.ARCHITECT, ["route"], "try")
