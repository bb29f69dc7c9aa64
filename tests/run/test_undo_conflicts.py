"""A rule in conflict stays whole, the others are undone, and every output says which."""

from dataclasses import replace
from pathlib import Path

import pytest

from gemma_forge.protocol.fix import FixSource, digest_of
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import FixResult
from gemma_forge.protocol.messages.undo import (
    Effects,
    Obstacle,
    ObstacleKind,
    UndoPreview,
    UndoResult,
)
from gemma_forge.record.state import HostState
from gemma_forge.remediation.undo.undo_conflicts import of_failure
from tests.support.cli import recorded
from tests.support.machine import sound
from tests.support.site import Site


@pytest.fixture
def site(monkeypatch):
    """On its host, the file of each rule in `edited` has been edited."""
    site = Site(monkeypatch, sound("a", "b", "c") | dict.fromkeys("xy", "pass:x pass:y"))
    site.run_id, site.edited = site.run()["run_id"], set()

    def preview_undo(request):
        obstacles, effects, selections = [], [], request.selections
        for kept in (kept for kept in site.machine.on_host if kept.name in selections):
            for place in selections[kept.name].fixes or range(len(kept.label.fixes)):
                fix = kept.label.fixes[place]
                whose, path = (kept.name, digest_of(fix.script)), f"/etc/{fix.rule_ids[0]}"
                effects.append(Effects(*whose, [path], [], [], [], []))
                if not site.edited.isdisjoint(fix.rule_ids):
                    obstacles.append(Obstacle(*whose, ObstacleKind.MADE, path))
        return UndoPreview(obstacles=obstacles, effects=effects)

    site.machine.preview_undo = preview_undo
    return site


def fixed(site):
    return sorted(rule for rule, outcome in site.reported().items() if outcome == "fixed")


def test_the_others_are_undone_and_the_record_and_the_exit_status_say_which(site):
    site.edited = {"b", "y"}
    error = site.undo().error
    assert error.exit_status == 1
    assert f"2 rules of run {site.run_id}: a, c. Not undone:" in error.cause
    assert "\n  b: The fix made /etc/b, and it has been changed." in error.cause
    assert "\n  x, y: " in error.cause
    assert fixed(site) == sorted(site.role()) == ["b", "x", "y"]
    [(status, summary)] = recorded("SELECT status, summary FROM runs WHERE mode = 'undo'")
    assert (status, "b: The fix made /etc/b" in summary) == ("failed", True)

    site.edited = set()
    assert site.command(*error.cure.split("`")[1].split()[1:]).exit_code == 0
    assert (fixed(site), site.machine.on_host) == ([], [])


def test_the_command_that_finishes_the_job_names_only_the_rules_that_were_asked_for(site):
    site.edited = {"b"}
    error = site.undo("--rule", "a", "--rule", "b").error
    assert f"`gemma-forge undo {site.run_id} --rule b`" in error.cure
    assert site.undo("--rule", "b").error.cause.startswith("Nothing was undone. Not undone:")
    assert fixed(site) == ["b", "c", "x", "y"]


@pytest.mark.parametrize(("failure", "staying"), [("/etc/b", ["b"]), ("unknown", [*"abcxy"])])
def test_what_the_host_fails_to_take_back_holds_its_own_rule_if_that_is_known(
    site, failure, staying
):
    undo = site.machine.undo
    failures = [[failure]]

    def failing_once(request):
        return UndoResult(left=failures.pop()) if failures else undo(request)

    site.machine.undo = failing_once
    assert failure in site.undo().error.cause
    assert fixed(site) == staying


def test_a_dry_run_shows_both_sides_and_writes_nothing(site):
    def stored():
        tables = [recorded(f"SELECT * FROM {name}") for name in ("runs", "events", "changes")]
        return tables, sorted(Path("state").rglob("*")), list(site.machine.on_host)

    site.edited, before = {"b"}, stored()
    site.machine.claim = site.machine.checkpoint = None
    shown = site.undo("--dry-run")
    assert (shown.exit_code, stored()) == (0, before)
    assert "would go   a: take back its changes to /etc/a.\n" in shown.stdout
    assert "would stay b: The fix made /etc/b" in shown.stdout
    assert f"take back 4 rules of run {site.run_id}, and leave 1 rule in conflict" in shown.stdout
    assert site.undo("--dry-run", "--rule", "typo").error.exit_status == 2


@pytest.mark.parametrize("source", ["vendor", "model", "not on record"])
def test_a_script_that_is_applied_again_keeps_its_source(site, monkeypatch, source):
    """Only a script that no model wrote may be handed the boot password's hash."""
    machine, told, changes = site.machine, [], HostState.changes

    def as_first_stored(kept):
        fixes = tuple(replace(fix, source=FixSource.UNKNOWN) for fix in kept.label.fixes)
        label = replace(kept.label, fixes=fixes)
        return replace(kept, label=label, knows_each_fix=False)

    def as_recorded(change):
        written_by = FixSource.UNREVIEWED if source == "model" else FixSource.VENDOR
        return replace(change, fixes=tuple(replace(f, source=written_by) for f in change.fixes))

    machine.on_host = list(map(as_first_stored, machine.on_host))
    monkeypatch.setattr(
        HostState,
        "changes",
        lambda state: [as_recorded(c) for c in changes(state) if source != "not on record"],
    )

    def run_fix(fix):
        told.append(fix.source.is_by_model)
        return FixResult(0)

    machine.run_fix = run_fix
    assert site.undo("--rule", "a").exit_code == 0
    assert set(told) == {source != "vendor"}


def test_a_rebuild_that_fails_is_told_from_a_package_of_the_same_name():
    nothing = Effects(*[()] * len(Effects._fields))
    rebuilds, removes = nothing._replace(rebuilds=["dconf"]), nothing._replace(removes=["dconf"])
    conflict = of_failure("dconf", "bad key file.", rebuilds)
    assert conflict.cause == "Without the fix, the host cannot rebuild dconf: bad key file."
    assert of_failure("dconf", "bad key file.", removes) is None
    assert of_failure("dconf", None, removes).cause == "dnf could not remove dconf."


def test_an_undo_that_the_host_kept_is_recorded_although_the_reply_was_lost(site):
    def lose_the_reply(request):
        if request == "after keep":
            raise ConnectionLostError("world")

    site.machine.before_request = lose_the_reply
    assert site.undo("--rule", "a").exit_code == 0
    assert site.reported()["a"] == "undone"
