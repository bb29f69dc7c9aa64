import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemma_forge.harness.loop import run_policy
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Mode
from tests.support.world import World, sound


@pytest.mark.parametrize("mode", [Mode.AGENTS, Mode.NO_MODEL])
@pytest.mark.parametrize("place", [0, 17, 39])
@pytest.mark.parametrize(
    ("harm", "evidence", "turns"),
    [
        ("harm", "HTTP 502", 2),
        ("cut", "connection", 2),
        ("mine", "fstab", 4),
        ("dropin", "new way", 2),
    ],
)
async def test_one_harmful_fix_in_forty_costs_a_few_turns(harm, evidence, turns, place, mode):
    bad = f"sshd_{place:02}"
    fixes = sound(*(f"sshd_{n:02}" for n in range(40))) | {bad: f"pass:{bad} {harm}"}
    world = World(fixes, options={"mode": mode})
    await run_policy(world.operations)
    assert [name for name, outcome in world.outcomes().items() if outcome != "fixed"] == [bad]
    assert evidence in world.verdict(bad)[1]
    assert len(world.worklist.changes) <= turns


@pytest.mark.parametrize("harm", ["harm", "mine", "cut"])
@pytest.mark.parametrize("harmful", [11, 12, 20])
async def test_many_harmful_fixes_in_one_batch_cost_the_sound_ones_nothing(harmful, harm):
    bad = {f"r_{n:02}": f"pass:r_{n:02} {harm}" for n in range(harmful)}
    world = World(bad | sound("r_x", "r_y", "r_z"), options={"mode": Mode.NO_MODEL})
    await run_policy(world.operations)
    assert {name for name, outcome in world.outcomes().items() if outcome != "fixed"} == set(bad)


async def test_no_fix_runs_while_the_app_is_down():
    world = World(sound("a") | {"b": "pass:b harm"} | sound("c"), options={"mode": Mode.NO_MODEL})
    seen = []
    world.before_request = lambda name: seen.append((name, world.state["harmed"]))
    await run_policy(world.operations)
    assert world.outcomes() == {"a": "fixed", "b": "deferred", "c": "fixed"}
    assert [name for name, is_down in seen if is_down] == ["restore"]


async def test_a_fix_that_a_larger_batch_undid_is_applied_again():
    world = World(sound("package_a", "c") | {"b": "pass:b fail:package_a"})
    await run_policy(world.operations)
    assert set(world.outcomes().values()) == {"fixed"}


async def test_two_fixes_that_undo_each_other_are_noticed_and_do_not_loop():
    world = World(sound("c") | {"package_a": "pass:package_a fail:b", "b": "pass:b fail:package_a"})
    await run_policy(world.operations)
    assert world.outcomes() == {"package_a": "deferred", "c": "fixed", "b": "fixed"}
    assert "undo each other" in world.verdict("package_a")[1]
    assert len(world.worklist.changes) == 3


async def test_a_fix_that_undoes_another_is_reverted():
    world = World({"package_a": "pass:package_a", "b": "pass:b fail:package_a"})
    await run_policy(world.operations)
    assert world.outcomes() == {"package_a": "fixed", "b": "deferred"}


@pytest.mark.parametrize(("fix", "outcome"), [("pass:hashing", "fixed"), (None, "deferred")])
async def test_authselect_may_undo_a_setting_that_has_a_fix_of_its_own(fix, outcome):
    world = World({"enable_authselect": "pass:enable_authselect fail:hashing", "hashing": fix})
    world.state["results"]["hashing"] = world.worklist["hashing"].state.result = Result.PASS
    await run_policy(world.operations)
    assert world.outcomes()["enable_authselect"] == outcome
    assert world.state["results"]["hashing"] is Result.PASS


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(["pass:{}", "pass:{} harm", "pass:{} mine", "harm", "litter", None]),
        min_size=1,
        max_size=14,
    )
)
async def test_exactly_the_sound_fixes_stay_on_the_host(kinds):
    fixes = {f"r_{n}": kind and kind.format(f"r_{n}") for n, kind in enumerate(kinds)}
    world = World(fixes)
    await run_policy(world.operations)
    assert world.operations.finished
    assert sorted(world.state["ran"]) == sorted(f for n, f in fixes.items() if f == f"pass:{n}")


async def test_a_rule_that_comes_last_does_not_wait_for_one_that_builds_on_it():
    last, builder = "sudo_remove_nopasswd", "disa_RHEL-09-000001"
    stig_ids = {name: ["RHEL-09-000001"] for name in (last, builder)}
    world = World(sound(last, builder), stig_ids=stig_ids, options={"mode": Mode.NO_MODEL})
    await run_policy(world.operations)
    assert world.state["ran"] == [f"pass:{last}", f"pass:{builder}"]
