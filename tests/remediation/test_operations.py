import asyncio

import pytest

from gemma_forge.errors import HostNeedsPersonError, RefusalError
from gemma_forge.record.change import Script
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.planning import offers
from tests.support.world import World, sound

ME = Actor.POLICY


async def applied(world, *names):
    world.operations.select(ME, names, "plan")
    await world.operations.apply_vendor_fix(ME)
    return world.operations


async def test_keep_is_refused_without_a_check():
    operations = await applied(World(sound("a")), "a")
    with pytest.raises(RefusalError, match="check_health"):
        await operations.keep(ME, "")


@pytest.mark.parametrize(("fix", "why"), [("pass:a harm", "broke the host"), ("", "fixed nothing")])
async def test_keep_is_refused_against_the_evidence(fix, why):
    operations = await applied(World({"a": fix}), "a")
    await operations.check(ME)
    with pytest.raises(RefusalError, match=why):
        await operations.keep(ME, "")


async def test_keep_is_refused_when_the_host_failed_after_the_check():
    world = World(sound("a"))
    operations = await applied(world, "a")
    await operations.check(ME)
    world.state["harmed"] = True
    with pytest.raises(RefusalError, match="broke the host"):
        await operations.keep(ME, "")


async def test_a_useless_fix_in_a_batch_leaves_nothing_behind():
    world = World({"a": "pass:a", "b": "litter"})
    operations = await applied(world, "*")
    await operations.check(ME)
    await operations.keep(ME, "fine")
    assert world.state["ran"] == ["pass:a"]
    assert world.outcomes() == {"a": "fixed", "b": "reverted"}


async def test_a_fix_that_waits_for_a_reboot_is_kept_but_not_called_fixed():
    world = World({"a": "edit"}, reboot=["a"])
    operations = await applied(world, "a")
    await operations.check(ME)
    await operations.keep(ME, "fine")
    assert world.outcomes() == {"a": "pending_reboot"}


async def test_the_last_scan_overrules_a_kept_change():
    world = World(sound("a"))
    operations = await applied(world, "a")
    await operations.check(ME)
    await operations.keep(ME, "fine")
    world.state["results"]["a"] = world.state["results"]["a"].FAIL
    await operations.full_scan()
    assert world.verdict("a") == (
        "deferred",
        "passed after change 1, but the scanner now says fail",
    )


async def test_a_script_that_failed_is_refused_unchanged():
    operations = World(sound("a")).operations
    operations.select(ME, ["a"], "plan")
    await operations.run_script(Script("exit:1", ""))
    with pytest.raises(RefusalError, match="already failed"):
        await operations.run_script(Script("exit:1\n", "new words"))


async def test_a_reverted_batch_is_offered_in_parts_and_never_selected_whole():
    world = World(sound("a", "b", "c", "d"))
    operations = await applied(world, "*")
    await operations.revert(ME, "no")
    parts = offers.on_offer(world.worklist)
    assert [offer.rule_ids for offer in parts] == [("a", "b"), ("c", "d")]
    assert operations.select(ME, [offer.name for offer in parts], "").rule_ids == ("a", "b")
    await operations.apply_vendor_fix(ME)
    await operations.revert(ME, "no")
    assert (await applied(world, "*")).open_change.rule_ids == ("a",)


async def test_a_change_without_a_verdict_may_be_tried_again():
    world = World(sound("a"))
    await (await applied(world, "a")).revert(Actor.INTERLOCK, "no verdict")
    assert (await applied(world, "a")).open_change.passing == ["a"]


async def test_finish_is_refused_while_a_rule_is_untried():
    operations = World(sound("a")).operations
    with pytest.raises(RefusalError, match="Untried rules remain: a"):
        await operations.finish(ME, "")
    operations.defer(ME, "a", "later")
    await operations.finish(ME, "")
    assert operations.finished


async def test_what_cannot_be_restored_needs_a_person():
    world = World(sound("a"))
    operations = await applied(world, "a")
    world.unrestorable = ["/etc/stuck"]
    with pytest.raises(HostNeedsPersonError, match="/etc/stuck"):
        await operations.revert(ME, "no")


async def test_a_cancelled_revert_runs_to_its_end():
    world = World(sound("a"))
    operations = await applied(world, "a")
    task = asyncio.create_task(operations.revert(ME, "no"))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (operations.open_change, world.state["ran"]) == (None, [])
