"""`show` and `stig-diff`, and V-numbers wherever a STIG ID goes."""

import json

import pytest

from gemma_forge.protocol.results import Result
from tests.support.machine import sound
from tests.support.runs import HOSTILE
from tests.support.site import Site, answer, outcomes, waive
from tests.support.stig import small_manual, whole_manual

STIG_IDS = {"a": "RHEL-09-211010", "b": "RHEL-09-211020", "c": "RHEL-09-231010"}


@pytest.fixture
def site(monkeypatch):
    return Site(monkeypatch, sound("a", "b") | {"c": None}, STIG_IDS)


def show(site, *arguments):
    [shown] = json.loads(site.command("show", *arguments, "--json").stdout)["shown"]
    return shown


def test_a_v_number_selects_a_rule(site):
    assert outcomes(site.run("--stig-id", "v-257777")) == {"a": "fixed"}


@pytest.mark.parametrize("name", ["RHEL-09-211010", "rhel-09-211010 ", "V-257777", "a"])
def test_show_finds_a_requirement_by_each_of_its_names(site, name):
    site.run()
    shown = show(site, name)
    assert (shown["id"], shown["category"], shown["status"]) == (
        STIG_IDS["a"],
        "I",
        "not_a_finding",
    )
    assert "Files changed: /etc/stig." in shown["comments"]


def test_show_gives_disas_text_and_the_whole_history(site):
    site.run()
    site.undo("--rule", "a")
    shown = show(site, "a", "--stig", whole_manual())
    assert (shown["check"], shown["waits_for"]) == ("Look at RHEL-09-211010.", "decision")
    first, *_, last = (step["what"] for step in shown["history"])
    assert first.endswith("gave fail")
    assert last.startswith("a person undid its fix")


def test_show_proposes_a_near_name_and_prints_a_hosts_text_as_text(site, monkeypatch):
    site.run()
    assert "Did you mean RHEL-09-211010" in site.command("show", "RHEL-9-211010").error.cure
    site.machine.noise = HOSTILE
    site.command("drift")
    shown = site.command("show", "c").stdout
    assert "[/bold]" in shown
    assert "\x1b" not in shown


def test_an_answer_lapses_when_its_evidence_changes(site, monkeypatch):
    site.run()
    digest = show(site, "V-257778")["evidence"].split("`evidence: ")[1][:12]
    answer(monkeypatch, {"stig_id": "V-257778", "evidence": digest})
    assert show(site, "V-257778")["status"] == "not_a_finding"

    printed = site.machine.run
    site.machine.run = lambda request: [type(one)(0, "other") for one in printed(request)]
    site.command("drift")
    shown = show(site, "V-257778")
    assert shown["status"] == "not_reviewed"
    assert "the evidence that it was given for has changed" in shown["comments"]


@pytest.mark.parametrize(
    ("printed", "status"),
    [
        ("package ypserv is not installed\n", "not_a_finding"),
        ("ypserv-4.1-7.el9.x86_64\n", "open"),
        ("error: cannot open the database\n", "not_reviewed"),
    ],
)
def test_a_command_decides_a_requirement_that_no_rule_checks(site, printed, status):
    usual = site.machine.run
    site.machine.run = lambda request: [type(one)(0, printed) for one in usual(request)]
    site.command("drift")
    assert show(site, "RHEL-09-215030")["status"] == status


def next_release(requirement):
    edits = {
        "RHEL-09-211010": {"check": "Look\n at   RHEL-09-211010."},
        "RHEL-09-211015": {"check": "Look twice."},
        "RHEL-09-211020": {"severity": "high"},
        "RHEL-09-211030": {"id": "RHEL-09-999999", "v": "V-999999"},
    }
    is_dropped = requirement["id"] == "RHEL-09-231010"
    return None if is_dropped else requirement | edits.get(requirement["id"], {})


def test_stig_diff_names_what_changed_and_whom_it_concerns(site, monkeypatch):
    site.machine.state["results"]["a"] = Result.PASS
    waive(monkeypatch, {"rule": "b"}, {"rule": "V-257777"})
    answer(monkeypatch, {"stig_id": "RHEL-09-211015"}, {"stig_id": "RHEL-09-215030"})
    site.run()
    releases = whole_manual("old.xml"), whole_manual("new.xml", 10, edit=next_release)

    told = json.loads(site.command("stig-diff", *releases, "--json").stdout)

    assert [one["stig_id"] for one in told["added"]] == ["RHEL-09-999999"]
    assert [one["stig_id"] for one in told["dropped"]] == ["RHEL-09-211030", "RHEL-09-231010"]
    assert {one["stig_id"]: one["parts"] for one in told["reworded"]} == {
        "RHEL-09-211015": {"check": ["-Look at RHEL-09-211015.", "+Look twice."]},
        "RHEL-09-211020": {"severity": ["-medium", "+high"]},
    }
    assert [one["name"] for one in told["answers"] + told["waivers"]] == ["RHEL-09-211015", "b"]
    [host] = told["hosts"]
    assert (host["before"]["cat_1"], host["after"]["cat_1"]) == (0, 1)
    assert (host["added"], host["dropped"]) == ({"RHEL-09-999999": "not_reviewed"}, [STIG_IDS["c"]])
    assert "b (RHEL-09-211020), by ISSO" in site.command("stig-diff", *releases).stdout
    assert "reads backwards" in site.command("stig-diff", *reversed(releases)).stderr


def test_stig_diff_refuses_two_products_by_name(site):
    releases = whole_manual("old.xml"), small_manual("OL09-00-000001")
    cause = site.command("stig-diff", *releases).error.cause
    assert cause == '"RHEL 9 STIG" and "T" are for different products.'
