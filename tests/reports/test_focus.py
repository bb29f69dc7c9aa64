"""Whatever scrolls a page also moves the keyboard's focus, so that Tab goes on from there."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import scenes
from tests.support.browser import PHONE, opened
from tests.support.cli import invoke
from tests.support.simulated_fleet import simulate

pytestmark = pytest.mark.browser

_LINKS = "() => [...new Set([...document.links].map((link) => link.getAttribute('href')))]"
_FOCUS_IS_IN = """(ids) => document.activeElement.checkVisibility()
    && ids.some((id) => document.getElementById(id)?.contains(document.activeElement))"""


def expect_each_link_to_move_the_focus(page, before_each=lambda: None, **rows_by_name):
    """Follow each link by keyboard, twice: the second time the address does not change."""
    links = page.evaluate(_LINKS)
    for href in links:
        name = href[1:].partition("?")[0]
        for _ in range(2):
            before_each()
            page.locator(f'a[href="{href}"]:visible').first.press("Enter")
            page.wait_for_function(_FOCUS_IS_IN, arg=[name, rows_by_name.get(name)], timeout=5000)
            expect(page.locator(":focus")).to_be_in_viewport()
    return {href[1:].partition("?")[0].partition("-")[0] for href in links}


def test_each_link_of_the_report_moves_the_focus(monkeypatch):
    site = scenes.host(monkeypatch, "web1", banner="pass:banner", ssh_root=None)
    site.machine.state["results"]["umask"] = site.machine.state["results"]["umask"].NOT_CHECKED
    site.run()
    with opened(site.report(), viewport=PHONE) as page:
        page.click("#open-all")
        page.evaluate("() => document.querySelector('#others').remove()")

        def unfilter():
            page.evaluate("() => { outcome.value = severity.value = ''; filter(); }")
            page.evaluate("() => document.querySelector('#not-reviewed').open = true")

        rows = {stig_id: f"rule-{rule}" for rule, stig_id in scenes.STIG_IDS.items()}
        kinds = expect_each_link_to_move_the_focus(page, unfilter, **rows)
        assert kinds >= {"rules", "rule", "RHEL", "changes", "change", "requirements", "iteration"}


def test_each_link_and_filter_of_the_status_page_moves_the_focus():
    simulate(Path("state"), 14)
    invoke("status", "--output", "status.html")
    with opened("status.html", viewport=PHONE) as page:
        kinds = expect_each_link_to_move_the_focus(page, lambda: page.fill("#search", "no such"))
        assert kinds == {"host", "hosts", "shared"}
        for control in ("[data-tag=drifted]", "#findings button >> nth=0"):
            page.press(control, "Enter")
            expect(page.locator("#hosts-title")).to_be_focused()
        page.press("#clear", "Enter")
        expect(page.locator("#search")).to_be_focused()
        page.press("#all-findings", "Enter")
        expect(page.locator("#findings button").nth(8)).to_be_focused()
