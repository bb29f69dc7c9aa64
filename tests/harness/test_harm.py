"""Harm ends a change at once, before any model is asked. The Auditor then says why."""

import asyncio
import copy
import time
from dataclasses import replace

import pytest

from gemma_forge.engine.prober import HealthSettings
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.messages.changes import Differences
from gemma_forge.protocol.messages.session import Completed
from gemma_forge.record.blame import culprit_of
from gemma_forge.record.change import State
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.change.approval import Yes
from tests.support.machine import MachineScanner
from tests.support.runs import run
from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    VENDOR,
    call,
    last_message,
    prose,
    script,
    select,
    whole_text,
)
from tests.support.world import World, sound

WHY = call("revert_last_fix", reason="b closed the app's port")


def requests_while_harmed(world, server):
    """Returns a list that will hold what was asked of the host or a model during any harm."""
    seen, reply = [], server._reply

    def note(name):
        if world.state["harmed"] or world.state["mined"]:
            seen.append(name)

    world.before_request = note
    server._reply = lambda request: note("model") or reply(request)
    return seen


async def test_a_batch_ends_at_the_harmful_fix_and_the_architect_hears_the_auditor(server):
    server.play(
        architect=[select("*"), select("change1_rest"), FINISH],
        worker=[VENDOR],
        auditor=[WHY, CHECK, KEEP],
    )
    world = World(sound("a") | {"b": "pass:b harm"} | sound("c"))
    seen = requests_while_harmed(world, server)
    await run(world, server)

    assert seen == ["restore"]
    evidence = last_message(server.requests["auditor"][0])
    assert "vendor fixes for 2 rules: a, b." in evidence
    assert "right after the fix of b" in evidence
    assert "> app URL failed (HTTP 502)" in evidence
    assert "fixed nothing" not in evidence
    assert 'auditor: "b closed the app\'s port"' in last_message(server.requests["architect"][1])
    assert [actor for actor, _ in world.said("revert")] == ["interlock"]
    assert world.outcomes() == {"a": "fixed", "b": "reverted", "c": "fixed"}
    assert "The Auditor: b closed the app's port" in world.verdict("b")[1]


@pytest.mark.parametrize("auditor", [WHY, KEEP, prose("Fine.")])
@pytest.mark.parametrize("fix", [VENDOR, script("pass:a harm"), script("pass:a mine")])
async def test_no_model_is_asked_while_the_host_is_harmed(server, fix, auditor):
    server.play(architect=[select("a"), FINISH], worker=[fix], auditor=[auditor])
    world = World({"a": "pass:a harm"})
    seen = requests_while_harmed(world, server)
    await run(world, server)
    assert "model" not in seen
    assert (world.state["ran"], world.operations.finished) == ([], True)


@pytest.mark.parametrize(
    "first", [VENDOR, script("pass:b harm"), call("add_line", path="/etc/stig", lines=[" harm x"])]
)
async def test_no_fix_runs_while_the_app_is_down(server, first):
    """Not the rest of the batch, and not a second fix that the Worker asked for in one reply."""
    reply = copy.deepcopy(first)
    [second] = script("pass:c")["choices"][0]["message"]["tool_calls"]
    reply["choices"][0]["message"]["tool_calls"].append(second | {"id": "second"})
    defer = call("defer_rule", rule_id="*", reason="enough")
    server.play(architect=[select("*"), defer, FINISH], worker=[reply, prose("?")], auditor=[WHY])
    world = World(sound("a") | {"b": "pass:b harm"} | sound("c"))
    seen = requests_while_harmed(world, server)
    await run(world, server)
    assert world.worklist.changes[0].harm
    assert seen == ["restore"]


