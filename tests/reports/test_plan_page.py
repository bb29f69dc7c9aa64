"""The plan's page, as a change board sees it."""

import pytest

from gemma_forge.protocol.messages.forecast import Lag
from tests.support import browser
from tests.support.fake_twin import site_with_twin
from tests.support.machine import sound

pytestmark = pytest.mark.browser
ROOT, BOOT = "sshd_disable_root_login", "grub2_pti_argument"
MARKUP = "<img/src=x>"
FIXES = sound(ROOT, BOOT) | {"a": f"pass:a {MARKUP}", "rough": "pass:rough breaks", "hard": None}


@pytest.fixture
def printed(monkeypatch):
    site = site_with_twin(monkeypatch, FIXES)
    site.machine.lags = {BOOT: (Lag("the next boot", "pti", "the running kernel lacks it"),)}
    return site.command("rehearse", "--no-model", "--save-plan", "march").stdout


@pytest.mark.parametrize(("width", "height"), [(1366, 650), (375, 667)], ids=["laptop", "phone"])
def test_the_first_screen_answers_the_boards_questions_as_the_terminal_does(printed, width, height):
    with browser.opened("march.html", viewport={"width": width, "height": height}) as page:
        topics, answers = (
            page.locator(f"#overview {tag}").all_inner_texts() for tag in ("dt", "dd")
        )
        box = page.locator("#overview").bounding_box()
        assert box["y"] + box["height"] <= height
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for link in page.locator("#overview a").all():
            assert page.locator(link.get_attribute("href")).count() == 1

    told = dict(zip(topics, map(str.strip, answers), strict=True))
    assert told["Changes"] == "Adds 1 file. 3 fixes in 1 change."
    assert told["Reboot"] == "Needed for 1 fix to take effect."
    assert told["Risks"] == "1 high risk: whatever logs in as root over SSH is refused."
    assert told["Left out"] == "1 fix that failed on the twin. Broken there: the nightly job."
    assert told["Not rehearsed"].startswith(
        "1 of 3 fixes. 1 workload tried on the twin, and 1 more"
    )
    assert told["Stays open"].startswith("2 of 5 open requirements: 0 CAT I, 0 CAT II, 2 CAT III.")
    assert told["Back out"].startswith("gemma-forge undo")
    for topic, answer in told.items():
        assert f"{topic} {answer}" in " ".join(printed.split())


def test_a_risk_leads_to_its_fix_and_diff_and_paper_gets_the_open_requirements(printed):
    with browser.opened("march.html") as page:
        diff = page.locator("#change-1 .plus", has_text=MARKUP)
        assert not diff.is_visible()
        page.locator("#risks").get_by_role("link", name=f"Title of {ROOT}").click()
        diff.wait_for()
        assert page.evaluate("document.activeElement.parentElement.id") == f"rule-{ROOT}"
        assert page.locator("img").count() == 0

        reason = page.locator("#stays-open").get_by_text("has no vendor fix")
        assert not reason.is_visible()
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert reason.is_visible()
        assert page.get_by_text("Approved by").is_visible()
