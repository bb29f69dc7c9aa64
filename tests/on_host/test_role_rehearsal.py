"""The role's rehearsal, on a host and a twin in memory."""

import json
from pathlib import Path

import jinja2
import pytest
import yaml

from gemma_forge import paths
from gemma_forge.engine import prober
from gemma_forge.engine.inputs import RuleInfo
from gemma_forge.engine.rollout_plan import (
    ChangeStep,
    ContentChoice,
    PlannedFix,
    PlannedWaiver,
    RebootStep,
)
from gemma_forge.on_host.role.request import Next, RolloutError, Verb
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import TakeCheckpoint
from gemma_forge.protocol.messages.twin import AskTwin, NoTwin, StartTwin, TwinSettings
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from tests.support.role_host import CONTENT, FILE, SECRET, change
from tests.support.role_twin import FAILS, TwinnedHost

BREAKS = f"changes {FILE}, and broke a workload on the twin: dump ends with status 1"
KERNEL = "sysctl_kernel_x"
UPLOAD = Workload(1, "upload", WorkloadKind.JOB, FAILS)  # it fails on the untouched twin


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(prober, "PAUSES", (0,))
    monkeypatch.setattr(prober, "WARM_UP_SECONDS", 0)


async def test_one_twin_gets_all_needed_fixes_in_the_plans_order_before_the_first_change():
    host = TwinnedHost(failing="abc", passing="pq")
    host.plan(
        change(1, scripts={"p": "pass:p"}),
        change(2, scripts={"c": "pass:c", "q": "pass:q", "a": "pass:a"}),
        RebootStep("run"),
        change(3, scripts={"b": "pass:b"}),
    )
    assert (await host.roll_out(0), host.twins) == ("Change 1 is not needed.", [])
    assert await host.roll_out(1) == "Change 2: 2 of 2 rules pass."
    host.boot = "boot 2"
    assert await host.roll_out(3) == "Change 3: 1 of 1 rules pass."

    assert host.twins == [["pass:c", "pass:a", "pass:b"]]
    kinds = [type(one) for one in host.asked]
    assert StartTwin in kinds[: kinds.index(TakeCheckpoint)]
    assert host.said == [
        "Rehearsed on a twin. Fixes that broke no workload: 3. Fixes left out: 0. "
        "Workloads tried: 1. Uncovered: none. Rules not rehearsed: none."
    ]


async def test_a_check_a_second_pass_and_a_rollout_without_rehearsal_make_no_twin():
    host = TwinnedHost(failing="a")
    host.plan(change(scripts={"a": "pass:a break:dump"}))
    assert (await host.take(Verb.CHECK)).next is Next.REPORT_CHANGED
    assert await host.roll_out(rehearsal=False) == "Change 1: 1 of 1 rules pass."
    assert await host.roll_out(rollout="second") == "Change 1 is in place."
    assert host.twins == []


async def test_a_fix_that_breaks_a_workload_never_reaches_the_host_and_the_others_do():
    host = TwinnedHost(failing="abc")
    host.plan(change(scripts={"a": "pass:a", "b": "pass:b break:dump", "c": "pass:c"}))
    left_out = f"Left out: b, whose fix {BREAKS}."
    assert await host.roll_out() == f"Change 1: 2 of 2 rules pass. {left_out}"
    assert await host.roll_out(rollout="second") == f"Change 1 is in place. {left_out}"
    assert "pass:b break:dump" not in host.story
    assert len(host.kept) == 1
    assert SECRET not in "".join(host.said)


async def test_a_fix_that_a_boot_takes_back_is_left_out():
    host = TwinnedHost(failing="a")
    host.plan(change(scripts={"a": "pass:a fleeting:a"}))
    assert await host.roll_out() == (
        f"Change 1 is not applied. Left out: a, whose fix changes {FILE}, and is taken back by a "
        "reboot of the twin."
    )
    assert not host.was_asked(TakeCheckpoint)


async def test_a_harmful_script_does_not_run_for_a_rule_that_no_twin_can_show():
    host = TwinnedHost(failing=["a", KERNEL])
    host.plan(change(1, scripts={KERNEL: "break:dump"}), change(2, scripts={"a": "break:dump"}))
    assert f"Left out: {KERNEL}, whose fix {BREAKS}." in await host.roll_out()


async def test_a_script_is_rehearsed_if_a_twin_can_show_any_of_its_rules():
    host = TwinnedHost(failing=[KERNEL], passing="a")
    fix = PlannedFix((KERNEL, "a"), FixSource.MODEL, (f"pass:{KERNEL} break:dump",))
    host.plan(ChangeStep("run", 1, "", (fix,)))
    assert f"Left out: {KERNEL}, whose fix {BREAKS}." in await host.roll_out()


