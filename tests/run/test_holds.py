"""What a person has undone or waived for some hosts, and what is new on a host in memory."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest

from gemma_forge.assessment.tally import Tally
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.messages.offenders import Item, ItemKind, Offender
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Standard
from gemma_forge.record.events import Standing
from gemma_forge.record.verdicts import Verdict
from gemma_forge.reports.fleet import HostRow, most_pressing_first
from gemma_forge.site.answers import Status
from gemma_forge.site.waivers import Waiver
from tests.support.machine import sound
from tests.support.site import Site, outcomes, waive

ACCOUNT = Item(ItemKind.ACCOUNT, "eve with uid 1003", "/bin/bash")
PORT = Item(ItemKind.LISTENING_PORT, "4444/tcp", "nc")


@pytest.fixture
def site(monkeypatch):
    return Site(monkeypatch, sound("a", "b"))


def drift(site, *flags):
    ended = site.command("drift", "--json", *flags)
    return ended.exit_code, json.loads(ended.stdout)


@pytest.mark.parametrize("lifting", [("--rule", "a"), ("--retry",)])
def test_an_undone_fix_stays_away_until_a_person_lifts_that(site, lifting):
    site.run()
    undone = site.undo("--rule", "a")
    assert "- rule: a\n" in undone.stdout

    for flags in ((), ("--drifted",), ("--rule", "*"), ("--severity", "low")):
        site.run(*flags)
        assert site.machine.state["results"]["a"] == "fail", flags
    assert not any(step["script"] for step in site.run("--dry-run")["plan"])
    assert site.role() == ["b"]

    assert outcomes(site.run(*lifting)) == {"a": "fixed"}


def test_another_controller_leaves_an_undone_fix_away_too(site, monkeypatch):
    site.run()
    site.undo("--rule", "a")
    monkeypatch.setenv("FORGE_STATE_DIR", "another")
    assert outcomes(site.run()) == {"a": "deferred"}
    assert outcomes(site.run("--rule", "a")) == {"a": "fixed"}


def test_the_flags_of_a_resumed_run_lift_no_later_undo(site):
    site.run("--rule", "a")
    site.undo()
    site.run("--resume")
    assert site.machine.state["results"]["a"] == "fail"


def test_a_retry_that_keeps_no_fix_lifts_nothing_for_later_runs(site):
    site.run()
    site.undo("--rule", "a")
    site.run("--retry", "--max-minutes", "0.0001")
    assert outcomes(site.run()) == {"a": "deferred"}


def test_a_plan_from_before_an_undo_does_not_bring_the_fix_back(site):
    site.run("--dry-run", "--save-plan", "plan")
    site.run()
    site.undo()
    assert "fixes that a person has undone" in site.run("--plan", "plan.json")["error"]


def test_a_waiver_holds_only_on_its_hosts_and_a_near_name_is_proposed(site, monkeypatch):
    waive(monkeypatch, {"rule": "a", "hosts": ["WEB*"]}, {"rule": "b", "hosts": ["web11"]})
    assert outcomes(site.run()) == {"a": "waived", "b": "fixed"}
    assert "web11, which is not in the record. Did you mean web1?" in site.last.stderr
    exported = site.command("export", "--format", "poam", "--output", "a.csv").stderr
    assert exported.count("which is not in the record") == exported.count("web11") == 1


def test_a_new_offender_is_drift_under_a_waiver_and_an_excepted_one_is_not(site, monkeypatch):
    waive(monkeypatch, {"rule": "a", "except": ["postgres", "/srv/drop"]})
    site.machine.offenders["a"] = [Offender("postgres")]
    assert outcomes(site.run())["a"] == "waived"
    assert "excepts /srv/drop, which is no offender" in site.last.stderr

    site.machine.offenders["a"].append(Offender(path="/srv/drop/in"))
    assert drift(site)[0] == 0
    site.machine.offenders["a"].append(Offender(path="/srv/dropped"))
    status, told = drift(site)
    assert (status, told["worse"]["a"]["offenders"]) == (4, ["/srv/dropped"])
    [host] = json.loads(site.command("status", "--json").stdout)["hosts"]
    assert host["drifted"] == ["a"]


def test_what_is_new_is_drift_once_and_stays_listed_until_it_is_gone_or_accepted(site):
    site.run()
    site.machine.inventory += [ACCOUNT, PORT]
    status, told = drift(site)
    assert (status, [one["name"] for one in told["added"]]) == (4, [ACCOUNT.name, PORT.name])

    site.machine.inventory = [replace(PORT, detail="ncat")]
    status, told = drift(site)
    assert (status, told["added"], len(told["added_earlier"])) == (0, [], 1)
    assert "listening port 4444/tcp" in site.command("status").stdout

    site.machine.inventory.append(ACCOUNT)  # nobody has seen it come back, so it is not accepted
    status, told = drift(site, "--accept")
    assert (status, len(told["added"]), told["added_earlier"]) == (4, 1, [])


@pytest.mark.parametrize("command", [("remediate", "--no-model"), ("undo",)])
def test_another_command_warns_of_what_is_new_and_leaves_the_alarm_to_drift(site, command):
    site.run("--rule", "a")
    site.machine.inventory.append(ACCOUNT)
    assert "eve" in site.command(*command).stderr
    assert drift(site, "--accept")[0] == 4


def test_what_is_new_after_a_run_without_its_last_scan_is_drift(site):
    def cut_off(name):
        if name == "scan" and site.machine.on_host:
            raise ForgeError("The link is down.", "")

    site.machine.before_request = cut_off
    assert site.run("--rule", "a")["status"] == "failed"
    site.machine.before_request = lambda _: None
    site.machine.inventory.append(ACCOUNT)
    assert drift(site)[0] == 4


def test_one_expired_exception_among_several_is_pressing(site, monkeypatch):
    ended = {"rule": "a", "except": "bkup", "expires": "2020-01-01"}
    site.run("--rule", "b")
    waive(monkeypatch, {"rule": "a", "except": "postgres"}, ended)
    [host] = json.loads(site.command("status", "--json").stdout)["hosts"]
    assert ([w["exceptions"] for w in host["expiring_waivers"]], host["is_pressing"]) == (
        [["bkup"]],
        True,
    )


def test_what_a_fix_brings_is_no_drift(site):
    site.machine.before_request = lambda name: (
        name == "run_fix" and site.machine.inventory.append(ACCOUNT)
    )
    site.run("--rule", "a")
    status, told = drift(site)
    assert (status, told["added"], told["added_earlier"]) == (0, [], [])


def test_a_new_account_is_drift_although_no_result_changes(site):
    site.machine.state["results"]["a"] = Result.FAIL
    drift(site)
    site.machine.inventory.append(ACCOUNT)
    assert "account eve with uid 1003" in site.command("drift").stdout


def tally(**unmet):
    """Return the tally of a STIG with 10, 100 and 10 requirements, of which these are open."""
    verdicts = {
        f"{severity}{n}": Verdict(severity, Status.OPEN)
        for severity, number in unmet.items()
        for n in range(number)
    }
    return Tally(Standard.STIG, verdicts, {}, {"I": 10, "II": 100, "III": 10})


@pytest.mark.parametrize(
    ("unmet", "score", "rating"),
    [
        ({}, 0, "Very Low"),
        ({"medium": 4}, 1.1, "Low"),
        ({"medium": 5}, 1.3, "Moderate"),
        ({"high": 1}, 6.7, "Moderate"),
        ({"high": 1, "medium": 10, "low": 1}, 10, "High"),
        ({"high": 3}, 20, "Very High"),
    ],
)
def test_the_cora_score_weighs_each_categorys_share(unmet, score, rating):
    cora = tally(**unmet).cora
    assert (cora.score, cora.rating) == (score, rating)


def test_an_expired_waiver_and_a_stale_scan_rank_above_open_requirements():
    now, ended = datetime.now(UTC), Waiver("a", "", "", date.today() - timedelta(1))
    standings = {
        "grave": (Standing(scanned=now), tally(high=5)),
        "lapsed": (Standing(scanned=now, waivers={"a": ended}), tally(low=1)),
        "stale": (Standing(scanned=now - timedelta(40)), tally()),
    }
    rows = [HostRow(name, "", "", *own, None) for name, own in standings.items()]
    assert [row.name for row in most_pressing_first(rows)] == ["lapsed", "stale", "grave"]
