"""What release 291f9d2 stored opens whole, and what it printed is still printed.

tests/lab/test_released_host.py has what needs the host: its store, its saved plan and its role.
"""

import csv
import json
import re
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest

from gemma_forge.on_host.role.rollout import read_plan
from gemma_forge.on_host.store import legacy_plan
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.site import site_file, waivers
from gemma_forge.tuning import cases
from tests.support import releases, small_content
from tests.support.cli import invoke, recorded
from tests.support.machine import Machine, sound
from tests.support.releases import as_far_as, keys_of
from tests.support.role import as_far_as_format_1
from tests.support.site import Site
from tests.support.trees import OpenChange

PRINTED = releases.printed_by("291f9d2")
RUNS = [run["run_id"] for run in PRINTED["runs"]["runs"]]
STIG_IDS = small_content.STIG_IDS


@pytest.fixture(autouse=True)
def stored(monkeypatch):
    releases.load("291f9d2")
    for name, value in releases.SETTINGS.items():
        monkeypatch.setenv(name, value)


def export(kind, output, *flags):
    invoke("export", "--format", kind, "--output", output, "--stig", releases.manual(), *flags)
    return Path(output)


def facts_in(comments):
    return set(re.findall(r"\d{8}-\d{6}-\w{4}|change \d+|/etc/\S+\.conf", comments))


def reviews_in(checklist):
    rules = checklist["stigs"][0]["rules"]
    return {rule["rule_version"]: (rule["status"], rule["comments"]) for rule in rules}


def test_its_runs_and_its_host_are_listed_as_they_were():
    for command in ("runs", "status"):
        assert (
            as_far_as(PRINTED[command], json.loads(invoke(command, "--json"))) == PRINTED[command]
        )


@pytest.mark.parametrize("run", RUNS)
def test_each_run_has_its_transcript_and_a_report_of_the_host_as_it_last_was(monkeypatch, run):
    lines = invoke("transcript", run, "--format", "jsonl").splitlines()
    assert {json.loads(line)["run_id"] for line in lines} == {run}
    assert Site(monkeypatch, {}).reported(run) == {
        **dict.fromkeys(("first", "second", "alone", "hard"), "fixed"),
        **{"gone": "undone", "rough": "waived", "unwanted": "deferred"},
    }


def test_its_site_file_fixes_and_waivers_say_the_same():
    site = site_file.read(Path("site-with-servers.yaml"))
    assert site.shown_facts == {
        "admin_email": "ops@site.example",
        "allowed_accounts": "admin mission",
        "open_ports": "22/tcp 80/tcp",
        "boot_user": "bootadmin",
        "tmp_size": "512M",
        "sysadm_group": "wheel",
        "log_server": "logs.site.example",
        "time_servers": "ntp1.site.example",
        "name_servers": "192.0.2.1 192.0.2.3",
    }
    assert [answer.stig_id for answer in site.answers] == [releases.ANSWERED]
    assert {rule: fix.is_unreviewed for rule, fix in site.fixes.items()} == {
        "alone": False,
        "hard": True,  # `save-fix` wrote it, and nobody has reviewed it
    }
    assert site_file.read(Path("init.yaml")).facts == {}
    [waiver] = waivers.read(Path("waivers.yaml"))
    assert str(waiver) == PRINTED["dry run"]["rules"]["rough"]["reason"]


def test_its_saved_plan_has_the_digest_that_the_change_board_approved():
    plan = SavedPlan.read(Path("march.json"))
    assert (plan.digest, list(plan.scripts)) == (PRINTED["digest of the plan"], ["gone"])


def test_its_eval_case_is_still_a_case():
    [case] = cases.load(Path("state"), Path("state/cases")).values()
    assert (case.role, list(case.right)) == ("architect", ["select_rules"])


def test_a_new_checklist_has_the_same_reviews_and_the_status_that_was_set_by_hand():
    new, old = json.loads(export("cklb", "new.cklb").read_text()), PRINTED["checklist"]
    assert keys_of(old) <= keys_of(new)
    new, old = reviews_in(new), reviews_in(old)
    assert "No guard at night." in new[releases.OPEN_BY_HAND][1]
    assert new[releases.ANSWERED][0] == "not_applicable"
    assert {i: status for i, (status, _) in new.items()} == {i: s for i, (s, _) in old.items()}
    for stig_id in STIG_IDS.values():  # the words are new, and name the same runs and files
        assert facts_in(new[stig_id][1]) == facts_in(old[stig_id][1])


