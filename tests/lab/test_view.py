"""The view follows a real run on the lab, with its twin."""

import pytest
from playwright.sync_api import expect

from tests.support.cli import Ended, forge, start
from tests.support.one_rule import RULE
from tests.support.view import View


@pytest.mark.lab
@pytest.mark.browser
def test_a_real_run_is_followed_from_its_scan_to_its_kept_change(lab):
    with View() as view, view.opened() as page:
        run = start(
            "remediate", "--no-model", "--json", rehearsing=True, tailoring=lab.tailoring(RULE)
        )
        try:
            page.click(".run-list a")
            expect(page.locator("#now h2")).to_contain_text("Live Rehearsing", timeout=90_000)
            expect(page.locator(".cells .closed")).to_have_count(0)
        finally:
            ended = Ended(run)
        assert (ended.outcomes, "gemma-forge view" in ended.stderr) == ({RULE: "fixed"}, True)

        expect(page.locator("#health")).to_contain_text("The host is healthy")
        expect(page.locator("#count")).to_contain_text(f"{ended.json['requirements']['open']} open")
        expect(page.locator(".cells .closed")).to_have_count(1)
        expect(page.locator("#in-hand .diff .add").first).to_be_visible()
        expect(page.locator(".workloads li")).to_have_count(len(ended.json["workloads"]))
    assert forge("undo").status == 0
