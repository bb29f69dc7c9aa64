"""What the report and the status page say before any scrolling, of hosts in each state."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import scenes
from tests.support.browser import LAPTOP, PHONE, fits_the_screen, opened
from tests.support.cli import invoke
from tests.support.fake_host import FAILED
from tests.support.machine import sound
from tests.support.site import waive

pytestmark = pytest.mark.browser


def status_page():
    invoke("status", "--output", "status.html")
    return "status.html"


def expect_on_each_first_screen(page, *answers):
    for viewport in (PHONE, LAPTOP):
        page.set_viewport_size(viewport)
        for answer in answers:
            expect(page.get_by_text(answer).first).to_be_in_viewport(ratio=1)
        assert fits_the_screen(page)


def listed_hosts(page):
    return page.locator("#hosts tbody tr:visible b").all_inner_texts()


@pytest.mark.parametrize(
    ("scene", "in_report", "in_status"),
    [
        (
            scenes.host_with_units_down,
            ["2 requirements closed", "2 rules fixed", "2 units are down", "billing.service"],
            "2 units are down: billing.service, reports.service.",
        ),
        (
            scenes.crashed_run,
            ["0 requirements closed", "The run has crashed", "gemma-forge remediate --resume"],
            "Its last run crashed.",
        ),
        (
            scenes.pending_reboot,
            ["1 requirement closed", "1 rule fixed", "1 of them until a reboot"],
            "A reboot is pending, for 1 rule.",
        ),
        (
            scenes.hardened_host,
            ["3 requirements closed", "0 open", "The host is healthy"],
            "No host has an open requirement",
        ),
    ],
)
def test_both_pages_say_how_a_host_stands(monkeypatch, scene, in_report, in_status):
    with opened(scene(monkeypatch).report()) as page:
        expect_on_each_first_screen(page, *in_report)
    with opened(status_page()) as page:
        expect_on_each_first_screen(page, in_status)


def test_a_requirement_is_closed_only_when_none_of_its_rules_fails(monkeypatch):
    monkeypatch.setitem(scenes.STIG_IDS, "umask", scenes.STIG_IDS["partition"])
    site = scenes.host(monkeypatch, "web1", **sound("banner", "umask"), partition=None)
    site.run()
    with opened(site.report()) as page:
        expect_on_each_first_screen(page, "1 requirement closed", "2 rules fixed", "1 open")


def test_the_status_page_names_the_worst_of_hosts_that_differ_and_finds_each_kind(monkeypatch):
    fleet = scenes.fleet_whose_hosts_differ(monkeypatch)
    told = json.loads(invoke("status", "--json"))["hosts"]
    assert [host["name"] for host in told] == ["mail1", "web2", "app2", "db1", "app1", "web1"]
    assert [host["is_pressing"] for host in told] == [True] * 3 + [False] * 3
    assert (told[0]["units_down"], told[4]["pending_reboot"]) == (scenes.UNITS_DOWN, ["kernel"])
    assert told[0]["reasons"][0] in invoke("status")

    with opened(status_page(), color_scheme="dark") as page:
        report = f"gemma-forge report {told[0]['run_id']}"
        expect_on_each_first_screen(page, "Worst host: mail1", "2 units are down", report)
        page.set_viewport_size(PHONE)
        kinds = {"broken": "mail1", "drifted": "web2", "unfinished": "app2", "grave": "db1"}
        for tag, name in (kinds | {"reboot": "app1", "expiring": "db1"}).items():
            page.click(f"[data-tag={tag}]")
            assert listed_hosts(page) == [name]
        for cell in page.locator("#hosts tbody td:visible").all():
            box = cell.bounding_box()
            assert box["x"] + box["width"] <= PHONE["width"]

    with opened(fleet["db1"].report(told[3]["run_id"])) as page:
        expect_on_each_first_screen(page, "db1", "1 requirement closed", "2 CAT I")

    next_worst = {
        "mail1": ["Worst host: web2", "Drifted: umask"],
        "web2": ["Worst host: app2", "Its last run crashed."],
        "app2": ["Worst host: db1", "3 open (2 CAT I"],
    }
    for retired, answers in next_worst.items():
        invoke("retire", retired)
        with opened(status_page()) as page:
            expect_on_each_first_screen(page, *answers)


def test_a_host_whose_probes_fail_is_worse_than_one_with_units_down(monkeypatch):
    scenes.host_with_units_down(monkeypatch, "a")
    site = scenes.host(monkeypatch, "z", **sound("banner"))
    site.machine.before_request = lambda request: site.machine.all_units.update(
        {"other.service": FAILED} if request == "after keep" else {}
    )
    site.run()
    with opened(status_page()) as page:
        expect_on_each_first_screen(page, "Worst host: z", "It needs a person: ")
        expect(page.locator("#worst")).to_contain_text("other.service")


def test_the_gravest_requirements_without_a_waiver_are_the_ones_that_need_a_person(monkeypatch):
    waive(monkeypatch, {"rule": "ssh_root"})
    site = scenes.host(monkeypatch, "web1", **dict.fromkeys(scenes.RULES))
    site.run()
    with opened(site.report()) as page:
        listed = page.locator("#person ~ .needs a").all_inner_texts()
        assert listed == [f"Title of {r}" for r in ("ssh_empty", "banner", "umask", "kernel")]
