"""One host over many runs. Every output reads the same account of it."""

import json
import re
from pathlib import Path

import pytest

from gemma_forge.protocol.messages.changes import Differences
from gemma_forge.record.state import HostState
from gemma_forge.remediation.reboot.unit_search import UnitSearch
from tests.support import sound_agents
from tests.support.cli import invoke
from tests.support.fake_host import FAILED, RUNNING
from tests.support.machine import Machine, sound
from tests.support.scripted import CHECK, KEEP, VENDOR, call, last_message, script, select
from tests.support.site import Site, outcomes

FIXES = sound("a", "b", "c") | {"rough": "pass:rough harm", "idle": "idle", "hard": None}


@pytest.fixture
def site(monkeypatch):
    return Site(monkeypatch, FIXES)


def tries_of(script, site):
    """Counts the runs of a script from now on, also those that are restored."""
    tries, run_fix = [], site.machine.run_fix

    def counting(fix):
        if fix.script == script:
            tries.append(script)
        return run_fix(fix)

    site.machine.run_fix = counting
    return tries


def test_after_a_narrow_run_each_open_rule_keeps_its_latest_real_reason(site):
    whole = site.run("--exclude", "a")["rules"]
    site.run("--rule", "a")

    comments = site.poam()
    assert list(comments) == ["rough", "idle", "hard"]
    assert all(comments[rule] == f"Deferred: {whole[rule]['reason']}" for rule in comments)
    assert "breaks the host: app URL failed" in comments["rough"]


def test_a_run_that_ends_early_keeps_the_earlier_reason_too(site):
    first = site.run()
    site.crash("--retry", at=1)
    assert f"has no vendor fix (run {first['run_id']})" in site.report().read_text().lower()


def test_a_refusal_stands_with_who_and_why_until_a_person_lifts_it(site):
    site.run("--rule", "a", decline=["a"])
    site.asked.clear()
    for flags, decline in [((), None), (("--retry",), None), (("--rule", "a"), None), ((), [])]:
        told = site.run(*flags, decline=decline)["rules"]["a"]
        assert (told["outcome"], told["attempts"]) == ("deferred", 0)
        assert re.search(r"said no: not on this host \(operator, \d{4}-\d\d-\d\d\)", told["reason"])
    assert "not on this host (operator" in site.poam()["a"]
    assert "a" not in [step.rule for step in site.asked]
    assert "pass:a" not in site.machine.state["ran"]

    assert outcomes(site.run("--rule", "a", decline=[])) == {"a": "fixed"}
    assert "not on this host" in site.asked[-1].note
    site.undo("--rule", "a")
    assert outcomes(site.run("--rule", "a")) == {"a": "fixed"}


def test_a_refusal_also_holds_against_the_agents_and_a_rule_that_fails_later(monkeypatch, server):
    site = Site(monkeypatch, sound("a") | {"package_b": "pass:package_b fail:a"})
    site.run("--rule", "a", decline=["a"])
    site.machine.state["results"]["a"] = site.machine.state["results"]["a"].PASS
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    sound_agents.play(server, {"a": "pass:a mine"})
    assert outcomes(site.run(agents=True)) == {"package_b": "fixed", "a": "deferred"}
    assert site.machine.state["ran"] == ["pass:package_b fail:a"]


@pytest.mark.parametrize("since", ["tailoring", "content", "25 runs", "undo", "alias", "crash"])
def test_harm_is_remembered_while_the_fixs_text_is_the_same(site, monkeypatch, since):
    if since == "crash":
        assert site.crash("--rule", "rough*", at=3) is None
    else:
        site.run()
    if since == "tailoring":
        site.machine.left_out = ("b",)
    if since == "content":
        site.machine.content_digest = "next content"
    if since == "undo":
        site.undo()
    if since == "alias":
        monkeypatch.setenv("FORGE_TARGET", "admin@192.0.2.7")
    for _ in range(25 if since == "25 runs" else 0):
        site.run("--rule", "a")
    tries = tries_of("pass:rough harm", site)

    assert "breaks the host" in site.run()["rules"]["rough"]["reason"]
    assert tries == []

    site.machine.fixes["rough"] = "pass:rough gently"
    assert outcomes(site.run())["rough"] == "fixed"


