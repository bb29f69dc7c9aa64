"""The report of a host with a history, as a manager, an administrator and an assessor read it."""

import re
from datetime import date, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import LAPTOP, PHONE, opened, shown
from tests.support.fake_host import FAILED
from tests.support.machine import sound
from tests.support.site import Site
from tests.support.stig import small_manual

pytestmark = pytest.mark.browser

FIXES = sound("ssh_a", "b", "undone", "unwanted", "excused", "lapsed", "later") | {
    "package_c": "pass:package_c fail:later",
    "package_d": "pass:package_d",
    "sweeping": "pass:sweeping pass:beside",
    "beside": None,
    "rough": "pass:rough harm",
    "idle": "idle",
    "hard": None,
    "kernel": "atboot:kernel",
    "manual": None,
}


def waive(monkeypatch, **days_left):
    ends = {rule: date.today() + timedelta(days) for rule, days in days_left.items()}
    lines = (f"- {{rule: {r}, reason: Jobs, approver: ISSO, expires: {ends[r]}}}" for r in ends)
    Path("waivers.yaml").write_text("\n".join(lines))
    monkeypatch.setenv("FORGE_WAIVERS", "waivers.yaml")


@pytest.fixture
def site(monkeypatch):
    """Every outcome is there, from several runs."""
    site = Site(monkeypatch, FIXES, reboot=["kernel"])
    results = site.machine.state["results"]
    results |= {"later": results["later"].PASS, "manual": results["manual"].NOT_CHECKED}
    waive(monkeypatch, excused=30, lapsed=30)
    site.run("--rule", "unwanted", decline=["unwanted"])
    site.run("--exclude", "later")
    site.undo("--rule", "undone")
    site.run("--rule", "b")
    waive(monkeypatch, excused=30, lapsed=-2)
    return site


def details(page, rule):
    page.get_by_role("button", name=f"Title of {rule}", exact=True).click()
    return page.locator(f"#rule-{rule} .details")