async def test_harm_that_only_the_apps_command_shows_ends_a_batch_too(server):
    world = World(sound("a") | {"b": "pass:b mine"} | sound("c"))
    world.prober._settings = HealthSettings(health_command="check")

    def run_command(request):
        return (Completed(int(world.state["mined"])),) * len(request.argvs)

    world.run = run_command
    server.play(architect=[select("*"), FINISH], worker=[VENDOR], auditor=[WHY])
    seen = requests_while_harmed(world, server)
    await run(world, server)
    assert seen == ["restore"]
    assert culprit_of(world.worklist.changes[0]) == "b"
    assert "Untried rules remain: c" in world.said("refusal")[0][1]


@pytest.fixture
def quick_watch(monkeypatch):
    monkeypatch.setattr("gemma_forge.engine.trial.WATCH_SECONDS", 0.01)


@pytest.mark.usefixtures("quick_watch")
async def test_harm_that_comes_while_the_auditor_thinks_does_not_wait_for_it(server):
    world, restored = World(sound("a")), []

    def thinking(_):
        world.state["harmed"], deadline = True, time.monotonic() + 20
        while world.operations.open_change and time.monotonic() < deadline:
            time.sleep(0.01)
        restored.append(not world.state["harmed"])
        return KEEP

    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, thinking, WHY])
    await run(world, server)
    assert restored == [True]
    assert "Refused: The change broke the host" in last_message(server.requests["auditor"][2])
    assert world.outcomes() == {"a": "reverted"}


@pytest.mark.usefixtures("quick_watch")
async def test_nor_for_the_end_of_a_scan(monkeypatch):
    world = World(sound("a"))

    async def long_scan(*_):
        await asyncio.sleep(0.05)
        world.state["harmed"] = True
        await asyncio.sleep(20)
        pytest.fail("the scan went on")

    monkeypatch.setattr(MachineScanner, "scan", long_scan)
    world.operations.select(Actor.POLICY, ["a"], "")
    change = await world.operations.apply_vendor_fix(Actor.POLICY)
    assert (change.state, change.harm) == (State.REVERTED, "app URL failed (HTTP 502)")


async def test_a_fix_whose_turn_never_came_is_not_called_reverted():
    world = World({"a": "pass:a harm"} | sound("b"))
    world.operations.select(Actor.POLICY, ["*"], "")
    await world.operations.apply_vendor_fix(Actor.POLICY)
    assert world.verdict("b") == (
        "not_attempted",
        "its fix did not run: the batch ended when the fix of a did harm",
    )


@pytest.mark.usefixtures("quick_watch")
async def test_nor_does_it_wait_for_a_person(server):
    async def person(proposal):
        if proposal.overreach:
            world.state["harmed"] = True
            async with asyncio.timeout(20):
                while world.operations.open_change:
                    await asyncio.sleep(0.01)
        return Yes()

    world = World({"a": "pass:a costly"}, ask=person, options={"approve": True})
    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP, WHY])
    await run(world, server)
    [change] = world.worklist.changes
    assert (change.state, change.verdict.auditors_reason) == (
        State.REVERTED,
        "b closed the app's port",
    )


async def test_a_firewall_that_cuts_the_app_off_is_not_scanned_and_can_still_get_its_port(server):
    world = World({"a": None})
    run_fix = world.run_fix

    def firewall(fix):
        return run_fix(replace(fix, script="pass:a" if "443" in fix.script else "pass:a harm"))

    def differences(_):
        return Differences(firewall=("inet firewalld",))

    async def down_a_little_later(is_cut_off=None):
        await asyncio.sleep(0)
        return Fault("no answer") if world.state["harmed"] else None

    world.run_fix, world.differences = firewall, differences
    world.prober.url.fault = down_a_little_later
    server.play(
        architect=[select("a"), FINISH],
        worker=[
            call("set_package", name="firewalld", state="installed"),
            call("set_port", port="443/tcp", state="open"),
        ],
        auditor=[KEEP],
    )
    seen = requests_while_harmed(world, server)
    await run(world, server)
    assert seen == ["restore"]
    assert "Call set_port" in whole_text(server.requests["worker"][1])
    assert "firewalld" in world.worklist.changes[-1].script.fix
    assert world.outcomes() == {"a": "fixed"}