def test_a_fix_without_effect_gets_a_new_try_with_new_content_only(site):
    site.run()
    tries = tries_of("idle", site)
    site.run()
    assert tries == []
    site.machine.content_digest = "next content"
    site.run()
    assert tries == ["idle"]


def test_another_machine_at_the_same_address_has_an_account_of_its_own(site):
    first = site.run(decline=["a"])["run_id"]
    site.machine = Machine(FIXES, stig_ids=site.machine.stig_ids, host_id="another")
    assert outcomes(site.run("--rule", "a")) == {"a": "fixed"}
    assert (site.role(), site.role(first)) == (["a"], ["b", "c"])
    assert site.checklist(first)["a"]["status"] == "open"


def test_a_run_is_resumed_under_a_new_address(site, monkeypatch):
    site.crash(at=2)
    monkeypatch.setenv("FORGE_TARGET", "admin@192.0.2.7")
    assert site.run("--resume")["status"] == "complete"
    assert len(json.loads(invoke("runs", "--json"))["runs"]) == 1


@pytest.mark.parametrize("next_command", ["run", "undo"])
def test_a_change_that_the_host_kept_as_the_run_crashed_is_found_by_the_next(site, next_command):
    site.run("--rule", "c")
    for request in range(20):
        site.crash("--rule", "a", at=request)
        if site.machine.on_host[1:]:
            break
    assert site.role() == ["c"]
    site.run("--rule", "hard") if next_command == "run" else site.undo("--rule", "c")
    assert ("a" in site.role(), site.reported()["a"]) == (True, "fixed")


def test_resume_passes_over_refused_runs_and_other_hosts_and_keeps_the_scope(site):
    wanted = site.run("--rule", "a")["run_id"]
    assert site.run("--rule", "nothing")["status"] == "failed"
    own, site.machine = site.machine, Machine(FIXES, host_id="another")
    assert "no run on admin@web1 to resume" in site.run("--resume")["error"]
    site.run("--rule", "b")
    site.machine = own
    resumed = site.run("--resume")
    assert (resumed["run_id"], outcomes(resumed)) == (wanted, {"a": "fixed"})


def test_a_second_fix_for_a_rule_that_did_harm_at_the_reboot_meets_a_reboot_too(
    monkeypatch, server
):
    site = Site(monkeypatch, {"a": "atboot:a", "b": "pass:b late"}, reboot=["a"])
    monkeypatch.setattr("gemma_forge.engine.prober.WARM_UP_SECONDS", 0)
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    defer = call("defer_rule", rule_id="b", reason="it does harm")
    server.play(
        architect=[select("a"), select("b"), select("b"), defer],
        worker=[VENDOR, VENDOR, script("late pass:b")],
        auditor=[CHECK, KEEP] * 3,
    )
    assert outcomes(site.run("--allow-reboot", agents=True)) == {"a": "fixed", "b": "deferred"}
    assert "Else call defer_rule for b." in last_message(server.requests["architect"][2])


def test_a_rule_given_up_after_harm_at_the_reboot_costs_the_next_run_no_call(monkeypatch, server):
    site = Site(monkeypatch, {"a": "atboot:a", "b": "pass:b late"}, reboot=["a"])
    monkeypatch.setattr("gemma_forge.engine.prober.WARM_UP_SECONDS", 0)
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    sound_agents.play(server, {})
    assert outcomes(site.run("--allow-reboot", agents=True)) == {"a": "fixed", "b": "deferred"}
    assert site.run("--allow-reboot", agents=True)["model_calls"] == 0


