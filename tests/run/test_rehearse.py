"""`rehearse` on a host in memory that has a twin."""

import asyncio
import hashlib
import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.adk.runners import InMemoryRunner

from gemma_forge.agent import root_agent
from gemma_forge.assessment.open_requirements import Wait, wait_of
from gemma_forge.protocol.messages.changes import RunFix
from gemma_forge.protocol.messages.twin import NoTwin
from gemma_forge.protocol.results import Result
from gemma_forge.record import reading
from gemma_forge.record.outcome import verdict_on
from gemma_forge.run.rehearse import command
from gemma_forge.run.saved_plan import SavedPlan
from tests.support import sound_agents
from tests.support.cli import invoke, recorded
from tests.support.fake_twin import site_with_twin
from tests.support.machine import sound
from tests.support.releases import NEW_IN_FORMAT_5
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, script, select, whole_text
from tests.support.site import outcomes

KERNEL = "sysctl_kernel_kptr_restrict"
FIXES = sound("a", KERNEL) | {"rough": "pass:rough breaks", "idle": "idle", "hard": None}


@pytest.fixture
def site_with(monkeypatch):
    return lambda fixes: site_with_twin(monkeypatch, fixes)


@pytest.fixture
def site(site_with):
    return site_with(FIXES)


@pytest.fixture
def model(server, monkeypatch):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    return server


def rehearse(site, *flags):
    """Return the JSON, and check that neither the host nor its twin has anything left of it."""
    ran = list(site.machine.state["ran"])
    site.last = site.command("rehearse", "--json", *flags)
    assert (site.machine.state["ran"], site.machine.states) == (ran, [])
    return json.loads(site.last.stdout)


def scripts(steps):
    return {step["rule"]: step["script"] for step in steps if step["script"]}


def test_each_rule_ends_as_on_the_twin_and_no_run_is_recorded(site):
    told = rehearse(site, "--no-model")

    assert outcomes(told) == {
        **{"a": "fixed", KERNEL: "not_attempted"},
        **dict.fromkeys(("rough", "idle", "hard"), "deferred"),
    }
    reasons = {rule_id: rule["reason"] for rule_id, rule in told["rules"].items()}
    assert reasons["a"].startswith("on the twin, the vendor fix closed it")
    assert reasons[KERNEL] == "not rehearsed: a twin has no kernel of its own"
    assert "the nightly job ends with status 1" in reasons["rough"]
    assert "/etc/stig (writes `pass:rough breaks`)" in reasons["rough"]
    assert reasons["idle"] == "the vendor fix ran on the twin, and the rule still fails there"
    assert (told["run_id"], told["status"]) == (None, "complete")
    assert (told["before"]["fail"], told["after"]["fail"]) == (5, 4)
    workloads = [(one["name"], one["kind"], one["covered"]) for one in told["workloads"]]
    assert workloads == [("the nightly job", "job", True), ("the upload", "job", False)]
    assert scripts(told["plan"]) == {r: FIXES[r] for r in ("a", KERNEL, "idle")}
    assert not Path("state/runs.sqlite").exists()


def test_the_printed_result_has_the_rules_by_outcome_and_the_uncovered_workloads(site):
    sections = site.command("rehearse", "--no-model").stdout.strip().split("\n\n")
    closed, unrehearsed, still_open, drafts, _, uncovered, totals, next_steps = sections
    assert "- rule: rough\n" in drafts
    assert closed.splitlines()[:2] == ["Closed on the twin", "  a"]
    assert f"  {KERNEL}\n    not rehearsed: a twin has no kernel" in unrehearsed
    assert "  rough\n    the vendor fix broke a workload on the twin" in still_open
    assert "  the upload\n    needs the network" in uncovered
    assert "1 closed on the twin, 2 still open, 2 not rehearsed" in totals
    assert totals.endswith("Nothing was changed on the host.")
    assert "gemma-forge rehearse --no-model --save-plan plan\n" in next_steps


