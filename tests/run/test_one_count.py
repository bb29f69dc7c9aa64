"""Random histories of one host. All seven outputs give the count that its true state does."""

import csv
import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from gemma_forge.protocol.results import Result
from gemma_forge.scap.products.rhel9.stig_ids import all_severities
from tests.support.machine import sound
from tests.support.site import Site, answer, waive
from tests.support.stig import whole_manual

FIXES = sound("a", "b", "c", "twin_of_c") | {"rough": "pass:rough harm", "hard": None, "off": None}
# The fake content's own severities are all low, unlike DISA's.
STIG_IDS = {
    "a": "RHEL-09-211010",
    "b": "RHEL-09-231010",
    "c": "RHEL-09-231020",
    "twin_of_c": "RHEL-09-231020",
    "rough": "RHEL-09-211045",
    "hard": "RHEL-09-211020",
    "off": "RHEL-09-231120",  # /tmp's nodev, which DISA wants although its check does not apply
}
FOR_REVIEW = ("RHEL-09-215030", "RHEL-09-215060", "RHEL-09-211015")
CATEGORY = {"high": "I", "medium": "II", "low": "III"}
SENTENCE = (
    r"Requirements: (\d+) open \((\d+) CAT I, (\d+) CAT II, (\d+) CAT III\), (\d+) not reviewed"
)


def in_sentence(words):
    return tuple(map(int, re.search(SENTENCE, words).groups()))


def in_json(count):
    return tuple(count[key] for key in ("open", "cat_1", "cat_2", "cat_3", "not_reviewed"))


def by_category(categories):
    found = Counter(categories)
    return found.total(), found["I"], found["II"], found["III"]


def export(site, form, output):
    ended = site.command("export", "--format", form, "--output", output, "--stig", "manual.xml")
    assert not ended.error


def counts(site):
    """Return each output's count. Those that scan come last, so the others read the record."""
    found = {"report": in_sentence(site.report().read_text())}
    [host] = json.loads(site.command("status", "--json").stdout)["hosts"]
    found["status"] = in_json(host["requirements"])
    export(site, "cklb", "a.cklb")
    rules = json.loads(Path("a.cklb").read_text())["stigs"][0]["rules"]
    is_open = (CATEGORY[rule["severity"]] for rule in rules if rule["status"] == "open")
    unreviewed = sum(rule["status"] == "not_reviewed" for rule in rules)
    found["checklist"] = (*by_category(is_open), unreviewed)
    export(site, "poam", "a.csv")
    with open("a.csv", encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Status"] == "Ongoing"]
    found["POA&M"] = (*by_category(row["Raw Severity"] for row in rows), unreviewed)
    for made in Path().glob("plan.*"):
        made.unlink()
    site.command("remediate", "--no-model", "--dry-run", "--save-plan", "plan")
    found["plan"] = in_sentence(Path("plan.html").read_text())
    found["terminal"] = in_sentence(site.command("scan").stdout)
    found["JSON"] = in_json(json.loads(site.command("scan", "--json").stdout)["requirements"])
    return found


def set_open_by_hand(stig_id):
    checklist = json.loads(Path("a.cklb").read_text())
    [rule] = [r for r in checklist["stigs"][0]["rules"] if r["rule_version"] == stig_id]
    rule["status"] = "open"
    Path("a.cklb").write_text(json.dumps(checklist))


@pytest.mark.parametrize("seed", range(6))
def test_all_seven_outputs_count_alike(monkeypatch, seed):
    chance, site = random.Random(seed), Site(monkeypatch, FIXES, STIG_IDS)
    whole_manual()
    site.machine.state["results"]["off"] = Result.NOT_APPLICABLE
    site.run("--rule", "a")
    export(site, "cklb", "a.cklb")
    answered, by_hand = set(), set()
    steps = ["run", "narrow", "undo", "drift", "waiver", "answer", "by hand"]
    for step in chance.sample(steps, 4):
        rule, told = chance.choice(["a", "b", "c", "rough", "hard"]), []
        if step == "run":
            told = [in_json(site.run()["requirements"])]
        elif step == "narrow":
            told = [in_sentence(site.command("remediate", "--no-model", "--rule", rule).stdout)]
        elif step == "undo":
            site.undo()
        elif step == "drift":
            site.machine.state["results"][rule] = Result.FAIL
            told = [in_json(json.loads(site.command("drift", "--json").stdout)["requirements"])]
        elif step == "waiver":
            waive(monkeypatch, {"rule": rule})
        elif step == "answer":
            closed, opened = chance.sample(FOR_REVIEW, 2)
            answer(monkeypatch, {"stig_id": closed}, {"stig_id": opened, "status": "open"})
            answered = {opened}
        else:
            set_open_by_hand("RHEL-09-211040")
            export(site, "cklb", "a.cklb")
            by_hand = {"RHEL-09-211040"}
        results = site.machine.state["results"]
        truly = {STIG_IDS[r] for r in results if results[r] != "pass"} | answered | by_hand
        found = counts(site)
        assert found == dict.fromkeys(found, found["checklist"]), step
        assert found["JSON"][:4] == by_category(CATEGORY[all_severities()[i]] for i in truly)
        assert set(told) <= {found["JSON"]}


def test_the_terminal_sorts_requirements_by_what_they_wait_for_above_their_rules(monkeypatch):
    site = Site(monkeypatch, FIXES | {"a": "atboot:a"}, STIG_IDS, reboot=["a"])
    site.machine.state["results"]["off"] = Result.NOT_APPLICABLE
    waive(monkeypatch, {"rule": "V-257779"})

    shown = site.command("remediate", "--no-model").stdout

    sections = re.findall(r"waiting for ([\w ]+): \d+\n((?:  .*\n)+)", shown)
    assert {wait: re.findall(r"RHEL\S+", listed) for wait, listed in sections} == {
        "a decision": ["RHEL-09-211045", "RHEL-09-211020"],
        "a reboot": ["RHEL-09-211010"],
        "a reinstall": ["RHEL-09-231120"],
    }
    assert "  CAT I    RHEL-09-211010  Title of a\n    a  pending_reboot\n" in shown