def test_an_undo_withdraws_a_proved_script(site, monkeypatch, server):
    def offered():
        plan = json.loads(invoke("remediate", "--dry-run", "--json", "--rule", "hard"))["plan"]
        return plan[0]["script"]

    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    sound_agents.play(server, {"hard": "pass:hard by a script"})
    assert outcomes(site.run("--rule", "hard", agents=True)) == {"hard": "fixed"}
    own, site.machine = site.machine, Machine(FIXES, host_id="another")
    assert offered() == "pass:hard by a script"

    other, site.machine = site.machine, own
    site.undo()
    assert offered() is None
    site.machine = other
    assert offered() is None


def test_after_an_undo_and_a_resume_all_outputs_show_the_host_as_it_last_was(site):
    run_id = site.run()["run_id"]
    site.undo()
    assert {rule["status"] for rule in site.checklist().values()} == {"open"}
    assert {rule["status"] for rule in site.checklist(run_id).values()} == {"open"}
    assert site.poam()["a"].startswith("Undone: its fix was taken back by the undo")
    assert (site.reported()["a"], site.role()) == ("undone", [])

    assert outcomes(site.run("--resume"))["a"] == site.reported()["a"] == "deferred"
    assert outcomes(site.run("--retry"))["a"] == site.reported()["a"] == "fixed"
    assert (site.checklist()["a"]["status"], site.role()) == ("not_a_finding", ["a", "b", "c"])


def test_one_rule_comes_out_of_an_earlier_batch_and_run_and_no_script_runs(site):
    site.run("--rule", "a", "--rule", "b")
    site.run("--rule", "c")
    site.machine.run_fix = None
    assert not site.undo("--rule", "a").error
    assert site.machine.state["ran"] == ["pass:b", "pass:c"]
    assert [site.reported()[rule] for rule in "abc"] == ["undone", "fixed", "fixed"]


def test_an_undo_names_the_rules_that_fall_with_it(monkeypatch):
    site = Site(monkeypatch, {"a": "pass:a pass:beside", "beside": None})
    assert "the fix of a" in site.run()["rules"]["beside"]["reason"]
    assert "fail now too: beside" in site.undo("--rule", "a").stderr
    assert list(site.poam()) == ["a", "beside"]


def test_a_host_that_was_rolled_back_has_no_fixes_to_export(site):
    site.run("--rule", "a", "--rule", "b")
    site.machine = Machine(FIXES, stig_ids=site.machine.stig_ids)
    site.run("--rule", "c")
    assert site.role() == ["c"]
    assert site.poam()["a"] == "Undone: the host no longer has its fix"


def test_fixes_stay_on_record_when_the_hosts_store_is_deleted(site):
    site.run("--rule", "a")
    site.machine.on_host = []
    site.run("--rule", "b")
    assert site.role() == ["a", "b"]


def test_the_end_of_a_run_is_compared_with_its_start(monkeypatch):
    site = Site(monkeypatch, sound("package_a", "b"))

    def die_between_changes(request):
        if request == "after keep":
            site.machine.all_units["other.service"] = FAILED

    site.machine.before_request = die_between_changes
    told = site.run()
    assert (outcomes(told), told["units_down"]) == (
        {"package_a": "fixed", "b": "fixed"},
        ["other.service"],
    )
    assert site.last.error.exit_status == 3
    assert "other.service failed" in told["error"]


@pytest.mark.parametrize(
    ("unit", "status"), [("other.service", "failed"), ("new.service", "complete")]
)
def test_after_a_reboot_only_a_unit_that_ran_at_the_start_fails_the_run(monkeypatch, unit, status):
    site = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"])
    site.machine.down_after_reboot = [unit]
    told = site.run("--allow-reboot")
    assert (told["status"], outcomes(told), told["units_down"]) == (status, {"a": "fixed"}, [unit])


def test_a_unit_that_the_run_started_before_it_was_resumed_does_not_fail_the_reboot(monkeypatch):
    site = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"])
    machine = site.machine
    monkeypatch.setattr(machine, "differences", lambda _: Differences(started=("new.service",)))
    site.run()
    machine.all_units["new.service"], machine.down_after_reboot = RUNNING, ["new.service"]
    told = site.run("--resume", "--allow-reboot")
    assert (told["status"], outcomes(told)) == ("complete", {"a": "fixed"})


