"""What release abbff4d stored opens whole, and what it printed is still printed."""

import json
from pathlib import Path

import pytest

from gemma_forge.on_host.role.rollout import read_plan
from gemma_forge.on_host.store import legacy_plan
from tests.support import releases, small_content
from tests.support.cli import invoke, recorded
from tests.support.machine import Machine, sound
from tests.support.releases import as_far_as, keys_of
from tests.support.role import as_far_as_format_1
from tests.support.site import Site
from tests.support.stig import small_manual

PRINTED = releases.printed_by("abbff4d")
BATCH, UNDO, REFUSAL, AGENTS = (run["run_id"] for run in PRINTED["runs"]["runs"])


@pytest.fixture(autouse=True)
def record():
    releases.load("abbff4d")


def test_its_runs_are_listed_with_the_hosts_findings():
    old, new = PRINTED["runs"]["runs"], json.loads(invoke("runs", "--json"))["runs"]
    assert [(run["findings_before"], run["findings_after"]) for run in new] == [
        *((7, 3), (3, 4), (4, 4), (4, 3))
    ]
    for run in old:  # that release counted the selection's findings, and did not say so
        del run["findings_before"], run["findings_after"]
    assert as_far_as(old, new) == old


def test_its_role_is_the_same_for_a_named_run_and_holds_all_runs_without():
    def plan(*run):
        invoke("export", *run, "--format", "ansible", "--output", "role")
        return read_plan(Path("role/roles/gemma_forge/files/plan.json"))

    assert as_far_as_format_1(plan(AGENTS)) == as_far_as_format_1(legacy_plan.read(PRINTED["plan"]))
    fixes = (fix for step in plan().steps for fix in step.fixes)
    assert [fix.rules for fix in fixes] == [("first",), ("second",), ("alone",), ("hard",)]


def test_its_checklist_has_the_same_statuses_and_now_the_reasons_of_all_runs():
    stig = small_manual(*small_content.STIG_IDS.values())
    invoke("export", "--format", "cklb", "--output", "a.cklb", "--stig", stig)
    new, old = json.loads(Path("a.cklb").read_text()), PRINTED["checklist"]
    assert keys_of(old) <= keys_of(new)
    new, old = (document["stigs"][0]["rules"] for document in (new, old))
    assert [rule["status"] for rule in new] == [rule["status"] for rule in old]
    comments = dict(zip(small_content.FILES, (rule["comments"] for rule in new), strict=True))
    assert f"(run {BATCH}, change 2)" in comments["alone"]
    assert f"taken back by the undo {UNDO}" in comments["gone"]
    assert "breaks the host: app URL failed" in comments["rough"]
    assert "the app needs it off" in comments["unwanted"]


@pytest.mark.parametrize("run", [BATCH, UNDO, REFUSAL, AGENTS])
def test_the_report_of_each_run_shows_the_host_as_it_last_was(monkeypatch, run):
    assert Site(monkeypatch, {}).reported(run) == {
        **dict.fromkeys(("first", "second", "alone", "hard"), "fixed"),
        **{"gone": "undone", "rough": "deferred", "unwanted": "deferred"},
    }


def test_the_json_keeps_its_keys_and_a_new_run_leaves_the_old_rows_as_they_are(monkeypatch):
    tables = [f"SELECT * FROM {table}" for table in ("runs", "events", "changes")]
    before = [set(recorded(table)) for table in tables]
    site = Site(monkeypatch, sound("a"))
    site.machine = Machine(sound("a") | {"b": None}, stig_ids={"a": ["RHEL-09-000001"]})

    assert keys_of(PRINTED["dry run"]) <= keys_of(site.run("--dry-run"))
    assert keys_of(PRINTED["remediate"]) <= keys_of(site.run())
    assert all(rows < set(recorded(table)) for rows, table in zip(before, tables, strict=True))
    assert recorded("PRAGMA user_version") == [(2,)]
