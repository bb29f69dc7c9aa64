"""Access, lost connections, reboots by script, resuming, and the plan of an undo."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from gemma_forge.errors import HostNeedsPersonError, RefusalError, UsageError
from gemma_forge.harness.loop import run_policy
from gemma_forge.record import past
from gemma_forge.record.events import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation import resume, undo
from gemma_forge.remediation.change import Script
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.reboot import power_command
from gemma_forge.remediation.scope import Scope
from gemma_forge.target import probes
from gemma_forge.target.probes import Health, Probe
from gemma_forge.target.replies import Fix, Kept, Label, Notice
from tests.support.world import World, sound

AGENT = Actor.ARCHITECT
NOPASSWD = "sudo_remove_nopasswd"


async def revert_and_scan(world, script):
    """What the restore had to leave still makes the rules pass."""
    world.operations.select(AGENT, ["a"], "")
    await world.operations.apply_script(Actor.WORKER, Script(script, "", ""))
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
    assert world.ledger["a"].outcome()[1].endswith("by what is left in /etc/stig")
    assert world.said("copy") == [("harness", "/etc/stig: edited since. Copy: /copies/etc/stig")]


def test_access_rules_wait_for_all_others_but_not_for_each_other():
    world = World(sound("a", NOPASSWD, "sudo_remove_no_authenticate"))
    with pytest.raises(RefusalError, match=r"must wait for a\."):
        world.operations.select(AGENT, [NOPASSWD], "")
    world.operations.defer(AGENT, "a", "no")
    assert world.operations.select(AGENT, [NOPASSWD], "").rule_ids == (NOPASSWD,)


async def test_an_unproved_access_rule_is_refused_and_reported_with_the_reason():
    world = World(sound("sudo_a", NOPASSWD))
    world.ledger[NOPASSWD].blocked = "would lock us out"
    with pytest.raises(RefusalError, match="would lock us out"):
        world.operations.select(AGENT, [NOPASSWD], "")
    assert world.operations.select(AGENT, ["sudo_*"], "").rule_ids == ("sudo_a",)
    world.operations.selection = None
    await run_policy(world.operations)
    assert world.ledger[NOPASSWD].outcome() == ("deferred", "would lock us out")
    assert world.state["ran"] == ["pass:sudo_a"]


async def test_a_fix_that_cuts_the_connection_is_found_and_the_others_land():
    world = World(sound("a", "b", "d") | {"c": "pass:c cut"})
    await run_policy(world.operations)
    assert world.outcomes() == {"a": "fixed", "b": "fixed", "c": "deferred", "d": "fixed"}
    assert "connection to the host was lost" in world.ledger["c"].outcome()[1]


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
        await world.operations.apply_script(Actor.WORKER, Script(script, "", ""))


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
    operations.record_scan()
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
    await world.restore_when_reachable(print)

    earlier = past.to_resume(Path("state"), "world")
    ledger = Ledger(world.rules, world.state["results"], Scope())
    first = await resume.replay(earlier, ledger, world, operations.record)

    assert set(first.values()) == {"fail"}
    assert ledger["kept"].outcome() == ("fixed", "it is kept")
    assert ledger["hard"].outcome() == ("deferred", "needs a person")
    assert [r for r in ledger.open_rules() if ledger[r].ready_fix] == ["open", "fresh"]


def test_resume_passes_over_refused_runs_and_other_targets_and_keeps_the_scope():
    for target, rule, status in (("h", "wanted", "stopped"), ("h", "x", "failed"), ("i", "y", "")):
        record = Record(Path("state"), print)
        record.begin("agents", target, rules=[rule])
        record.end(status, {})
    assert past.to_resume(Path("state"), "h").options["rules"] == ["wanted"]
    with pytest.raises(UsageError, match="no run on j to resume"):
        past.to_resume(Path("state"), "j")


def kept(run_id, rules, paths):
    fixes = [Fix(change=1, rule_ids=[rule], script="") for rule in rules]
    return Kept(name=rules, label=Label(run_id=run_id, boot="", fixes=fixes), paths=list(paths))


def test_undoing_a_rule_also_lifts_the_changes_that_build_on_its_files():
    on_host = [kept("1", "a", "x"), kept("1", "bc", "xy"), kept("1", "d", "z"), kept("1", "e", "y")]
    plan = undo.plan([*on_host, kept("2", "f", "y")], "1", ["B"])
    assert [change.name for change in plan.changes] == ["bc", "e"]
    assert (plan.rule_ids, [fix.rule_ids for fix in plan.again]) == (["b"], [("c",), ("e",)])


@pytest.mark.parametrize("warm_up", [0, 5])
async def test_a_restored_host_gets_time_to_warm_up_and_never_the_revert_script(
    monkeypatch, warm_up
):
    monkeypatch.setattr(probes, "WARM_UP_SECONDS", warm_up)
    monkeypatch.setattr(probes, "PAUSES", (0,))
    world = World(sound("a"))
    world.operations.select(AGENT, ["a"], "")
    change = await world.operations.apply_script(Actor.WORKER, Script("pass:a", "harm", ""))
    faults = iter(["starting"] * 3)
    scripts = []
    monkeypatch.setattr(world, "run_fix", scripts.append)
    monkeypatch.setattr(
        world, "check", lambda: asyncio.sleep(0, Health((Probe("app", next(faults, None)),)))
    )
    with contextlib.nullcontext() if warm_up else pytest.raises(HostNeedsPersonError):
        await world.operations.revert(Actor.AUDITOR, "no")
    assert (change.state, scripts) == ("reverted" if warm_up else "unrestored", [])