async def test_the_fix_of_a_rule_that_an_earlier_step_makes_fail_is_in_the_same_rehearsal():
    host = TwinnedHost(failing="a", passing="x")
    host.plan(change(1, scripts={"a": "pass:a fail:x"}), change(2, scripts={"x": "pass:x"}))
    await host.roll_out(0)
    assert await host.roll_out(1) == "Change 2: 1 of 1 rules pass."
    assert host.twins == [["pass:a fail:x", "pass:x"]]


async def test_a_regression_is_not_excused_by_a_later_fix_that_is_left_out():
    host = TwinnedHost(failing="a", passing="x")
    host.plan(change(1, scripts={"a": "pass:a fail:x"}), change(2, scripts={"x": "break:dump"}))
    assert "is not kept, because it makes x fail" in await host.roll_out()


async def test_a_fix_that_the_first_twin_did_not_need_gets_a_new_twin_with_the_later_fixes():
    host = TwinnedHost(failing="abc", passing="x")
    host.plan(
        change(1, scripts={"a": "pass:a fetch:x"}),
        change(2, scripts={"x": "pass:x break:dump"}),
        change(3, scripts={"b": "pass:b", "c": "break:dump"}),
    )
    await host.roll_out(0)
    assert await host.roll_out(1) == f"Change 2 is not applied. Left out: x, whose fix {BREAKS}."
    assert f"Left out: c, whose fix {BREAKS}." in await host.roll_out(2)
    assert [set(scripts) for scripts in host.twins[1:]] == [{"pass:x break:dump", "pass:b"}]
    assert host.state.ran == ["pass:a fetch:x", "pass:b"]


async def test_a_rule_that_begins_to_fail_during_the_rehearsal_gets_no_fix():
    host = TwinnedHost(failing="a", passing="x")
    host.plan(change(scripts={"a": "pass:a", "x": "pass:x"}))
    await host.take(Verb.REHEARSE)
    host.state.results["x"] = "fail"
    assert "Left out: x, whose fix was not rehearsed." in await host.roll_out()
    assert host.state.ran == ["pass:a"]


async def test_a_slow_rule_that_passes_is_not_scanned_on_the_twin():
    host = TwinnedHost(failing="a", passing=["slow"])
    rules = (RuleInfo("a"), RuleInfo("slow", is_slow_to_check=True))
    host.plan(change(scripts={"a": "pass:a", "slow": "pass:slow"}), rules=rules)
    await host.roll_out()
    scans = "".join(one.fields for one in host.was_asked(AskTwin))
    assert ("ssg_a" in scans, "ssg_slow" in scans) == (True, False)


async def test_each_rule_is_scanned_on_the_twin_with_the_content_of_its_run():
    host = TwinnedHost(failing="ab")
    later = ChangeStep("later", 1, "", (PlannedFix(("b",), FixSource.VENDOR, ("pass:b",)),))
    setups = {"run": ContentChoice(CONTENT, "stig"), "later": ContentChoice("/new.xml", "stig")}
    host.plan(change(scripts={"a": "pass:a"}), later, setups=setups)
    await host.roll_out()
    scans = [one.fields for one in host.was_asked(AskTwin) if "oscap" in one.fields]
    assert {("ssg_a" in one, "ssg_b" in one, "/new.xml" in one) for one in scans} == {
        (True, False, False),
        (False, True, True),
    }


async def test_fixes_that_a_waiver_or_a_use_rules_out_do_not_run_on_the_twin():
    host = TwinnedHost(failing="auw", passing="v")
    host.uses = dict.fromkeys("uv", "would stop routing")
    host.plan(
        change(1, scripts={"a": "pass:a fail:v"}),
        change(2, scripts={rule: f"pass:{rule}" for rule in "uvw"}),
        waivers={"w": (PlannedWaiver("2999-01-01"),)},
    )
    await host.roll_out()
    assert host.twins == [["pass:a fail:v"]]