def test_the_record_of_earlier_runs_stays_as_it_was(site):
    site.run("--rule", "a")
    tables = ("runs", "events", "changes")
    before = [recorded(f"SELECT * FROM {table}") for table in tables]
    assert "a" not in rehearse(site, "--no-model")["rules"]
    assert [recorded(f"SELECT * FROM {table}") for table in tables] == before


def test_the_saved_plan_lacks_the_harmful_fix_and_says_what_the_twin_did_not_show(site):
    rehearse(site, "--no-model", "--save-plan", "march")

    rehearsal = SavedPlan.read(Path("march.json")).rehearsal
    assert (rehearsal.tried, [one.name for one in rehearsal.uncovered]) == (1, ["the upload"])
    assert (list(rehearsal.left_out), set(rehearsal.not_rehearsed)) == (["rough"], {KERNEL, "idle"})
    page = Path("march.html").read_text()
    for words in ("the upload needs the network", "nightly job ends", "A twin has no kernel"):
        assert words in page
    site.command("remediate", "--plan", "march.json")
    assert sorted(site.machine.state["ran"]) == ["pass:a", f"pass:{KERNEL}"]


def test_the_run_of_a_plan_records_why_the_plan_lacks_a_fix(site_with):
    site = site_with(FIXES | {"network_configure_name_resolution": None})
    rehearse(site, "--no-model", "--save-plan", "march")
    told = site.run("--plan", "march.json")

    state = reading.all_hosts(Path("state"))[0]
    rough, plan = state.rules["rough"], SavedPlan.read(Path("march.json"))
    assert [verdict_on(rough).reason] == plan.rehearsal.left_out["rough"]
    assert wait_of(rough, state) is Wait.DECISION
    assert told["needs_site"] == {"name_servers": ["network_configure_name_resolution"]}


def test_a_partition_that_passes_on_the_twin_by_accident_is_not_planned_as_closed(site_with):
    site = site_with({"a": "pass:a pass:partition_for_home", "partition_for_home": None})
    told = rehearse(site, "--no-model", "--save-plan", "march")
    assert outcomes(told) == {"a": "fixed", "partition_for_home": "not_attempted"}
    assert "a person must make" in told["rules"]["partition_for_home"]["reason"]
    assert SavedPlan.read(Path("march.json")).closes == {"a"}


def test_a_dry_run_says_that_it_has_rehearsed_nothing(site):
    assert "Nothing was rehearsed" in invoke("remediate", "--dry-run")
    assert json.loads(invoke("remediate", "--dry-run", "--json"))["rehearsal"] is False
    site.command("remediate", "--dry-run", "--save-plan", "march")
    assert "Nothing was rehearsed" in Path("march.html").read_text()
    assert SavedPlan.read(Path("march.json")).rehearsal is None


def test_the_next_ready_fix_takes_the_place_of_one_that_is_left_out(site_with, monkeypatch):
    site = site_with(sound("a"))
    Path("fixes").mkdir()
    Path("fixes/a.sh").write_text("pass:a breaks\n")
    Path("site.yaml").write_text("fixes: fixes\n")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    told = rehearse(site, "--no-model")
    assert (outcomes(told), scripts(told["plan"])) == ({"a": "fixed"}, {"a": "pass:a"})
    assert "the site's fix broke a workload" in told["rules"]["a"]["left_out"][0]


def test_a_rule_that_passes_on_the_untouched_twin_is_not_called_closed(site):
    site.machine.only_on_twin = {"idle": Result.PASS, "hard": Result.PASS}
    told = rehearse(site, "--no-model")
    assert outcomes(told)["idle"] == outcomes(told)["hard"] == "not_attempted"
    assert "pass on the twin and fail on the host" in told["rules"]["idle"]["not_rehearsed"]
    assert told["after"]["fail"] == 4


