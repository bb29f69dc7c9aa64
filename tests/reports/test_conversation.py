"""The conversation reads the same in the report and in `view`."""

import contextlib
import json
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gemma_forge.record import reading
from gemma_forge.reports import conversation_page
from tests.support.browser import opened
from tests.support.cli import invoke
from tests.support.view import View


@contextlib.contextmanager
def in_report(_):
    invoke("report", "--output", "report.html")
    with opened("report.html") as page:
        yield page


@contextlib.contextmanager
def in_view(run_id):
    with View() as view, view.opened(f"/runs/{run_id}") as page:
        yield page


@pytest.mark.browser
@pytest.mark.parametrize("showing", [in_report, in_view])
def test_it_is_stepped_through_by_keyboard_down_to_the_request(eventful, server, showing):
    with showing(eventful.record.run_id) as page:
        here = page.locator(":focus")

        def press(keys, found):
            for key in keys:
                page.keyboard.press(key)
            expect(here).to_contain_text(found)
            expect(here).to_be_in_viewport()

        press("f", "Change 1 Failed")
        press("f", "Change 2 Reverted")
        expect(here).to_contain_text("HTTP 502")
        expect(here.locator(".diff .add").first).to_contain_text("pass:ssh harm")
        press("f", "It called no tool")
        page.keyboard.press("f")
        expect(page.locator("#stepper-says")).to_have_text("No later failure.")
        press("F", "Change 2 Reverted")
        press("n", "ssh")
        press("j", "select_rules")
        press("jj", "leave nginx alone")
        press("kkjj", "leave nginx alone")

        turn = here.get_attribute("data-turn")
        step = page.locator(f".step[data-turn='{turn}']")
        page.keyboard.press("r")
        expect(step.locator(".request h4")).to_contain_text(["system", "user"])
        sent = json.loads(step.locator(".request details pre").text_content())
        assert sent in server.requests["worker"]

        replay, add_case = step.locator(".command").all_text_contents()

        page.evaluate("() => (location.hash = 'turn-1')")
        expect(here).to_contain_text("run_stig_scan")

    assert add_case.endswith(f"--turn {turn} --right apply_fix")
    server.play(worker=[server.replies["worker"][-1]])
    assert "apply_fix" in invoke(*shlex.split(replay)[1:], "--base-url", server.url)
    invoke(*shlex.split(add_case)[1:])
    assert Path(f"state/cases/{eventful.record.run_id}-turn-{turn}.json").exists()


def test_packed_requests_unpack_to_the_same_and_hold_the_instructions_once(eventful):
    bodies = reading.find(Path("state"), None).requests()
    text = conversation_page.packed_requests(bodies)
    packed = json.loads(text)
    parts = [[packed["parts"][index] for index in turn] for turn in packed["turns"]]
    assert [body | {"messages": messages} for body, *messages in parts] == bodies
    assert text.count(json.dumps(bodies[0]["messages"][0])) == 1