def test_its_digest_of_disas_text_still_shows_that_an_answer_is_outdated():
    manual = Path(releases.manual())
    manual.write_text(manual.read_text().replace("Look.", "Look again."))
    invoke("export", "--format", "cklb", "--output", "new.cklb", "--stig", manual)
    reviews = reviews_in(json.loads(Path("new.cklb").read_text()))
    assert reviews[releases.ANSWERED][0] == "not_reviewed"


@pytest.mark.parametrize("earlier", ["a.ckl", "a.cklb"])
def test_its_checklists_are_merged_with_no_text_twice(earlier):
    Path("a.cklb").write_text(json.dumps(PRINTED["checklist"]))
    Path("state/reviews.json").unlink()
    merged = reviews_in(json.loads(export("cklb", "new.cklb", "--merge", earlier).read_text()))
    assert merged[releases.OPEN_BY_HAND][0] == "open"
    assert merged[STIG_IDS["gone"]] == reviews_in(PRINTED["checklist"])[STIG_IDS["gone"]]


def rows_of(poam):
    if poam.suffix == ".csv":
        return list(csv.reader(poam.read_text("utf-8-sig").splitlines(keepends=True)))
    return list(openpyxl.load_workbook(poam).active.values)


@pytest.mark.parametrize("name", ["poam.csv", "poam.xlsx"])
def test_an_update_only_adds_the_controls_to_its_poam(name):
    before = rows_of(Path(name))
    assert len(before) == 5
    for number, row in enumerate(rows_of(export("poam", name))):
        assert [*row[:2], *row[3:]] == [*before[number][:2], *before[number][3:]]
        assert row[2] == ("CM-6" if number else "Security Control Number")


def test_its_package_is_verified_and_a_new_one_holds_its_scans():
    assert "isso" in invoke("verify", "package.zip", "--signers", "signers")
    invoke("verify", export("package", "new.zip"))


def test_its_fetched_scan_becomes_a_run_of_the_same_host():
    invoke("import", "lab.zip")
    [host], [was] = json.loads(invoke("status", "--json"))["hosts"], PRINTED["status"]["hosts"]
    assert host["run_id"] not in RUNS
    assert host["last_scan"] > was["last_scan"]
    assert (host["open"], host["drifted"]) == (was["open"], [])


def test_its_role_is_exported_with_the_same_plan():
    with closing(sqlite3.connect("state/runs.sqlite")) as record, record:
        # The scan that was imported last was made with that role.
        record.execute("DELETE FROM events WHERE run_id = ?", RUNS[-1:])
        record.execute("DELETE FROM runs WHERE id = ?", RUNS[-1:])
    invoke("export", "--format", "ansible", "--output", "role")
    new = read_plan(Path("role/roles/gemma_forge/files/plan.json"))
    old = legacy_plan.read(PRINTED["plan"])
    # That release called a batch with fixes of several sources a vendor fix.
    old = replace(
        old, steps=(replace(old.steps[0], what="vendor fix and site's fix"), *old.steps[1:])
    )
    assert as_far_as_format_1(new) == as_far_as_format_1(old)
    assert old.scan.reviews.keys() <= new.scan.reviews.keys()
    assert (replace(new.scan, reviews=old.scan.reviews), new.benchmark) == (old.scan, old.benchmark)


def test_the_journal_of_its_open_change_is_enough_for_a_restore(tmp_path):
    with tarfile.open(releases.FOLDER / "291f9d2/host.tar.gz") as host:
        host.extractall(filter="data")
    journal = PRINTED["journal"].replace("/etc/site/", f"{tmp_path}/etc/site/")
    Path("var/lib/gemma-forge/journal").write_text(journal)

    assert OpenChange("var/lib/gemma-forge").restore() == []

    assert sorted(path.name for path in Path("etc/site").iterdir()) == ["alone.conf", "shared.conf"]


def test_the_json_keeps_its_keys_and_a_new_run_leaves_the_old_rows_as_they_are(monkeypatch):
    for name in releases.SETTINGS:
        monkeypatch.delenv(name)
    tables = [f"SELECT * FROM {table}" for table in ("runs", "events", "changes")]
    before = [set(recorded(table)) for table in tables]
    site = Site(monkeypatch, sound("a"))
    site.machine = Machine(sound("a") | {"b": None}, stig_ids={"a": ["RHEL-09-000001"]})

    assert keys_of(PRINTED["dry run"]) <= keys_of(site.run("--dry-run"))
    assert keys_of(PRINTED["remediate"]) <= keys_of(site.run("--exclude", "b"))
    assert all(rows < set(recorded(table)) for rows, table in zip(before, tables, strict=True))