def test_the_plan_has_the_fix_of_a_rule_that_another_fix_makes_fail(site_with):
    site = site_with({"package_a": "pass:package_a fail:b", "b": "pass:b"})
    site.machine.state["results"]["b"] = Result.NOT_APPLICABLE
    told = rehearse(site, "--no-model", "--save-plan", "march")
    assert outcomes(told) == {"package_a": "fixed", "b": "fixed"}
    assert told["plan"][-1]["note"] == "it fails only once other fixes have run"
    site.command("remediate", "--plan", "march.json")
    assert set(site.machine.state["results"].values()) == {Result.PASS}


def test_without_a_twin_the_cure_names_no_flag_that_the_command_lacks(site):
    site.machine.no_twin = NoTwin("systemd-nspawn is not installed", "Install it")
    told = rehearse(site, "--no-model")
    assert told["status"] == "failed"
    assert "systemd-nspawn is not installed. Install it." in told["error"]
    assert "--no-rehearsal" not in told["error"]


def test_a_change_that_another_run_has_left_open_is_not_restored(site, monkeypatch):
    monkeypatch.setattr("gemma_forge.remote.claiming.BUSY_SECONDS", 0)
    site.machine.saved, site.machine.has_rebooted = site.machine.state, True
    assert "has left a change open" in rehearse(site, "--no-model")["error"]
    assert site.machine.saved


def hang_in_the_twin(site, first=lambda: None):
    """Have the twin never answer the request to exercise its workloads."""
    ask = site.machine.ask

    async def hanging(request):
        if type(request).__name__ == "ExerciseWorkloads":
            first()
            await asyncio.Event().wait()
        return await ask(request)

    site.machine.ask = hanging


def test_when_the_time_is_up_nothing_is_claimed_and_no_plan_is_saved(site):
    hang_in_the_twin(site)
    told = rehearse(site, "--no-model", "--max-minutes", "0.002")
    assert (told["status"], told["plan"]) == ("stopped", [])
    assert set(outcomes(told).values()) == {"not_attempted"}
    told = rehearse(site, "--no-model", "--max-minutes", "0.002", "--save-plan", "march")
    assert "no plan to save" in told["error"]
    assert not Path("march.json").exists()


