"""What the report says of a rule's fixes: which one ran, what became of it, and how to waive it."""

import json
import re
from datetime import date, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.record.change import Change, ChangeEvidence, FixRun, Script, State, Verdict
from gemma_forge.record.change_text import fix_label, why_not_closed
from gemma_forge.record.enums import Actor
from gemma_forge.record.rule import RuleState
from gemma_forge.reports.rule_table import Attempt
from tests.support import scenes
from tests.support.browser import opened, shown
from tests.support.cli import invoke
from tests.support.site import outcomes, waive, write_yaml


@pytest.mark.browser
def test_a_fix_that_was_taken_back_after_the_reboot_shows_so_everywhere(monkeypatch):
    site = scenes.fix_taken_back_after_reboot(monkeypatch)
    told = json.loads(site.last.stdout)
    [run] = json.loads(invoke("runs", "--json"))["runs"]
    [host] = json.loads(invoke("status", "--json"))["hosts"]
    assert (run["findings_after"], run["taken_back_after_reboot"]) == (1, 1)
    assert (
        told["after"]["fail"] == told["requirements"]["open"] == host["requirements"]["open"] == 1
    )
    assert "4 -> 1, 1 taken back" in invoke("runs")
    assert "in change 1: taken back after the reboot" in invoke("show", "mounts")

    with opened(site.report()) as page:
        expect(page.locator("#headline")).to_contain_text("3 requirements closed 3 rules fixed")
        assert page.locator("a[href*='?ending=']").all_inner_texts() == ["1 partly taken back"]
        page.get_by_role("link", name="1 partly taken back").click()
        change = page.locator(".changes > li:visible")
        expect(change.locator(".gone")).to_contain_text("mounts: its fix did harm at the reboot")
        expect(page.locator(".runs")).to_contain_text("1 taken back after the reboot")

        page.get_by_role("link", name="1 with a fix taken back after the reboot").click()
        expect(page.locator(".rules > tbody:visible")).to_have_count(1)
        assert shown(page) == ["mounts"]
        page.click("#open-all")
        expect(page.locator("#rule-mounts .marks")).to_have_text("✕")
        expect(page.locator("#rule-mounts h3").first).to_contain_text(
            "the vendor fix, taken back after the reboot"
        )


def test_a_change_that_went_whole_with_a_failed_reboot_is_counted_as_taken_back(monkeypatch):
    monkeypatch.setattr("gemma_forge.engine.prober.WARM_UP_SECONDS", 0)
    site = scenes.host(monkeypatch, "web1", banner="pass:banner", kernel="atboot:kernel")
    site.machine.state["ran"].append("late")  # the host fails every reboot
    site.run("--allow-reboot")
    [run] = json.loads(invoke("runs", "--json"))["runs"]
    assert (run["findings_after"], run["taken_back_after_reboot"]) == (2, 2)
    page = site.report().read_text()
    assert re.findall(r'data-ending="(.*?)"', page) == ["taken back after the reboot"]
    assert "<b>0</b> rules fixed" in page


def test_a_change_of_which_a_person_undid_one_fix_is_not_called_kept(monkeypatch):
    site = scenes.hardened_host(monkeypatch)
    site.undo("--rule", "umask")
    assert re.findall(r'data-ending="(.*?)"', site.report().read_text()) == ["partly taken back"]


def attempt(change):
    return Attempt(RuleState("a"), change, was_lost_at_reboot=False)


@pytest.mark.parametrize(
    ("source", "proved_in", "name"),
    [
        (FixSource.VENDOR, None, "the vendor fix"),
        (FixSource.BUILT_IN, None, "the built-in fix"),
        (FixSource.SITE, None, "the site's fix"),
        (FixSource.UNREVIEWED, None, "the site's unreviewed fix"),
        (FixSource.PROPOSAL, None, "the proposal"),
        (FixSource.EDITED, None, "the edited vendor fix"),
        (FixSource.PROVED, "r1", "the script proved in run r1"),
    ],
)
def test_a_fix_in_a_mixed_batch_is_named_by_its_own_source(source, proved_in, name):
    fixes = (Fix(("a",), "own", source, proved_in), Fix(("b",), "other", FixSource.VENDOR))
    evidence = ChangeEvidence(runs={"a": FixRun("own", 0, "", False, ())}, dropped=("a",))
    change = Change(1, ("a", "b"), "", fixes=fixes, evidence=evidence, state=State.KEPT)
    assert attempt(change).fix_name == name
    assert why_not_closed(change, "a").startswith(f"the {source.label} did not")
    assert source.label in fix_label(change)


def test_the_workers_fixes_are_told_apart_and_a_change_without_a_fix_names_none():
    scripts = {
        Script("x", ""): "the Worker's script",
        Script("x", "", is_typed=True): "the Worker's edit",
        Script("x", "", is_edited=True): "the Worker's script as a person edited it",
        None: "",
    }
    for script, name in scripts.items():
        assert attempt(Change(1, ("a",), "", script)).fix_name == name


def test_a_fix_that_ran_only_on_the_twin_is_shown():
    fixes, verdict = (Fix(("a",), "own", FixSource.SITE),), Verdict(Actor.INTERLOCK, left_out=True)
    tried = attempt(Change(1, ("a",), "", fixes=fixes, state=State.ABANDONED, verdict=verdict))
    assert (tried.fix_name, tried.script, tried.verdict) == ("the site's fix", "own", "left out")


@pytest.mark.browser
def test_a_rule_that_the_sites_script_fixed_never_speaks_of_the_vendor(monkeypatch):
    Path("fixes").mkdir()
    Path("fixes/banner.sh").write_text("pass:banner\n")
    write_yaml(monkeypatch, "FORGE_SITE", {"fixes": "fixes"})
    site = scenes.host(monkeypatch, "web1", banner="idle")
    site.run()
    assert "vendor fixes" not in invoke("transcript")
    with opened(site.report()) as page:
        page.click("#open-all")
        row = page.locator("#rule-banner")
        expect(row).to_contain_text("By the site's fix")
        expect(row.locator("h3")).to_contain_text("Attempt 1: the site's fix, kept")
        expect(row).not_to_contain_text("vendor")


@pytest.mark.browser
def test_each_open_rule_has_a_waiver_that_holds_once_a_person_has_filled_it_in(monkeypatch):
    fixes = {"banner": "pass:banner harm", "partition": None, "mounts": None, "ssh_root": "idle"}
    site = scenes.host(monkeypatch, "web1", **fixes, kernel="atboot:kernel")
    ended = {"rule": "mounts", "hosts": ["web*"], "expires": str(date.today() - timedelta(2))}
    waive(monkeypatch, ended)
    site.run()
    with opened(site.report()) as page:
        page.click("#open-all")
        drafts = {rule: page.text_content(f"#rule-{rule} .waiver") for rule in fixes}
        expect(page.locator("#rule-kernel")).not_to_contain_text("waive")
    assert "reason: With its fix, a check of the host failed." in drafts["banner"]
    assert "- web*\n  reason: The app needs it" in drafts["mounts"]

    waivers = Path("forge_waivers.yaml")
    waivers.write_text(pasted := "".join(drafts.values()))
    assert site.command("remediate", "--no-model").error
    waivers.write_text(pasted.replace("''", "ISSO"))
    assert outcomes(site.run()) == dict.fromkeys(fixes, "waived") | {"kernel": "pending_reboot"}
