import pytest

from gemma_forge.errors import RefusalError
from gemma_forge.harness.loop import run_policy
from gemma_forge.record.change import FixRun
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.planning.memory import ProvedScript
from gemma_forge.run.survey.survey import Survey
from tests.support.world import World, sound


@pytest.fixture
def proved(monkeypatch):
    """Each call adds a script that is older than the ones before."""
    scripts = []
    monkeypatch.setattr(Survey, "_proved_scripts", lambda _: scripts)
    return lambda script, *rules: scripts.append(
        ProvedScript("earlier", script, rules, rules, True)
    )


async def test_the_newest_proved_script_goes_before_the_vendors_and_runs_once_for_its_rules(proved):
    proved("pass:a pass:b", "a", "b")
    proved("old", "a")
    world = World({"a": "harm", "b": None})
    await run_policy(world.operations)
    assert world.state["ran"] == ["pass:a pass:b"]


async def test_a_proved_script_is_checked_again_and_the_vendors_fix_follows_it(proved):
    proved("pass:a harm", "a")
    world = World(sound("a"))
    await run_policy(world.operations)
    assert [change.state for change in world.worklist.changes] == ["reverted", "kept"]


async def test_a_proved_script_that_reaches_outside_the_scope_is_not_offered(proved):
    proved("pass:a pass:b", "a", "b")
    world = World({"a": None, "b": None}, scope=["a"])
    await run_policy(world.operations)
    assert world.state["ran"] == []


async def test_without_vendor_fixes_the_worker_must_write():
    world = World(sound("a"), options={"vendor_fixes": False})
    world.operations.select(Actor.ARCHITECT, ["a"], "")
    with pytest.raises(RefusalError, match="turned off"):
        await world.operations.apply_vendor_fix(Actor.WORKER)


def test_the_reason_quotes_the_first_real_failure():
    output = "grep: x: No such file\nFailed to start a: it is masked.\nExecuting: enable a"
    assert FixRun("", 0, output, True, ()).complaint == "Failed to start a: it is masked."
