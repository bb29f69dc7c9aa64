"""Access, lost connections, reboots by script, resuming, and the plan of an undo."""

import asyncio
import contextlib

import pytest

from gemma_forge.engine import prober
from gemma_forge.errors import HostNeedsPersonError, RefusalError
from gemma_forge.harness.loop import run_policy
from gemma_forge.protocol.health import Health, Probe
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix, Notice, RestoreCheckpoint
from gemma_forge.protocol.messages.undo import Kept, UndoSelection
from gemma_forge.record.change import Script
from gemma_forge.record.enums import Actor, Mode
from gemma_forge.record.events import ObstaclesFound
from gemma_forge.remediation.reboot.power_commands import power_command
from gemma_forge.remediation.undo.undo_plan import Planner
from gemma_forge.run.options import Options
from tests.support.world import World, sound

AGENT = Actor.ARCHITECT
NOPASSWD = "sudo_remove_nopasswd"


async def revert_and_scan(world, script):
    """What the restore had to leave still makes the rules pass."""
    world.operations.select(AGENT, ["a"], "")
    await world.operations.run_script(Script(script, ""))
    await world.operations.check(Actor.AUDITOR)
    world.saved["results"] = world.state["results"]
    with contextlib.suppress(HostNeedsPersonError):
        await world.operations.revert(Actor.AUDITOR, "no")
    await world.operations.full_scan()


@pytest.mark.parametrize("unrestorable", [[], ["/etc/stig"]])
async def test_a_rule_that_passes_by_a_change_that_was_not_kept_is_not_fixed(unrestorable):
    world = World(sound("a", "beside", "other"))
    world.unrestorable = unrestorable
    await revert_and_scan(world, "pass:a pass:beside")
    assert world.outcomes() == {"a": "reverted", "beside": "reverted", "other": "not_attempted"}


async def test_a_known_leftover_is_recorded_and_no_later_change_takes_the_credit():
    world = World(sound("a", "b"))
    world.untold = [Notice("/etc/stig", "edited since", "/copies/etc/stig", left=True)]
    await revert_and_scan(world, "pass:a")
    await run_policy(world.operations)
    assert world.outcomes() == {"a": "reverted", "b": "fixed"}
    assert world.verdict("a")[1].endswith("by what is left in /etc/stig")
    assert world.said("copy") == [("harness", "/etc/stig: edited since. Copy: /copies/etc/stig")]


def test_access_rules_wait_for_all_others_but_not_for_each_other():
    world = World(sound("a", NOPASSWD, "sudo_remove_no_authenticate"))
    with pytest.raises(RefusalError, match=r"must wait for a\."):
        world.operations.select(AGENT, [NOPASSWD], "")
    world.operations.defer(AGENT, "a", "no")
    assert world.operations.select(AGENT, [NOPASSWD], "").rule_ids == (NOPASSWD,)


async def test_an_unproved_access_rule_is_refused_and_reported_with_the_reason():
    world = World(sound("sudo_a", NOPASSWD))
    world.record.add(ObstaclesFound(blocked={NOPASSWD: "would lock us out"}))
    with pytest.raises(RefusalError, match="would lock us out"):
        world.operations.select(AGENT, [NOPASSWD], "")
    assert world.operations.select(AGENT, ["sudo_*"], "").rule_ids == ("sudo_a",)
    world.operations.abandon("not now")
    await run_policy(world.operations)
    assert world.verdict(NOPASSWD) == ("deferred", "would lock us out")
    assert world.state["ran"] == ["pass:sudo_a"]


async def test_a_fix_that_cuts_the_connection_is_found_and_the_others_land():
    world = World(sound("a", "b", "d") | {"c": "pass:c cut"})
    await run_policy(world.operations)
    assert world.outcomes() == {"a": "fixed", "b": "fixed", "c": "deferred", "d": "fixed"}
    assert "connection to the host was lost" in world.verdict("c")[1]