async def test_uncovered_workloads_are_named_and_rules_that_were_not_rehearsed_are_counted():
    host = TwinnedHost(failing=["a", "wanted", KERNEL, "later"])
    host.workloads.append(UPLOAD)
    scripts = {"a": "pass:a", "wanted": "pass:wanted break:dump", KERNEL: f"pass:{KERNEL}"}
    step = change(scripts=scripts | {"later": "edit"}, pending_reboot=("later",))
    host.plan(step, fix_anyway=("wanted",))
    assert await host.roll_out() == (
        "Change 1: 3 of 4 rules pass, 1 more after a reboot. "
        f"Not rehearsed: wanted, {KERNEL}, later."
    )
    assert host.twins == [["pass:a", "edit"]]
    assert host.said[0].endswith(
        "Workloads tried: 1. Uncovered: upload ends with status 1. Rules not rehearsed: 1 because "
        "the fix showed no effect on the twin, 1 because the site file lists the rule under "
        "`fix_anyway`, 1 because a twin has no kernel of its own."
    )


async def test_the_twin_gets_the_sites_settings_and_the_roles():
    host = TwinnedHost(failing="a")
    site = {"never_run": ("billing.timer",), "job_seconds": 90, "open_ports": ("22/tcp",)}
    host.plan(change(scripts={"a": "pass:a"}), has_checks=True, **site)
    Path("checks.json").write_text(json.dumps({"portal": "login"}))
    await host.roll_out(health_url="http://web2/health")
    checks = {"portal": "login", "gemma_forge_health_command": "check-app"}
    settings = TwinSettings(checks, "http://web2/health", **site)
    assert host.was_asked(StartTwin) == [StartTwin(settings)]


async def test_a_plan_of_format_1_is_rehearsed_too():
    host = TwinnedHost(failing="a")
    fix = {"rules": ["a"], "vendors": True, "script": ["pass:a break:dump"]}
    step = {"change": 1, "by_worker": False, "pending_reboot": [], "fixes": [fix]}
    plan = {"format": 1, "run_id": "run", "content": CONTENT, "profile": "p", "rule_prefix": "ssg_"}
    Path("plan.json").write_text(json.dumps(plan | {"steps": [step]}))
    assert await host.roll_out() == f"Change 1 is not applied. Left out: a, whose fix {BREAKS}."


async def test_without_a_twin_the_host_stops_even_before_a_fix_that_needs_none():
    host = TwinnedHost(failing=[KERNEL, "a"])
    host.no_twin = NoTwin("nspawn is not installed", "Install it")
    host.plan(change(1, scripts={KERNEL: f"pass:{KERNEL}"}), change(2, scripts={"a": "pass:a"}))
    words = "nspawn is not installed. Install it. Or set gemma_forge_rehearsal to false"
    with pytest.raises(RolloutError, match=words):
        await host.roll_out()
    assert not host.was_asked(TakeCheckpoint)


async def test_the_log_of_a_twin_that_does_not_boot_stays_out_of_ansibles():
    host = TwinnedHost(failing="a")
    host.no_boot = NoTwin("the twin does not boot", "Mend what its log shows", SECRET)
    host.plan(change(scripts={"a": "pass:a"}))
    with pytest.raises(RolloutError, match=r"does not boot.*`gemma-forge rehearse`") as raised:
        await host.roll_out()
    assert SECRET not in str(raised.value)
    assert not host.has_twin


async def test_a_health_setting_is_required_only_if_no_workload_covers_the_host():
    host = TwinnedHost(failing="a")
    host.plan(change(scripts={"a": "pass:a"}))
    covered, host.workloads = host.workloads, [Workload(1, "port 80", WorkloadKind.PORT, FAILS)]
    with pytest.raises(RolloutError, match=r"No workload works.*Set gemma_forge_health_url"):
        await host.roll_out(health_command="")

    host.workloads += covered
    assert await host.roll_out(health_command="") == "Change 1: 1 of 1 rules pass."
    assert "Warning: clients use what is uncovered. To guard it, set gemma_forge_" in host.said[0]


@pytest.mark.parametrize(
    ("variables", "is_accepted"),
    [
        ({}, True),
        ({"gemma_forge_rehearsal": False}, False),
        ({"gemma_forge_rehearsal": "false", "gemma_forge_app_units": ["app"]}, True),
        ({"gemma_forge_rehearsal": "ture", "gemma_forge_app_units": ["app"]}, False),
    ],
)
def test_the_tasks_ask_for_a_health_setting_only_without_a_rehearsal(variables, is_accepted):
    role = paths.infra("ansible") / "roles/gemma_forge"
    known = yaml.safe_load((role / "defaults/main.yml").read_text()) | variables
    first_task = yaml.safe_load((role / "tasks/main.yml").read_text())[0]
    jinja = jinja2.Environment()
    jinja.filters["bool"] = lambda value: str(value).lower() in ("true", "yes")
    conditions = first_task["ansible.builtin.assert"]["that"]
    assert all(jinja.compile_expression(one)(**known) for one in conditions) == is_accepted