@pytest.mark.parametrize("meanwhile", [FAILED, RUNNING], ids=["stays down", "starts by hand"])
def test_a_unit_that_went_with_another_units_package_is_not_called_down(monkeypatch, meanwhile):
    site = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"])
    machine = site.machine
    machine.down_after_reboot = ["first.service", "second.service"]

    async def cure(_, unit):
        machine.all_units["first.service"] = meanwhile if unit == "first.service" else FAILED
        return unit == "second.service" and bool(machine.all_units.pop(unit))

    def restart_unit(request):
        del machine.all_units[request.unit]
        return False

    monkeypatch.setattr(UnitSearch, "cure", cure)
    monkeypatch.setattr(machine, "restart_unit", restart_unit)
    assert site.run("--allow-reboot")["units_down"] == []


def test_a_unit_that_starts_by_hand_and_not_at_the_boot_is_worth_more_reboots(monkeypatch):
    site = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"])
    machine = site.machine
    machine.down_after_reboot = ["other.service"]

    async def cure(_, unit):
        machine.all_units[unit] = RUNNING
        return False

    monkeypatch.setattr(UnitSearch, "cure", cure)
    site.run("--allow-reboot")
    assert machine.boot.count("again") > 1


def test_with_no_run_named_the_role_holds_all_that_stands_on_the_host(site):
    first = site.run("--rule", "a", "--rule", "b")["run_id"]
    site.machine.profile = "tailored"
    second = site.run("--rule", "c")["run_id"]
    site.undo("--rule", "b")

    plan = site.plan()
    steps = [plan["setups"][step["run_id"]] | step for step in plan["steps"]]
    assert [(step["run_id"], step["profile"]) for step in steps] == [
        (first, "stig"),
        (second, "tailored"),
    ]
    assert (site.role(), site.role(first), site.role(second)) == (["a", "c"], ["a"], ["c"])


def test_counts_say_whether_they_are_the_selections_or_the_hosts(site):
    assert site.run()["selection"] is None
    narrow = site.command("remediate", "--no-model", "--rule", "a")
    assert "scanned 3 findings on the host, 0 in this run's selection" in narrow.stderr
    assert "Findings on the host: 3 before, 3 after\nIn the selection: 0 before" in narrow.stdout
    assert site.run("--rule", "hard")["selection"] == {"before": 1, "after": 1}
    dry = site.command("remediate", "--dry-run", "--rule", "hard").stdout
    assert "3 findings on the host, 1 in the selection" in dry


def test_a_fix_that_would_undo_a_kept_one_says_so(monkeypatch):
    setting = "pass:{} \nupdate-crypto-policies --set {}".format
    site = Site(monkeypatch, {"policy": setting("policy", "FIPS:STIG")})
    run_id = site.run()["run_id"]
    site.machine.fixes = {"cis_policy": setting("cis_policy", "DEFAULT"), "other": "pass:other"}
    site.machine.state["results"] = Machine(site.machine.fixes).state["results"]

    policy, other = json.loads(invoke("remediate", "--dry-run", "--json"))["plan"]
    assert (policy["risk"], policy["undoes"], other["risk"]) == ("high", "policy", "low")
    assert f"undo the fix of policy that run {run_id} kept" in policy["risk_reason"]
    assert "would undo a kept one: cis_policy" in invoke("remediate", "--dry-run")
    site.run()
    assert "from FIPS:STIG to DEFAULT" in site.last.stderr


def test_only_one_module_decides_an_outcome_or_sets_the_state_of_a_change():
    def modules_with(pattern):
        package = Path(HostState.__init__.__globals__["__file__"]).parents[1]
        found = (path for path in package.rglob("*.py") if re.search(pattern, path.read_text()))
        return sorted(str(path.relative_to(package)) for path in found)

    assert modules_with(r"\bRuleVerdict\(Outcome") == ["record/outcome.py"]
    assert modules_with(r"events\.(ChangeSaved|Undone)\(\w+=") == [
        "record/reading.py",  # which reads back what the other has saved
        "remediation/change/transaction.py",
    ]
