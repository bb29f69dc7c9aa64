import asyncio
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gemma_forge.protocol.health import Probe
from gemma_forge.record import events
from gemma_forge.record.change import Change
from tests.support.browser import opened, shown
from tests.support.cli import invoke
from tests.support.runs import eventful_run


def report():
    invoke("report", "--output", "report.html")
    return Path("report.html")


@pytest.mark.browser
def test_the_first_screen_answers_and_the_table_is_searched_filtered_and_opened(eventful):
    with opened(report(), viewport={"width": 1366, "height": 700}) as page:
        for answer in ("The host is healthy", "needs a disk", "Findings"):
            expect(page.get_by_text(answer).first).to_be_in_viewport()
        rows = page.locator("#severities tbody tr").all_inner_texts()
        assert [row.split() for row in rows] == [["High", "1", "0"], ["Low", "2", "1"]]
        expect(page.locator("circle.revert")).to_have_count(2)

        assert shown(page) == ["disk", "ssh", "motd"]
        page.fill("#search", "TITLE motd")
        assert shown(page) == ["motd"]
        page.fill("#search", "no such thing")
        expect(page.get_by_role("status")).to_contain_text("No rule matches.")
        page.fill("#search", "")
        page.select_option("#severity", "low")
        assert shown(page) == ["disk", "motd"]
        page.select_option("#outcome", "open")
        assert shown(page) == ["disk"]
        page.get_by_text("Show 1 rule in the table").click()
        assert shown(page) == ["ssh"]

        page.get_by_role("button", name="Title of ssh").click()
        story = page.locator("#rule-ssh .details")
        expect(story.locator("h3")).to_contain_text(["failed", "reverted", "kept"])
        for evidence in ("pass:ssh harm", "app URL: HTTP 502", "nginx is down", "Interlock"):
            expect(story.get_by_text(evidence).first).to_be_visible()
        expect(story.locator(".diff .add").last).to_contain_text("+pass:ssh")
        story.get_by_text("Read iteration 2").click()
        expect(page.locator("#iteration-2 .reasoning")).to_contain_text("leave nginx alone")
        expect(page.locator("#iteration-2 > details > summary")).to_be_focused()


@pytest.mark.browser
def test_it_works_by_keyboard_on_a_phone_in_the_dark_and_markup_stays_text(eventful):
    with opened(report(), viewport={"width": 360, "height": 700}, color_scheme="dark") as page:

        def background():
            return page.evaluate("() => getComputedStyle(document.body).backgroundColor")

        page.keyboard.press("/")
        page.keyboard.type("ssh")
        for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#rule-ssh .details")).to_be_visible()

        page.fill("#search", "")
        page.click("#open-all")
        while (folded := page.locator("details:not([open]) > summary:visible")).count():
            folded.first.click()
        assert "<script>window.hacked=1</script>" in page.inner_text("#rules")
        assert "\x1b" not in page.content()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360

        dark = background()
        page.emulate_media(media="print")
        assert background() == "rgb(255, 255, 255)" != dark
        page.emulate_media(media="screen")
        page.click("#theme")
        assert background() != dark


def headline():
    return re.search('id="health">(.*)<', report().read_text())[1]


def test_a_run_that_has_not_ended_is_not_called_healthy(server):
    world = asyncio.run(eventful_run(server, ends=False))
    assert headline() == "A run is going on"
    record = world.record
    record.add(events.ChangeSaved(change=Change(9, ("disk",), "", run_id=record.run_id)))
    assert headline() == "Change 9 has no verdict"


def test_a_failed_last_probe_is_the_headline(server):
    record = asyncio.run(eventful_run(server, ends=False)).record
    record.add(events.Probed(probes=(Probe("app URL", "HTTP 500"),)))
    assert headline() == "The host needs a person"


def test_only_its_owner_can_read_a_report(eventful):
    assert report().stat().st_mode & 0o777 == 0o600
