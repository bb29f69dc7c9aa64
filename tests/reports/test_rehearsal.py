"""What the report, the last screen, the transcript and the JSON say of the rehearsal."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gemma_forge.cli.views import display
from gemma_forge.harness import loop
from gemma_forge.protocol.faults import Fault
from gemma_forge.record import events
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.run.options import Options
from gemma_forge.run.summary import Summary
from tests.support import twin
from tests.support.browser import opened, shown
from tests.support.cli import invoke
from tests.support.runs import HOSTILE
from tests.support.world import World, sound

FIXES = sound("motd", "audit_rules_time") | {"shell": "pass:shell breaks"}
TALLY = "2 workloads tried on the twin, and 1 more uncovered."
NO_AUDIT = "a twin has no audit system"


def finished(world):
    """Run the fixed policy to its end, and return the summary."""
    record = world.record
    if world.rehearser:
        world.rehearse()
    asyncio.run(loop.run_policy(world.operations))
    summary = Summary(run_id=record.run_id, mode=Mode.NO_MODEL, status=RunStatus.COMPLETE)
    summary = summary.with_results(
        record.state, record.run, list(world.worklist.tasks), record.state_dir
    )
    record.end(events.RunEnded(status=RunStatus.COMPLETE), summary)
    return summary


def host(*, rehearsal=True, **machine):
    return World(FIXES, options={"mode": Mode.NO_MODEL, "rehearsal": rehearsal}, **machine)


def report():
    invoke("report", "--output", "report.html")
    return Path("report.html")


def last_screen(summary, capsys):
    capsys.readouterr()
    display.show_summary(summary)
    return " ".join(capsys.readouterr().out.split())


def test_every_output_names_what_was_tried_left_out_and_not_rehearsed(capsys):
    summary = finished(host())
    assert {name: rule.not_rehearsed for name, rule in summary.rules.items()} == {
        "motd": None,
        "audit_rules_time": NO_AUDIT,
        "shell": None,
    }
    assert [twin.ERROR in why for why in summary.rules["shell"].left_out] == [True]
    screen, page = last_screen(summary, capsys), report().read_text()
    for output in (screen, page, invoke("transcript")):
        for words in (TALLY, twin.SYNC.name, "no route", twin.ERROR, NO_AUDIT):
            assert words in " ".join(output.split())
    assert "fix_anyway" in screen


def test_without_a_rehearsal_every_output_says_so_and_every_fix_is_marked(capsys):
    summary = finished(host(rehearsal=False))
    assert {rule.not_rehearsed for rule in summary.rules.values()} == {"the run had --no-rehearsal"}
    for output in (last_screen(summary, capsys), report().read_text()):
        assert "Nothing was rehearsed, and no workload was tried: the run had --no-re" in output
    assert "Nothing is rehearsed" in invoke("transcript")


def test_a_fix_stays_marked_after_a_later_run_that_rehearses():
    world = host(rehearsal=False)
    finished(world)
    world.begin(Options(Mode.NO_MODEL))
    finished(world)
    assert report().read_text().count("Not rehearsed: the run had --no-rehearsal") == len(FIXES)


def test_a_run_of_a_release_without_a_twin_is_not_said_to_have_had_the_flag():
    finished(host(rehearsal=None))
    page = report().read_text()
    assert "no workload was tried: the run was made by a release that had no twin" in page
    assert "--no-rehearsal</span>" not in page


@pytest.mark.parametrize(("is_port_covered", "is_asked_for"), [(True, False), (False, True)])
def test_a_health_setting_is_asked_for_only_if_a_port_or_a_request_is_uncovered(
    monkeypatch, is_port_covered, is_asked_for
):
    monkeypatch.setattr("tests.support.machine.MachineProber.guards_app", False)
    world = host()
    port = twin.WEB if is_port_covered else replace(twin.WEB, fault=Fault("does not listen"))
    world.workloads = (port, twin.SYNC)
    finished(world)
    assert ("FORGE_HEALTH_URL" in " ".join(world.record.run.warnings)) is is_asked_for
    world.begin(Options(Mode.NO_MODEL, rehearsal=False))
    assert "only login and units are guarded" in " ".join(world.record.run.warnings)


@pytest.mark.browser
def test_the_page_leads_from_the_rehearsal_to_the_rules_and_keeps_the_hosts_text_as_text():
    world = host(noise=HOSTILE)
    world.workloads = (twin.WEB, replace(twin.SYNC, name=HOSTILE))
    finished(world)
    with opened(report(), viewport={"width": 360, "height": 700}) as page:
        expect(page.locator(".health")).to_contain_text("1 workload tried on the twin")
        page.get_by_role("link", name="1 kept, but not rehearsed").click()
        assert shown(page) == ["audit_rules_time"]
        page.get_by_role("link", name="1 with a fix left out").click()
        assert shown(page) == ["shell"]
        page.get_by_role("button", name="Title of shell").click()
        for words in (twin.ERROR, "fix_anyway", "waiver"):
            expect(page.locator("#rule-shell .details")).to_contain_text(words)
        assert "<script>window.hacked=1</script>" in page.inner_text("#rehearsal")
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360
