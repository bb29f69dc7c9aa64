"""What follows from the readers' answers, on a host in memory."""

import pytest

from gemma_forge.assessment import comments
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.errors import ForgeError, RefusalError
from gemma_forge.harness import loop
from gemma_forge.harness.briefing import auditor, turn
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.results import Result
from gemma_forge.record.change import Script
from gemma_forge.record.enums import Actor, Mode
from gemma_forge.remediation.change.approval import No, Yes
from gemma_forge.run.options import Options
from tests.support.runs import end
from tests.support.wording import AUDITOR
from tests.support.world import World, sound


async def checked(world, rule, fix):
    world.operations.select(Actor.ARCHITECT, [rule], "plan")
    await world.operations.run_script(Script(fix, "summary"))
    change = await world.operations.check(Actor.AUDITOR)
    return auditor.health_report(change, world.operations, AUDITOR)


def next_run(world, **options):
    end(world.record)
    world.begin(Options(Mode.NO_MODEL, rehearsal=False, **options))


async def test_a_batch_keeps_its_sound_fixes_and_names_the_line_in_the_others_way():
    world = World(sound("a") | {"b": "pass:b costly", "c": "pass:c shadow:c", "d": "pass:d stray"})
    await loop.run_policy(world.operations)
    assert world.state["ran"] == ["pass:a", "pass:d stray"]
    assert world.verdict("b") == (
        "deferred",
        "the vendor fix goes beyond its rule: it is costly at /etc/site:2",
    )
    assert world.verdict("c")[1] == "the vendor fix is not in force: a line wins, from /etc/site:1"


async def test_the_next_run_tries_again_since_that_line_may_be_gone():
    world = World({"a": "pass:a", "b": "pass:b costly"})
    await loop.run_policy(world.operations)
    next_run(world)
    assert world.worklist["b"].is_ready


async def test_a_rule_that_passes_from_the_start_is_open_while_another_line_wins():
    world = World({"a": None, "b": None, "c": None}, stig_ids={n: [f"ID-{n}"] for n in "abc"})
    world.state["results"] = dict.fromkeys("abc", Result.PASS)
    world.state |= {"shadowed": {"a"}, "read": {"b"}}
    next_run(world)
    await loop.run_policy(world.operations)
    found = Assessment(world.record.state, world.record.state.last_scan)
    assert [found.status(f"ID-{n}") for n in "abc"] == ["open", "not_a_finding", "not_a_finding"]
    assert [comments.details(found, f"ID-{n}").splitlines()[1] for n in "abc"] == [
        "a: passes the scanner, but is not in force: a line wins, from /etc/site:1",
        "b: pass (in force: /etc/stig:1 holds)",
        "c: pass (scanner only)",
    ]


async def test_a_fix_that_takes_another_rule_out_of_force_is_a_regression():
    world = World({"a": "pass:a unshadow:a", "b": None})
    world.operations.select(Actor.ARCHITECT, ["a"], "plan")
    await world.operations.apply_vendor_fix(Actor.WORKER)
    await world.operations.check(Actor.AUDITOR)
    await world.operations.keep(Actor.AUDITOR, "fine")
    report = await checked(world, "b", "pass:b shadow:a")
    assert "Passed before and fail now: a." in report
    assert report.endswith("call keep_fix. Else call revert_last_fix.")


@pytest.mark.parametrize("fix", ["pass:c stray", "pass:c costly", "pass:c fail:a fail:b"])
async def test_a_models_fix_that_goes_beyond_its_rule_is_not_kept(fix):
    world = World({"a": None, "b": None, "c": None})
    world.state["results"] |= {"a": Result.PASS, "b": Result.PASS}
    next_run(world)
    assert (await checked(world, "c", fix)).endswith("say what it changed.")
    with pytest.raises(RefusalError, match="goes beyond its rule"):
        await world.operations.keep(Actor.AUDITOR, "I insist")


