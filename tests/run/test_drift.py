"""Drift, saved plans and `status`, on a host in memory."""

import json
from datetime import date, timedelta
from pathlib import Path

import pytest

from gemma_forge.protocol.results import Result
from tests.support.cli import recorded
from tests.support.machine import Machine, sound
from tests.support.scripted import CHECK, FINISH, KEEP, script, select
from tests.support.site import Site, outcomes


@pytest.fixture
def site(monkeypatch):
    site = Site(monkeypatch, sound("a", "b", "c") | {"hard": None})
    site.machine.files = {"/etc/stig": ["a on", "b on"]}
    return site


def fail(site, *names):
    site.machine.state["results"] |= dict.fromkeys(names, Result.FAIL)


def drift(site):
    ended = site.command("drift", "--json")
    return ended.exit_code, json.loads(ended.stdout)


def hosts(site):
    return {
        row["name"]: row for row in json.loads(site.command("status", "--json").stdout)["hosts"]
    }


def test_drift_names_only_what_got_worse_with_its_lines_and_repair_takes_only_that(site):
    site.run("--exclude", "c")
    assert drift(site)[0] == 0
    fail(site, "a")
    site.machine.files["/etc/stig"] = ["a off", "b on", "c maybe"]

    status, told = drift(site)
    assert (status, list(told["worse"])) == (4, ["a"])
    assert told["worse"]["a"]["files"][0]["lines"] == ["-a on", "+a off"]
    assert "it has drifted since" in site.poam()["a"]
    status, told = drift(site)
    assert (status, told["worse"], list(told["unrepaired"])) == (0, {}, ["a"])
    assert "remediate --drifted" in site.command("drift").stdout
    assert hosts(site)["web1"]["drifted"] == ["a"]

    assert outcomes(site.run("--drifted")) == {"a": "fixed"}
    assert hosts(site)["web1"]["drifted"] == []
    assert site.run("--drifted")["rules"] == {}


def test_a_repair_finds_the_drift_by_itself(site):
    site.run("--exclude", "c")
    fail(site, "b")
    assert outcomes(site.run("--drifted")) == {"b": "fixed"}


def test_what_new_content_brings_is_no_drift(site):
    site.machine.left_out = ("c",)
    site.run()
    site.machine.left_out, site.machine.version = (), "0.2"
    site.machine.checks["a"] = "stricter"
    fail(site, "a")
    status, told = drift(site)
    assert (status, list(told["new_requirements"])) == (0, ["a", "c"])

    site.machine.version = "0.3"
    fail(site, "b")
    assert list(drift(site)[1]["worse"]) == ["b"]
    assert outcomes(site.run("--drifted")) == {"b": "fixed"}


def test_an_undo_is_no_drift_and_a_scan_is_not_the_run_to_undo_or_resume(site):
    run_id = site.run()["run_id"]
    drift(site)
    assert site.run("--resume")["run_id"] == run_id
    drift(site)
    assert run_id in site.undo().stdout
    assert drift(site)[0] == 0


def test_the_workers_script_repairs_drift_with_no_model(site, server, monkeypatch):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    server.play(
        architect=[select("hard"), FINISH], worker=[script("pass:hard")], auditor=[CHECK, KEEP]
    )
    site.run("--rule", "hard", agents=True)
    fail(site, "hard")
    assert outcomes(site.run("--drifted")) == {"hard": "fixed"}


def test_daily_scans_store_the_rules_once_and_keep_one_arf(site):
    for _ in range(3):
        drift(site)
    stored = [
        json.loads(data) for (data,) in recorded("SELECT data FROM events WHERE kind = 'rules'")
    ]
    assert [len(one["rules"]) for one in stored] == [4, 0, 0]
    assert len(list(Path("state").glob("*.arf.xml.gz"))) == 1
    assert site.checklist()["a"]["status"] == "open"


def test_status_has_a_row_for_each_host_with_waivers_that_end(site, monkeypatch):
    site.run()
    site.machine = Machine(site.machine.fixes, stig_ids=site.machine.stig_ids, host_id="two")
    site.machine.name = "web2"
    drift(site)
    day = date.today() + timedelta(3)
    Path("w").write_text(f"- {{rule: c, reason: Needed, approver: ISSO, expires: {day}}}")
    monkeypatch.setenv("FORGE_WAIVERS", "w")

    rows = hosts(site)
    assert {name: row["open"]["cat_3"] for name, row in rows.items()} == {"web2": 4, "web1": 1}
    assert [[w["name"] for w in row["expiring_waivers"]] for row in rows.values()] == [["c"], []]
    assert f"2 of 2  CAT III  {site.stig_ids['hard']}" in site.command("status").stdout


def test_status_reads_a_host_whose_run_has_crashed_from_its_events(site):
    site.run("--rule", "a")
    site.crash("--rule", "b", at=2)
    row = hosts(site)["web1"]
    assert (row["open"]["cat_3"], row["note"]) == (3, "Its last run crashed.")


@pytest.fixture
def plan(site):
    site.machine.fixes["b"] += " # </pre><script>hacked()</script>"
    assert not site.command("remediate", "--dry-run", "--exclude", "c", "--save-plan", "p").error
    return Path("p.json")


def apply(site):
    return site.command("remediate", "--plan", "p.json", "--json")


def test_a_plan_runs_its_scripts_and_no_others(site, plan):
    plan.write_text(plan.read_text(), "utf-8-sig", newline="\r\n")
    assert outcomes(json.loads(apply(site).stdout)) == {"a": "fixed", "b": "fixed"}
    planned = [step["script"] for step in json.loads(plan.read_text("utf-8-sig"))["steps"]]
    assert site.machine.state["ran"] == list(filter(None, planned))
    assert "&lt;script&gt;hacked()" in Path("p.html").read_text()
    assert "The host has changed" in apply(site).error.cause


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (lambda m: m.state["results"].update(c=Result.PASS), "c (fail -> pass)"),
        (lambda m: m.files["/etc/stig"].append("a off"), "since the plan: /etc/stig"),
        (lambda m: setattr(m, "content_digest", "newer"), "The content"),
        (lambda m: setattr(m, "host_id", "two"), "another machine"),
        (
            lambda _: (p := Path("p.json")).write_text(p.read_text().replace('"pass:a"', '"harm"')),
            "is not the fix",
        ),
        (lambda _: Path("p.json").write_text("<html>"), "not a saved plan"),
    ],
)
def test_a_plan_is_refused_once_something_has_moved(site, plan, move, cause):
    move(site.machine)
    assert cause in apply(site).error.cause
    assert site.machine.state["ran"] == []


def test_a_host_that_was_only_scanned_has_a_report_a_transcript_and_a_place_among_the_runs(site):
    drift(site)
    assert site.reported() == dict.fromkeys(site.stig_ids, "not_attempted")
    assert "4 findings" in site.command("transcript").stdout
    assert "drift" in site.command("runs").stdout