@pytest.mark.parametrize(
    "script",
    [
        "reboot",
        "x=1\n  /sbin/shutdown -r now",
        "true && systemctl --no-block reboot # needed",
        "if true; then sudo poweroff; fi",
        "(sleep 5; init 6) &\ninit 6",
    ],
)
async def test_a_script_that_stops_the_host_is_refused(script):
    world = World(sound("a"))
    world.operations.select(AGENT, ["a"], "")
    with pytest.raises(RefusalError, match="may not stop or reboot"):
        await world.operations.run_script(Script(script, ""))


@pytest.mark.parametrize(
    "script",
    [
        "sed -i 's|^disk_full_action.*|halt|' f; echo 'disk_error_action = halt' >> f",
        "echo '-w /usr/sbin/reboot -p x' >> f  # needs a reboot",
        "systemctl mask ctrl-alt-del.target; grep -E '(single|halt)' f",
        "for name in halt reboot shutdown; do echo $name; done",
    ],
)
def test_a_script_that_only_speaks_of_it_is_not(script):
    assert power_command(script) is None


async def test_a_resumed_run_repeats_nothing_that_had_its_verdict():
    world = World(sound("kept", "open", "fresh") | {"harmful": "pass:harmful harm", "hard": None})
    operations = world.operations
    operations.defer(AGENT, "hard", "needs a person")
    for name, verdict in (
        ("kept", operations.keep),
        ("harmful", operations.revert),
        ("open", None),
    ):
        operations.select(AGENT, [name], "")
        await operations.apply_vendor_fix(Actor.WORKER)
        await operations.check(Actor.AUDITOR)
        if verdict:
            await verdict(Actor.AUDITOR, f"it is {name}")
    await world.ask(RestoreCheckpoint())

    world.begin(Options(Mode.AGENTS, resume=True), run_id=world.record.run_id)

    assert set(world.record.run.first_results.values()) == {"fail"}
    assert world.verdict("kept") == ("fixed", "it is kept")
    assert world.verdict("hard") == ("deferred", "needs a person")
    worklist = world.worklist
    assert [r for r in worklist.open_rules() if worklist[r].ready_fix] == ["open", "fresh"]


def kept(run_id, rules, **about):
    fixes = [KeptFix(change=1, rule_ids=(rule,), script=rule) for rule in rules]
    label = ChangeMetadata(run_id=run_id, boot="", fixes=fixes)
    return Kept(name=f"{run_id}:{rules}", label=label, paths=(), **about)


async def test_an_undo_takes_each_rule_from_the_latest_run_that_fixed_it():
    on_host = [kept("1", "ab"), kept("1", "cd"), kept("2", "a")]
    plan = await Planner(on_host, None, ["A", "d"], []).plan(World(sound("a")).client())
    assert plan.selections == {"1:cd": UndoSelection(fixes=(1,)), "2:a": UndoSelection()}
    assert (plan.rules, plan.reapplied) == ({"1": ["d"], "2": ["a"]}, [])


async def test_a_batch_of_format_1_that_the_record_lacks_goes_whole_and_the_rest_is_applied_again():
    plan = await Planner([kept("1", "ab", knows_each_fix=False)], None, ["a"], []).plan(
        World(sound("a")).client()
    )
    assert plan.selections == {"1:ab": UndoSelection()}
    assert [fix.script for label in plan.reapplied for fix in label.fixes] == ["b"]


@pytest.mark.parametrize("warm_up", [0, 5])
async def test_a_restored_host_gets_time_to_warm_up_and_no_script_is_run(monkeypatch, warm_up):
    monkeypatch.setattr(prober, "WARM_UP_SECONDS", warm_up)
    monkeypatch.setattr(prober, "PAUSES", (0,))
    world = World(sound("a"))
    world.operations.select(AGENT, ["a"], "")
    await world.operations.run_script(Script("pass:a", ""))
    faults = iter(["starting"] * 3)
    scripts = []
    monkeypatch.setattr(world, "run_fix", scripts.append)
    monkeypatch.setattr(
        world.prober, "check", lambda: asyncio.sleep(0, Health((Probe("app", next(faults, None)),)))
    )
    with contextlib.nullcontext() if warm_up else pytest.raises(HostNeedsPersonError):
        await world.operations.revert(Actor.AUDITOR, "no")
    assert (world.worklist.changes[0].state, scripts) == (
        "reverted" if warm_up else "unrestored",
        [],
    )