@pytest.mark.parametrize("answer", [Yes(), No(("a",), "not here", "admin")])
async def test_a_person_may_overrule_and_is_asked_once(answer):
    asked = []

    async def ask(proposal):
        asked.append(proposal.overreach)
        return answer if proposal.overreach else Yes()

    world = World({"a": None}, ask=ask, options={"approve": True})
    assert (await checked(world, "a", "pass:a stray")).endswith("let the administrator decide.")
    if answer == Yes():
        kept = await world.operations.keep(Actor.AUDITOR, "it works")
        assert kept.verdict.reason == "it works (a person accepted that it is stray at /etc/site:2)"
    for _ in range(2 * (answer != Yes())):
        with pytest.raises(RefusalError):
            await world.operations.keep(Actor.AUDITOR, "it works")
    assert asked == ["", "is stray at /etc/site:2"]


async def test_a_remembered_script_is_named_as_one_and_keeps_a_models_limits():
    async def agree(_):
        return Yes()

    first = World({"a": None}, ask=agree, options={"approve": True})
    await checked(first, "a", "pass:a stray")
    await first.operations.keep(Actor.AUDITOR, "it works")
    await first.operations.finish(Actor.ARCHITECT, "done")
    end(first.record)

    second = World({"a": None}, host_id="two")
    second.operations.select(Actor.ARCHITECT, ["a"], "plan")
    await second.operations.apply_vendor_fix(Actor.WORKER)
    told = await turn.opening(second.operations, AUDITOR, has_tries=True)
    assert "vendor" not in told
    assert f"a model wrote this in run {first.record.run_id}:\npass:a stray" in told
    await second.operations.check(Actor.AUDITOR)
    with pytest.raises(RefusalError, match="goes beyond its rule"):
        await second.operations.keep(Actor.AUDITOR, "it was proved")


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr("gemma_forge.engine.prober.WARM_UP_SECONDS", 0)


def rebooting(harmful, count=9):
    names = [f"r{n}" for n in range(count)]
    fixes = {name: f"pass:{name}{' late' * (name in harmful)}" for name in names}
    return World(fixes, reboot=names, options={"allow_reboot": True})


@pytest.mark.parametrize("harmful", [{"r0"}, {"r4"}, {"r8"}, {"r2", "r3"}, {"r0", "r5", "r8"}])
async def test_only_the_fixes_that_break_the_app_at_the_reboot_are_taken_back(harmful):
    world = rebooting(harmful)
    await loop.run_policy(world.operations)
    assert {name for name, outcome in world.outcomes().items() if outcome != "fixed"} == harmful
    assert all("did harm at the reboot" in world.verdict(name)[1] for name in harmful)
    assert not world.state["harmed"]
    next_run(world)
    assert not any(world.worklist[name].is_ready for name in harmful)


async def test_the_search_after_a_bad_reboot_replays_each_fix_as_whose_it_is():
    fixes = {"own": None, "vendors": "pass:vendors", "bad": "pass:bad late"}
    world = World(fixes, reboot=list(fixes), options={"allow_reboot": True})
    run_fix, replayed = world.run_fix, set()
    world.operations.select(Actor.ARCHITECT, ["own"], "")
    await world.operations.run_script(Script("pass:own", ""))
    await world.operations.check(Actor.AUDITOR)
    await world.operations.keep(Actor.AUDITOR, "fine")

    def noting(fix):
        if world.boot != "first":
            replayed.add((fix.script, fix.source))
        return run_fix(fix)

    world.run_fix = noting
    await loop.run_policy(world.operations)
    assert replayed == {
        ("pass:own", FixSource.MODEL),
        ("pass:vendors", FixSource.VENDOR),
        ("pass:bad late", FixSource.VENDOR),
    }


async def test_a_host_that_fails_every_reboot_gets_no_fix_blamed():
    world = rebooting(set())
    world.state["ran"].append("late")
    with pytest.raises(ForgeError, match="It fails a reboot without them too"):
        await loop.run_policy(world.operations)
    assert set(world.outcomes().values()) == {"reverted"}
    next_run(world)
    assert all(task.is_ready for task in world.worklist.tasks.values())
