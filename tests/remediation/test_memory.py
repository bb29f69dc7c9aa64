import pytest

from gemma_forge.errors import RefusalError
from gemma_forge.harness.loop import run_policy
from gemma_forge.record.events import Actor
from gemma_forge.record.lessons import ProvedScript
from gemma_forge.remediation import memory
from gemma_forge.remediation.change import FixRun
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.scope import Scope
from tests.support.world import World, sound


def proved(script, *rules, run="earlier"):
    return ProvedScript(run, script, rules, rules, vendor_fixes_were_on=True)


async def test_the_newest_proved_script_goes_before_the_vendors_and_runs_once_for_its_rules():
    world = World({"a": "harm", "b": None})
    memory.offer_proved(world.ledger, [proved("pass:a pass:b", "a", "b"), proved("old", "a")])
    await run_policy(world.operations)
    assert world.state["ran"] == ["pass:a pass:b"]


async def test_a_proved_script_is_checked_again_and_the_vendors_fix_follows_it():
    world = World(sound("a"))
    memory.offer_proved(world.ledger, [proved("pass:a harm", "a")])
    await run_policy(world.operations)
    assert [change.state for change in world.ledger.changes] == ["reverted", "kept"]


async def test_a_proved_script_that_reaches_outside_the_scope_is_not_offered():
    world = World({"a": None, "b": None}, scope=["a"])
    memory.offer_proved(world.ledger, [proved("pass:a pass:b", "a", "b")])
    await run_policy(world.operations)
    assert world.state["ran"] == []


async def test_without_vendor_fixes_the_worker_must_write():
    world = World(sound("a"))
    world.operations.ledger = Ledger(
        world.rules, world.state["results"], Scope(), vendor_fixes=False
    )
    world.operations.select(Actor.ARCHITECT, ["a"], "")
    with pytest.raises(RefusalError, match="turned off"):
        await world.operations.apply_vendor_fix(Actor.WORKER)


def test_the_reason_quotes_the_first_real_failure():
    output = "grep: x: No such file\nFailed to start a: it is masked.\nExecuting: enable a"
    assert FixRun("", 0, output, True, ()).complaint == "Failed to start a: it is masked."
