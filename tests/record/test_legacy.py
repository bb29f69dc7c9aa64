"""Changes of record format 1, and kept fixes that lack their source."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.record import legacy
from gemma_forge.record.change_text import fix_label
from gemma_forge.record.storage import codec
from tests.support.cli import recorded
from tests.support.site import Site


def ran(script):
    return {"script": script, "status": 0, "output": "", "complained": False, "touched": []}


BATCH = {
    "number": 1,
    "rule_ids": ["vendor", "proved", "site", "unreviewed", "built_in", "edited", "unstarted"],
    "plan": "all at once",
    "script": None,
    "runs": {r: ran(r) for r in ("vendor", "proved", "site", "unreviewed", "built_in", "edited")},
    "proved": {"proved": "earlier"},
    "origins": {
        "site": "site's fix",
        "unreviewed": "site's unreviewed fix",
        "built_in": "built-in fix",
        "unstarted": "site's fix",
    },
    "edited": ["edited"],
    "dropped": ["site"],
    "results": {"vendor": "pass"},
    "state": "kept",
    "actor": "auditor",
    "reason": "it works",
}
WORKERS = {
    "number": 2,
    "rule_ids": ["a", "b"],
    "plan": "one script",
    "script": {"fix": "true", "revert": "false", "summary": "both"},
    "runs": {"": ran("true")},
    "edited": ["a", "b"],
}


def test_each_fix_of_an_old_batch_gets_its_source():
    change = codec.change_from("run", BATCH)
    assert change.fixes == (
        Fix(("vendor",), "vendor", FixSource.VENDOR),
        Fix(("proved",), "proved", FixSource.PROVED, "earlier"),
        Fix(("site",), "site", FixSource.SITE),
        Fix(("unreviewed",), "unreviewed", FixSource.UNREVIEWED),
        Fix(("built_in",), "built_in", FixSource.BUILT_IN),
        Fix(("edited",), "edited", FixSource.EDITED),
        Fix(("unstarted",), "", FixSource.SITE),
    )
    assert (change.evidence.dropped, change.passing) == (("site",), ["vendor"])
    assert (change.state, change.verdict.actor) == ("kept", "auditor")
    assert change.verdict.reason == "it works"


def test_an_old_script_of_the_workers_has_run_for_each_of_its_rules():
    change = codec.change_from("run", WORKERS)
    assert change.fixes == (Fix(("a", "b"), "true", FixSource.MODEL),)
    assert list(change.evidence.runs) == ["a", "b"]
    assert fix_label(change) == "edited script (both)"


@pytest.mark.parametrize("row", [BATCH, WORKERS])
def test_an_old_change_that_is_saved_again_reads_the_same(row):
    """A resumed run saves the change that was open when it crashed."""
    change = codec.change_from("run", row)
    assert codec.change_from("run", json.loads(codec.to_json(change))) == change


@pytest.mark.parametrize("row", [{}, BATCH | {"origins": {"site": "x"}}, BATCH | {"runs": 7}])
def test_a_malformed_old_change_is_no_change(row):
    with pytest.raises(ValueError, match="malformed"):
        codec.change_from("run", row)


def test_a_kept_fix_without_a_source_takes_the_recorded_one_and_stays_the_same_fix():
    change, kept = codec.change_from("run", BATCH), KeptFix(1, ("proved",), "proved")
    assert legacy.with_source(kept, change).source is FixSource.PROVED
    assert kept in change.kept_fixes()
    assert legacy.with_source(kept, None).source.is_by_model
    known = replace(kept, source=FixSource.SITE)
    assert legacy.with_source(known, change).source is FixSource.SITE


def as_format_1(site):
    """Rewrite the record and the host's store of a run of vendor fixes as 291f9d2 had them."""
    with closing(sqlite3.connect("state/runs.sqlite", isolation_level=None)) as record:
        for number, data in record.execute("SELECT number, data FROM changes").fetchall():
            row = json.loads(data)
            del row["fixes"]
            flat = json.dumps(row.pop("evidence") | row.pop("verdict") | row)
            record.execute("UPDATE changes SET data = ? WHERE number = ?", (flat, number))
        record.execute("PRAGMA user_version = 1")
    for place, kept in enumerate(site.machine.on_host):
        fixes = tuple(replace(fix, source=FixSource.UNKNOWN) for fix in kept.label.fixes)
        site.machine.on_host[place] = replace(kept, label=replace(kept.label, fixes=fixes))


def crashed_with_one_change_kept_and_one_open(monkeypatch, fixes):
    for at in range(100):
        shutil.rmtree("state", ignore_errors=True)
        site = Site(monkeypatch, fixes, reboot=list(fixes))
        site.crash("--allow-reboot", at=at)
        if recorded("SELECT state FROM changes ORDER BY number") == [("kept",), ("open",)]:
            return site
    raise AssertionError("no crash left the record so")


def test_an_old_run_that_crashed_is_resumed_and_its_kept_fix_gets_its_source(monkeypatch):
    """The reboot fails, so the fix that the old release has kept is applied again."""
    monkeypatch.setattr("gemma_forge.engine.prober.WARM_UP_SECONDS", 0)
    fixes = {"package_a_installed": "pass:package_a_installed", "bad": "pass:bad late"}
    site = crashed_with_one_change_kept_and_one_open(monkeypatch, fixes)
    as_format_1(site)

    told = site.run("--resume", "--allow-reboot")

    assert told["rules"]["package_a_installed"]["outcome"] == "fixed"
    assert told["rules"]["bad"]["outcome"] != "fixed"
    on_host = [fix for kept in site.machine.on_host for fix in kept.label.fixes]
    assert [(fix.script, fix.source) for fix in on_host] == [
        ("pass:package_a_installed", FixSource.VENDOR)
    ]
    rows = [json.loads(data) for (data,) in recorded("SELECT data FROM changes ORDER BY number")]
    assert ["evidence" in row for row in rows[:2]] == [False, True]
    assert recorded("PRAGMA user_version") == [(2,)]
