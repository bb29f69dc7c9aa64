from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemma_forge.harness.loop import run_policy
from tests.support.world import World, sound


async def test_one_harmful_fix_in_forty_is_found_and_the_others_land():
    world = World(sound(*(f"sshd_{n:02}" for n in range(40))) | {"sshd_17": "pass:sshd_17 harm"})
    await run_policy(world.operations)
    assert [name for name, outcome in world.outcomes().items() if outcome != "fixed"] == ["sshd_17"]
    assert "HTTP 502" in world.ledger["sshd_17"].deferred
    assert len(world.ledger.changes) <= 13


async def test_a_fix_that_undoes_another_is_reverted():
    world = World({"package_a": "pass:package_a", "b": "pass:b fail:package_a"})
    await run_policy(world.operations)
    assert world.outcomes() == {"package_a": "fixed", "b": "deferred"}


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["pass:{}", "pass:{} harm", "harm", "litter", None]), max_size=14))
async def test_exactly_the_sound_fixes_stay_on_the_host(kinds):
    fixes = {f"r_{n}": kind and kind.format(f"r_{n}") for n, kind in enumerate(kinds)}
    world = World(fixes)
    await run_policy(world.operations)
    assert world.operations.finished
    assert sorted(world.state["ran"]) == sorted(f for n, f in fixes.items() if f == f"pass:{n}")
