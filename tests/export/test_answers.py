import csv
import json
from pathlib import Path

import pytest

from gemma_forge.export import cklb
from tests.support.cli import invoke
from tests.support.stig import small_manual

FIXED, OPEN, MANUAL = "RHEL-09-255045", "RHEL-09-231010", "RHEL-09-231190"

pytestmark = pytest.mark.usefixtures("world")


@pytest.fixture
def answer(monkeypatch):
    def write(stig_id, status, expires="2999-01-01"):
        entry = f"stig_id: {stig_id}, status: {status}, comment: I looked, reviewer: ISSO"
        Path("site.yaml").write_text(f"answers: [{{{entry}, expires: {expires}}}]")
        monkeypatch.setenv("FORGE_SITE", "site.yaml")

    small_manual(FIXED, OPEN, MANUAL)
    return write


def checklist():
    invoke("export", "--format", "cklb", "--output", "a.cklb", "--stig", "manual.xml")
    return cklb.read(json.loads(Path("a.cklb").read_text())).reviews


def poam(*options):
    Path("a.csv").unlink(missing_ok=True)
    invoke("export", "--format", "poam", "--output", "a.csv", *options)
    with open("a.csv", encoding="utf-8-sig") as file:
        return {row["Security Checks"]: row["Comments"] for row in csv.DictReader(file)}


def test_an_answer_fills_what_no_scanner_decides_until_it_expires(answer):
    answer(MANUAL, "not_applicable")
    review = checklist()[MANUAL]
    assert review.status == "not_applicable"
    assert "Reviewed by ISSO, valid until 2999-01-01: I looked" in review.comments
    assert "$ lsblk" in review.details
    answer(MANUAL, "not_applicable", "2020-01-01")
    review = checklist()[MANUAL]
    assert (review.status, "it expired on 2020-01-01" in review.comments) == ("not_reviewed", True)


def test_an_answer_never_closes_what_the_scanner_fails(answer):
    answer(OPEN, "not_a_finding")
    assert checklist()[OPEN].status == "open"
    assert OPEN in poam()


@pytest.mark.parametrize("stig_id", [FIXED, MANUAL])
def test_an_open_answer_always_stands_and_reaches_the_poam(answer, stig_id):
    answer(stig_id, "open", "2020-01-01")
    assert checklist()[stig_id].status == "open"
    assert "I looked" in poam()[stig_id]


def test_an_open_set_by_hand_stands_and_reaches_the_poam_until_it_is_taken_back(answer):
    def set_by_hand(**fields):
        document = json.loads(Path("a.cklb").read_text())
        document["stigs"][0]["rules"][0].update(fields)
        Path("a.cklb").write_text(json.dumps(document))

    checklist()
    set_by_hand(status="open", comments="A second sshd allows it.")
    assert "A second sshd" in poam("--merge", "a.cklb")[FIXED]
    assert [checklist()[FIXED].status for _ in range(2)] == ["open", "open"]
    assert FIXED in poam()
    set_by_hand(status="not_a_finding")
    assert checklist()[FIXED].status == "not_a_finding"
    assert FIXED not in poam()


def test_an_answer_is_flagged_when_disas_text_changes_until_it_is_renewed(answer):
    answer(MANUAL, "not_a_finding")
    assert checklist()[MANUAL].status == "not_a_finding"
    manual = Path("manual.xml")
    manual.write_text(manual.read_text().replace("Look.", "Look twice."))
    for _ in range(2):
        review = checklist()[MANUAL]
        assert (review.status, "text has changed" in review.comments) == ("not_reviewed", True)
    answer(MANUAL, "not_a_finding", "2999-02-02")
    assert checklist()[MANUAL].status == "not_a_finding"