def test_units_that_are_down_since_a_reboot_are_the_answer_on_a_phones_first_screen(monkeypatch):
    site = Site(monkeypatch, {"kernel": "atboot:kernel", "hard": None}, reboot=["kernel"])
    site.machine.down_after_reboot = [f"unit{n}.service" for n in range(5)]
    site.run("--allow-reboot")
    with opened(site.report(), viewport=PHONE) as page:
        expect(page.locator("#health")).to_have_text("5 units are down")
        assert not re.search("is healthy|✓ units", page.inner_text("body"))
        for answer in ("5 units are down", "unit0.service", "Needs a person", "Title of hard"):
            expect(page.get_by_text(answer).first).to_be_in_viewport(ratio=1)
        assert page.evaluate("() => document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.parametrize("viewport", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_a_host_that_needs_a_person_says_so_first(monkeypatch, viewport):
    site = Site(monkeypatch, sound("package_a", "b"))
    site.machine.before_request = lambda request: site.machine.all_units.update(
        {"other.service": FAILED} if request == "after keep" else {}
    )
    site.run()
    with opened(site.report(), viewport=viewport) as page:
        expect(page.locator("#health")).to_have_text("The host needs a person")
        expect(page.get_by_text("other.service failed").first).to_be_in_viewport(ratio=1)


def test_each_figure_leads_to_exactly_its_rows_and_they_add_up(site):
    with opened(site.report(), viewport=LAPTOP) as page:
        figures = page.locator("a[href*='?show='], a[href*='?ending=']").all()
        assert len(figures) > 15
        for link in figures:
            number = int(re.search(r"\d+", link.inner_text())[0])
            rows = ".changes > li" if "?ending" in link.get_attribute("href") else ".rules > tbody"
            link.click()
            expect(page.locator(f"{rows}:visible")).to_have_count(number)
        assert " ".join(page.inner_text(".sum").split()) == (
            "14 at first + 1 that began to fail later \u2212 6 fixed = 8 open + 1 waived"
        )
        assert page.inner_text(".figures .after b") == str(len(site.poam())) == "9"


def test_an_open_rule_shows_what_it_requires_and_the_next_step(site):
    steps = {
        "kernel": "Reboot the host, and then scan it",
        "unwanted": "--rule unwanted --approve",
        "undone": "Its fix stays away until you run",
        "lapsed": "Renew its waiver",
        "rough": "spares what it broke",
        "excused": "Nothing until",
        "manual": "Check it by hand",
    }
    with opened(site.report("--stig", small_manual(*site.stig_ids.values()))) as page:
        for rule, step in steps.items():
            about = details(page, rule)
            for words in ("Edit /etc/stig", "-w /etc", step):
                expect(about.get_by_text(words).first).to_be_visible()
        about.get_by_text("Check text").click()
        expect(about.get_by_text("Look.")).to_be_visible()


def test_a_pending_reboot_an_undo_and_an_expired_waiver_are_in_plain_sight(site):
    with opened(site.report(), viewport=PHONE) as page:
        for words in ("1 of them until a reboot", "1 undone"):
            expect(page.get_by_role("link", name=words)).to_be_in_viewport(ratio=1)
        expect(page.locator("#warnings")).to_contain_text("the waiver of lapsed expired on")
        expect(details(page, "lapsed")).to_contain_text("It no longer holds")
        expect(details(page, "undone")).to_contain_text("kept, and gone since")


def test_after_an_undo_of_the_whole_run_nothing_is_shown_as_fixed(monkeypatch):
    site = Site(monkeypatch, sound("a", "b"))
    site.run()
    site.undo()
    with opened(site.report(), viewport=PHONE) as page:
        expect(page.get_by_role("link", name="2 undone")).to_be_in_viewport()
        assert " ".join(page.inner_text(".sum").split()) == "2 at first \u2212 0 fixed = 2 open"


def test_links_work_by_rule_and_by_stig_id_and_back_agrees_with_the_filters(site):
    with opened(site.report()) as page:
        address = page.url
        details(page, "rough")
        details(page, "idle")
        assert page.url == f"{address}#rule-idle"
        page.get_by_role("button", name="Title of idle").click()
        assert "#rule-" not in page.url

        for name, rule in ((site.stig_ids["hard"].lower(), "hard"), ("rule-b", "b")):
            page.goto(f"{address}#{name}")
            expect(page.locator(f"#rule-{rule} .details")).to_be_in_viewport()

        page.select_option("#outcome", "fixed")
        page.fill("#search", "sweeping")
        assert shown(page) == ["beside", "sweeping"]
        page.get_by_role("link", name="1 undone").click()
        expect(page.locator("#search")).to_have_value("")
        assert shown(page) == ["undone"]
        page.go_back()
        expect(page.locator("#search")).to_have_value("sweeping")
        assert (page.input_value("#outcome"), shown(page)) == ("fixed", ["beside", "sweeping"])


def test_a_rule_shows_its_own_lines_and_verdict_and_the_fix_that_closed_it(site):
    with opened(site.report()) as page:
        assert set(details(page, "b").locator(".add").all_inner_texts()) == {"+pass:b "}
        idle = details(page, "idle")
        expect(idle).to_contain_text("does not make it pass")
        expect(idle).not_to_contain_text("the scanner accepts")
        expect(details(page, "beside").get_by_role("link", name="sweeping")).to_be_visible()
        page.fill("#search", "+pass:ssh_a")
        assert shown(page) == ["ssh_a"]


def test_a_crashed_run_names_resume(monkeypatch):
    site = Site(monkeypatch, sound("a", "b"))
    site.crash(at=2)
    with opened(site.report(), viewport=PHONE) as page:
        expect(page.get_by_text("gemma-forge remediate --resume")).to_be_in_viewport(ratio=1)


def test_paper_shows_the_scripts_and_the_filter(site):
    with opened(site.report()) as page:
        page.select_option("#outcome", "fixed")
        page.select_option("#severity", "high")
        script = details(page, "ssh_a").locator("pre.script").last
        expect(script).to_be_hidden()
        page.emulate_media(media="print")
        expect(script).to_be_visible()
        expect(page.get_by_text("1 of 16 rules. Filter: Fixed; High severity.")).to_be_visible()
