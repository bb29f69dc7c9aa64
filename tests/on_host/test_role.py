"""The role's steps on a host in memory. tests/lab/test_role*.py run them with Ansible."""

import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jinja2
import pytest
import yaml

from gemma_forge import paths
from gemma_forge.engine import prober
from gemma_forge.engine.inputs import RuleInfo
from gemma_forge.engine.rollout_plan import ChangeStep, PlannedFix, PlannedWaiver, RebootStep
from gemma_forge.on_host import main
from gemma_forge.on_host.role import rollout
from gemma_forge.on_host.role.request import Next, RoleAnswer, RolloutError, Verb
from gemma_forge.on_host.store import store_dir, taken_back
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.boot import GuardBoot
from gemma_forge.protocol.messages.changes import (
    KeepChange,
    RestoreCheckpoint,
    RunFix,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.probing import LoadConfiguration
from tests.support.fake_host import FAILED
from tests.support.role_host import CONTENT, FILE, SECRET, RoleHost, change

ROLE = paths.infra("ansible") / "roles/gemma_forge"
ON_TRIAL = {"trial_boot": True}
FALLEN_BACK = {"restoring": True}
RESTORED_BY_WATCHDOG = {"change_open": False}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(prober, "PAUSES", (0,))
    monkeypatch.setattr(prober, "WARM_UP_SECONDS", 0)


# A change


async def test_only_failing_rules_are_fixed_and_a_second_pass_changes_nothing():
    host = RoleHost(failing="a", passing="b")
    host.plan(change(scripts={"a": "pass:a", "b": "pass:b"}))
    assert await host.take(Verb.CHECK) == RoleAnswer("Change 1 would fix a.", Next.REPORT_CHANGED)
    assert await host.roll_out() == "Change 1: 1 of 1 rules pass."
    [fix] = host.kept[0].label.fixes
    assert (fix.rule_ids, fix.script, fix.source) == (("a",), "pass:a", FixSource.VENDOR)

    host.story.clear()
    assert await host.roll_out(rollout="second") == "Change 1 is in place."
    assert host.story == [["a", "b"]]


@pytest.mark.parametrize(
    ("scripts", "words"),
    [
        (["sound", "harm", "later"], "broke the host, from the fix of harm on: app command failed"),
        (["harm"], "broke the host: app command failed"),
    ],
)
async def test_no_fix_and_no_scan_follows_a_fix_that_stops_the_app(scripts, words):
    host = RoleHost(failing=scripts)
    host.plan(change(scripts={name: name for name in scripts}))
    with pytest.raises(RolloutError, match=words) as raised:
        await host.take(Verb.APPLY)
    assert host.story[2:] == scripts[: scripts.index("harm") + 1]
    assert not host.was_asked(LoadConfiguration)
    assert SECRET not in str(raised.value)


async def test_a_fix_that_meets_a_local_setting_is_left_out_and_only_the_place_is_named():
    host = RoleHost(failing="abc")
    host.plan(change(scripts={"a": "pass:a costly", "b": "pass:b shadow:b", "c": "pass:c"}))
    assert await host.roll_out() == (
        "Change 1: 1 of 3 rules pass. Left out: a, whose fix has a side effect at /etc/site:2. "
        "Left out: b, whose fix is not in force (see /etc/site:1)."
    )
    assert host.state.ran == ["pass:c"]


async def test_a_side_effect_that_a_person_accepted_is_accepted_at_the_same_place():
    host = RoleHost(failing="a")
    fix = PlannedFix(("a",), FixSource.MODEL, ("pass:a costly",), accepted=("/etc/site:2",))
    host.plan(ChangeStep("run", 1, "", (fix,)))
    assert await host.roll_out() == "Change 1: 1 of 1 rules pass."


async def test_a_rule_that_waited_for_a_reboot_in_the_run_may_do_so_here():
    host = RoleHost(failing="a")
    host.plan(change(scripts={"a": "edit"}, pending_reboot=("a",)))
    assert await host.roll_out() == "Change 1: 0 of 1 rules pass, 1 more after a reboot."
    assert await host.roll_out(rollout="second") == "Change 1 is in place."


@pytest.mark.parametrize("path", [CONTENT, "/usr/bin/oscap", "/usr/lib64/libopenscap.so.25"])
async def test_a_change_that_alters_the_scanner_is_restored_and_stops_the_host(path):
    host = RoleHost(failing="a")
    host.plan(change(scripts={"a": f"pass:a write:{path}"}))
    with pytest.raises(RolloutError, match=rf"altered the scanner or its content \({path}\)"):
        await host.take(Verb.APPLY)
    host.checkpoints.hand_over.assert_not_called()


# Regressions


async def test_a_change_that_makes_as_many_rules_fail_as_it_fixes_is_not_kept():
    host = RoleHost(failing="a", passing="x")
    host.plan(change(scripts={"a": "pass:a fail:x"}))
    said = await host.roll_out()
    assert said == "Change 1 is not kept, because it makes x fail. It is restored."
    assert (host.kept, host.state.ran) == ([], [])


async def test_a_smaller_regression_is_kept_and_named():
    host = RoleHost(failing="ab", passing="x")
    host.plan(change(scripts={"a": "pass:a fail:x", "b": "pass:b"}))
    assert await host.roll_out() == "Change 1: 2 of 2 rules pass. Warning: it makes x fail."


async def test_a_rule_that_failed_on_this_host_before_is_no_regression():
    host = RoleHost(failing="ax")
    host.plan(change(scripts={"a": "pass:a fail:x"}))
    assert await host.roll_out() == "Change 1: 1 of 1 rules pass."


async def test_a_regression_that_the_run_accepted_does_not_stop_the_change():
    host = RoleHost(failing="a", passing="xy")
    step = change(1, FixSource.MODEL, scripts={"a": "pass:a fail:x fail:y"})
    host.plan(replace(step, accepted_regressions=("x", "y")))
    assert await host.roll_out() == "Change 1: 1 of 1 rules pass. Warning: it makes x, y fail."


async def test_a_regression_that_a_later_step_repairs_does_not_stop_the_change():
    host = RoleHost(failing="a", passing="x")
    host.plan(change(1, scripts={"a": "pass:a fail:x"}), change(2, scripts={"x": "pass:x"}))
    await host.roll_out(0)
    await host.roll_out(1)
    assert host.state.results == {"a": "pass", "x": "pass"}


async def test_a_rule_that_an_earlier_step_has_fixed_can_regress():
    host = RoleHost(failing="ab")
    host.plan(change(1, scripts={"a": "pass:a"}), change(2, scripts={"b": "pass:b fail:a"}))
    await host.roll_out(0)
    assert "is not kept, because it makes a fail" in await host.roll_out(1)


async def test_the_profile_is_scanned_once_for_a_rollout_and_then_only_the_near_rules():
    host = RoleHost(failing="ab", passing=["near", "far", "slow"])
    rules = (
        *map(RuleInfo, ["a", "b", "far"]),
        RuleInfo("near", described_paths=(FILE,)),
        RuleInfo("slow", described_paths=(FILE,), is_slow_to_check=True),
    )
    host.plan(change(1, scripts={"a": "pass:a"}), change(2, scripts={"b": "pass:b"}), rules=rules)
    await host.roll_out(0)
    await host.roll_out(1)
    whole = ["a", "b", "near", "far"]
    assert host.story == [["a"], whole, "pass:a", ["a", "near"], ["b"], "pass:b", ["b", "near"]]


async def test_the_results_of_an_earlier_rollout_are_not_trusted():
    host = RoleHost(failing="ab", passing="x")
    host.plan(change(1, scripts={"a": "pass:a"}), change(2, scripts={"b": "pass:b"}))
    await host.roll_out(0)
    host.state.results["x"] = "fail"
    assert await host.roll_out(1, rollout="second") == "Change 2: 1 of 1 rules pass."


# Waivers


@pytest.mark.parametrize(
    ("last_day", "ran"), [("2027-01-15", ["pass:b"]), ("2027-01-14", ["pass:a", "pass:b"])]
)
async def test_a_waived_rule_gets_no_fix_until_its_waiver_has_expired(last_day, ran):
    host = RoleHost(failing="ab")
    host.plan(
        change(scripts={"a": "pass:a", "b": "pass:b"}), waivers={"a": (PlannedWaiver(last_day),)}
    )
    said = await host.roll_out()
    assert host.state.ran == ran
    assert ("Left out: a, which is waived." in said) == (len(ran) == 1)


async def test_a_script_that_is_also_for_a_waived_rule_does_not_run():
    host = RoleHost(failing="ab")
    fix = PlannedFix(("a", "b"), FixSource.MODEL, ("pass:a pass:b",))
    host.plan(ChangeStep("run", 1, "", (fix,)), waivers={"a": (PlannedWaiver("2999-01-01"),)})
    assert "Left out: b, whose script is also the fix of a" in await host.roll_out()
    assert not host.was_asked(RunFix)


@pytest.mark.parametrize("culprit", "abcde")
async def test_a_fix_that_makes_a_waived_rule_pass_is_left_out_and_the_rest_is_kept(culprit):
    host = RoleHost(failing="abcdew")
    scripts = {rule: f"pass:{rule}" for rule in "abcde"} | {culprit: f"pass:{culprit} pass:w"}
    host.plan(change(scripts=scripts), waivers={"w": (PlannedWaiver("2999-01-01"),)})
    assert await host.roll_out() == (
        f"Change 1: 4 of 5 rules pass. Left out: {culprit}, whose fix also changes w, which a "
        "waiver or an undo holds as it is."
    )
    assert [r for r, result in host.state.results.items() if result == "fail"] == [culprit, "w"]


async def test_a_change_whose_only_fix_ends_a_waiver_is_restored():
    host = RoleHost(failing="aw")
    host.plan(change(scripts={"a": "pass:a pass:w"}), waivers={"w": (PlannedWaiver("2999-01-01"),)})
    assert "fixed nothing on this host. Left out: a" in await host.roll_out()
    assert (host.kept, host.state.ran) == ([], [])


# plan.json


async def test_a_plan_of_format_1_is_followed_without_a_scan_of_the_profile():
    host = RoleHost(failing="a", passing="x")
    fix = {"rules": ["a"], "vendors": True, "script": ["pass:a fail:x"]}
    step = {"change": 1, "by_worker": False, "pending_reboot": [], "fixes": [fix]}
    plan = {"format": 1, "run_id": "run", "content": CONTENT, "profile": "p", "rule_prefix": "ssg_"}
    Path("plan.json").write_text(json.dumps(plan | {"steps": [step, {"fixes": []}]}))
    assert await host.roll_out() == "Change 1: 1 of 1 rules pass."
    assert host.story == [["a"], "pass:a fail:x", ["a"]]
    assert (await host.take(Verb.APPLY, 1)).next is Next.REBOOT


@pytest.mark.parametrize(
    ("stored", "words"),
    [('{"format": 3}', "from a later release"), ('{"format": 2}', "damaged"), ("[", "damaged")],
)
def test_a_plan_that_cannot_be_read_is_refused_with_the_cure(stored, words):
    Path("plan.json").write_text(stored)
    with pytest.raises(RolloutError, match=f"{words}.*Export"):
        rollout.read_plan(Path("plan.json"))


# A reboot


async def before_reboot(**plan):
    """Return a host that has kept one change, and whose next step is a reboot."""
    host = RoleHost(failing="a")
    host.plan(change(scripts={"a": "pass:a"}), RebootStep("run"), **plan)
    await host.roll_out()
    host.asked.clear()
    return host


async def rebooted(claim, **plan):
    host = await before_reboot(**plan)
    await host.take(Verb.APPLY, 1)
    host.boot, host.claimed = "boot 2", claim
    return host


async def test_the_guard_is_armed_under_the_checkpoint_before_a_reboot():
    host = await before_reboot()
    armed = RoleAnswer("Rebooting under the boot guard and the watchdog.", Next.REBOOT)
    assert await host.take(Verb.APPLY, 1) == armed
    assert host.asked[-2:] == [TakeCheckpoint(["kept 0"]), GuardBoot(90)]


async def test_a_guard_that_cannot_be_armed_is_named_on_one_line_and_the_reboot_goes_on():
    host = await before_reboot()
    host.why_no_guard = "/boot/odd\nname is gone"
    message, following = str(await host.take(Verb.APPLY, 1)).splitlines()
    assert r"Warning: the boot guard cannot be armed: /boot/odd\nname is gone." in message
    assert following == "reboot"


async def test_a_sound_trial_boot_is_kept_only_when_the_role_says_so():
    host = await rebooted(ON_TRIAL)
    assert await host.take(Verb.BOOTED, 1) == RoleAnswer("The host is back.")
    assert not host.was_asked(KeepChange)
    assert await host.take(Verb.KEEP, 1) == RoleAnswer("It is kept.")
    assert len(host.was_asked(KeepChange)) == 1


@pytest.mark.parametrize("verb", [Verb.BOOTED, Verb.KEEP])
@pytest.mark.parametrize(
    ("claim", "words"),
    [
        (FALLEN_BACK, "came back on its last good boot entry"),
        (RESTORED_BY_WATCHDOG, "until its watchdog had acted"),
    ],
)
async def test_a_host_that_came_back_without_the_changes_has_failed_its_reboot(verb, claim, words):
    host = await rebooted(claim)
    with pytest.raises(RolloutError, match=words):
        await host.take(verb, 1)
    assert not host.was_asked(KeepChange)


async def test_a_unit_that_ran_before_the_rollout_and_is_down_fails_the_reboot():
    host = await rebooted(ON_TRIAL)
    host.units["other.service"] = FAILED
    with pytest.raises(RolloutError, match=r"after the reboot: other\.service is down"):
        await host.take(Verb.BOOTED, 1)


@pytest.mark.parametrize("unit", ["other.service", "new.service"])
async def test_a_unit_that_is_new_or_is_down_on_the_first_host_too_is_only_named(unit):
    host = await rebooted(ON_TRIAL, units_down=("other.service",))
    host.units[unit] = FAILED
    assert (await host.take(Verb.BOOTED, 1)).message == (
        f"The host is back. Warning: since the reboot, these units are down: {unit}."
    )


async def test_an_unhealthy_trial_boot_is_left_before_the_restore():
    host = await rebooted(ON_TRIAL)
    host.state.is_app_up = False
    with pytest.raises(RolloutError, match="after the reboot: app command failed"):
        await host.take(Verb.BOOTED, 1)

    assert (await host.take(Verb.RESTORE, 1)).next is Next.REBOOT
    host.checkpoints.prepare_good_boot.assert_called_once()
    assert not host.was_asked(RestoreCheckpoint)

    host.claimed = FALLEN_BACK
    assert await host.take(Verb.RESTORE, 1) == RoleAnswer("It is restored.")
    assert len(host.was_asked(RestoreCheckpoint)) == 1


async def test_an_unguarded_boot_is_restored_where_it_is():
    host = await rebooted({})
    assert await host.take(Verb.RESTORE, 1) == RoleAnswer("It is restored.")
    host.checkpoints.prepare_good_boot.assert_not_called()


async def test_a_change_that_no_watchdog_guards_is_left_to_a_person():
    host = await rebooted({"watched": False})
    with pytest.raises(RolloutError, match="A change is open"):
        await host.take(Verb.RESTORE, 1)
    assert not host.was_asked(RestoreCheckpoint)


def test_the_watchdog_reboots_a_host_that_ansible_has_left_before_its_second_reboot(monkeypatch):
    host = RoleHost()
    monkeypatch.setattr(main.watchdog, "report_ready", lambda: None)
    monkeypatch.setattr(main.guard, "is_trial_boot", lambda: True)
    monkeypatch.setattr(store_dir, "manifest", lambda: store_dir.RESTORING)
    main._watch(30, mock.Mock(held=True), host.checkpoints)
    assert host.checkpoints.mock_calls == [mock.call.reboot_to_good_entry()]


def test_ansible_waits_for_two_deadlines_two_more_boots_and_the_watchdog():
    def read(name):
        return yaml.safe_load((ROLE / name).read_text())

    known = read("defaults/main.yml")
    for name, value in read("tasks/step.yml")[1]["vars"].items():
        known[name] = jinja2.Template(value).render(known)
    wait = jinja2.Template(read("tasks/reboot.yml")[-1]["ansible.builtin.reboot"]["reboot_timeout"])
    usual, relabelling = (
        int(wait.render(known, gemma_forge_relabel={"stat": {"exists": is_due}}))
        for is_due in (False, True)
    )
    assert (usual, relabelling - usual) == (4 * 300 + 120 + 240, 6 * 3600)


# Evidence of use


async def test_a_fix_that_would_end_a_use_is_left_out_and_the_others_go_on():
    host = RoleHost(failing="ab")
    host.uses = {"b": "would stop routing"}
    steps = [change(scripts={"a": "pass:a", "b": "pass:b unroute"})]
    host.plan(*steps)
    left_out = "Left out: b, whose fix would stop routing."
    assert (await host.take(Verb.CHECK)).message == f"Change 1 would fix a. {left_out}"
    assert await host.roll_out() == f"Change 1: 1 of 1 rules pass. {left_out}"
    assert "pass:b unroute" not in host.story

    host.plan(*steps, fix_anyway=("b",))
    assert await host.roll_out(rollout="second") == "Change 1: 1 of 1 rules pass."


@pytest.mark.parametrize("source", [FixSource.VENDOR, FixSource.MODEL])
async def test_a_fix_that_ends_a_use_unforeseen_is_restored_and_the_rollout_goes_on(source):
    host = RoleHost(failing="a")
    host.plan(change(source=source, scripts={"a": "pass:a unroute"}))
    assert "Left out: a, whose fix would stop routing. It is restored." in await host.roll_out()
    assert host.state.ran == []


# The site's checks


async def test_a_check_that_a_change_breaks_stops_the_rollout_and_is_only_named():
    host = RoleHost(failing="a")
    host.plan(change(scripts={"a": "pass:a harm"}), has_checks=True)
    with pytest.raises(RolloutError, match=r"checks\.json is missing or damaged"):
        await host.roll_out()
    Path("checks.json").write_text(json.dumps({"portal": f"login {SECRET}"}))
    with pytest.raises(RolloutError, match="broke the host: check `portal` failed") as stop:
        await host.roll_out(health_command="")
    assert SECRET not in str(stop.value)
    assert host.state.ran == []


@pytest.mark.parametrize(
    ("named", "ran"), [("web2", []), ("*.site.example", []), ("db1", ["pass:a"])]
)
async def test_a_waiver_for_some_hosts_holds_on_those_alone(named, ran):
    host = RoleHost(["a"])
    host.plan(
        change(scripts={"a": "pass:a"}), waivers={"a": (PlannedWaiver("2999-01-01", (named,)),)}
    )
    await host.roll_out()
    assert host.state.ran == ran


async def test_a_fix_that_was_undone_on_this_host_is_left_out_until_a_run_has_fixed_it(monkeypatch):
    monkeypatch.setattr(taken_back, "PATH", "taken-back.json")
    host = RoleHost(["a"])
    host.plan(change(scripts={"a": "pass:a"}))
    taken_back.update(undone=["a"], fixed=())
    assert "a, which a person has undone on this host" in await host.roll_out()
    assert host.state.ran == []

    taken_back.update(undone=(), fixed=["a"])
    await host.roll_out()
    assert host.state.ran == ["pass:a"]
