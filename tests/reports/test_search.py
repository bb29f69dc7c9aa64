"""The report's search answers for every requirement, and not only for findings."""

import pytest
from playwright.sync_api import expect

from gemma_forge.protocol.results import Result
from tests.support import scenes
from tests.support.browser import opened, shown
from tests.support.site import answer
from tests.support.stig import whole_manual

pytestmark = pytest.mark.browser

PASSES, FIXED, NOT_APPLICABLE = "RHEL-09-255045", "RHEL-09-211020", "RHEL-09-231010"
NO_RULE, ANSWERED = "RHEL-09-211015", "RHEL-09-211010"


@pytest.fixture
def site(monkeypatch):
    for rule, stig_id in (("ssh_root", PASSES), ("banner", FIXED), ("partition", NOT_APPLICABLE)):
        monkeypatch.setitem(scenes.STIG_IDS, rule, stig_id)
    site = scenes.host(monkeypatch, "web1", banner="pass:banner", umask=None)
    site.machine.state["results"]["partition"] = Result.NOT_APPLICABLE
    answer(monkeypatch, {"stig_id": ANSWERED, "comment": "The vendor supports it"})
    site.run()
    return site


def test_a_requirement_that_is_no_finding_is_found_by_each_of_its_names(site):
    with opened(site.report("--stig", whole_manual())) as page:
        told, others = page.locator("#count"), page.locator("#others > li:visible")
        for name in (PASSES.lower(), "V-257985", "ssh_root", "Title of ssh_root", "of V-257985"):
            page.fill("#search", name)
            expect(told).to_contain_text(f"{PASSES} passes.")
            expect(others).to_contain_text(["ssh_root passes"])
        for name, words in ((NOT_APPLICABLE, "is not applicable"), (NO_RULE, "is not reviewed")):
            page.fill("#search", name)
            expect(told).to_contain_text(f"{name} {words}.")
        page.fill("#search", ANSWERED)
        expect(others).to_contain_text(["The vendor supports it"])

        page.goto(f"{page.url.partition('#')[0]}#V-257985")
        expect(told).to_contain_text(f"{PASSES} passes.")
        expect(others).to_be_in_viewport()
        page.fill("#search", "")
        expect(others).to_have_count(0)


def test_a_fixed_requirement_has_only_its_row_and_a_filter_does_not_hide_that_it_exists(site):
    with opened(site.report()) as page:
        page.select_option("#outcome", "open")
        page.fill("#search", FIXED)
        page.get_by_role("button", name="Show 1 more that the filters hide").click()
        assert shown(page) == ["banner"]
        expect(page.locator("#others > li:visible")).to_have_count(0)