def test_ctrl_c_leaves_no_twin(site):
    hang_in_the_twin(site, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert "interrupted" in rehearse(site, "--no-model")["error"]


def test_the_agents_work_on_the_twin_on_what_the_ready_fixes_leave_open(site, model):
    sound_agents.play(model, {"hard": "pass:hard", "rough": "pass:rough"})
    told = rehearse(site)

    assert outcomes(told) == {
        **dict.fromkeys(("a", "rough", "hard"), "fixed"),
        **{KERNEL: "not_attempted", "idle": "deferred"},
    }
    assert (told["status"], told["models"]["worker"]) == ("complete", "scripted")
    assert told["model_calls"] == sum(map(len, model.requests.values()))
    assert scripts(told["plan"]) == FIXES | sound("hard", "rough")
    assert not any(KERNEL in whole_text(request) for request in model.requests["architect"])
    assert not Path("state/runs.sqlite").exists()


def test_a_script_that_breaks_a_workload_is_not_kept_and_earlier_ones_stay(site_with, model):
    site = site_with({"first": None, "hard": None})
    model.play(
        architect=[select("first"), select("hard"), FINISH],
        worker=[script(s) for s in ("pass:first", "pass:hard breaks", "crash", "pass:hard")],
        auditor=[CHECK, KEEP, CHECK, KEEP],
    )
    told = rehearse(site)
    assert "the nightly job ends with status 1" in whole_text(model.requests["worker"][2])
    assert scripts(told["plan"]) == sound("first", "hard")
    assert site.machine.twin.state["ran"] == ["pass:first", "pass:hard"]


def test_when_the_agents_time_is_up_the_plan_has_what_they_kept(site_with, model, monkeypatch):
    site = site_with({"first": None, "hard": None})
    sound_agents.play(model, sound("first", "hard"))
    limit, ask = asyncio.timeout_at(None), site.machine.twin.ask

    async def running_out_of_time(request):
        if isinstance(request, RunFix) and request.script == "pass:hard":
            limit.reschedule(0)
            await asyncio.Event().wait()
        return await ask(request)

    monkeypatch.setattr(command, "asyncio", SimpleNamespace(**vars(asyncio)))
    monkeypatch.setattr(command.asyncio, "timeout_at", lambda _: limit)
    site.machine.twin.ask = running_out_of_time
    told = rehearse(site)
    assert outcomes(told) == {"first": "fixed", "hard": "not_attempted"}
    assert (told["status"], scripts(told["plan"])) == ("stopped", sound("first"))


@pytest.mark.parametrize(
    ("number", "later"),
    [
        (2, ["rehearsal", "check_errors", *NEW_IN_FORMAT_5]),
        (3, ["check_errors", *NEW_IN_FORMAT_5]),
        (4, NEW_IN_FORMAT_5),
        (5, []),
    ],
)
def test_a_plan_of_an_older_format_keeps_its_digest(site, number, later):
    site.command("remediate", "--dry-run", "--save-plan", "march")
    older = json.loads(Path("march.json").read_text()) | {"format": number}
    for field in (*later, "forecast"):
        del older[field]
    saved = json.dumps(older, separators=(",", ":")).encode()
    Path("older.json").write_bytes(saved)
    assert SavedPlan.read(Path("older.json")).digest == hashlib.sha256(saved).hexdigest()[:16]
    assert outcomes(site.run("--plan", "older.json", "--no-rehearsal"))["a"] == "fixed"


def test_a_plan_runs_the_models_script_only_as_it_was_rehearsed(site_with, model):
    site = site_with({"hard": None})
    sound_agents.play(model, sound("hard"))
    rehearse(site, "--save-plan", "march")
    assert "A model wrote its script" in Path("march.html").read_text()

    Path("edited.json").write_text(Path("march.json").read_text().replace("pass:hard", "harm"))
    assert "is not the fix" in site.command("remediate", "--plan", "edited.json").error.cause
    assert outcomes(site.run("--plan", "march.json")) == {"hard": "fixed"}
    [kept] = site.machine.on_host
    assert kept.label.fixes[0].source.is_by_model


def test_no_model_is_asked_if_the_ready_fixes_leave_nothing_that_a_twin_can_show(site_with, model):
    told = rehearse(site_with(sound("a") | {KERNEL: None}))
    assert (told["status"], told["models"], model.requests) == ("complete", {}, {})


async def in_adk(message):
    """Send a message to `root_agent`. Return the calls that were made, and all text."""
    events = await InMemoryRunner(root_agent).run_debug(message, quiet=True)
    parts = [part for event in events if event.content for part in event.content.parts]
    calls = [part.function_call.name for part in parts if part.function_call]
    return calls, "\n".join(part.text for part in parts if part.text)


async def test_under_adk_the_agents_do_the_whole_job_on_the_twin_alone(site, model):
    model.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    calls, said = await in_adk("Please go on with --rule=a now")
    assert calls[:2] == ["select_rules", "apply_vendor_fix"]
    assert "auditor keeps 1 rule fixed" in said
    assert "a: fixed; on the twin" in said
    assert (site.machine.state["ran"], site.machine.states) == ([], [])


@pytest.mark.parametrize("message", ["--no-rehearsal", "--rule", "--rule nonesuch"])
async def test_under_adk_a_wrong_flag_gets_an_error_and_no_twin(site, model, message):
    calls, said = await in_adk(message)
    assert (calls, "Error: --" in said) == ([], True)


def test_the_printed_result_shortens_only_the_list_of_closed_rules(site_with):
    closed, unfixed = ([f"{word}_{n:02}" for n in range(14)] for word in ("good", "idle"))
    site = site_with({r: f"pass:{r}" for r in closed} | dict.fromkeys(unfixed))
    printed = site.command("rehearse", "--no-model").stdout
    assert [r for r in unfixed if r not in printed] == []
    assert [r for r in closed if r not in printed] == closed[12:]
