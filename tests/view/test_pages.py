"""The view in a browser."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gemma_forge.harness import role_instructions
from tests.support import scenes
from tests.support.runs import HOSTILE, eventful_run, recorded_run
from tests.support.scripted import FINISH, KEEP, VENDOR, call, script, select
from tests.support.site import Site
from tests.support.view import View, cell, is_as_wide_as_the_screen
from tests.support.world import World

pytestmark = pytest.mark.browser
STIG_IDS = {"ssh": ["RHEL-09-000001"], "motd": ["RHEL-09-000002"], "disk": ["RHEL-09-000003"]}
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}


def speaker(page):
    return page.locator(".speakers [aria-current]")


def test_a_live_run_is_followed_from_before_its_start_to_its_end(server):
    go_on = threading.Semaphore(0)

    def when_told(reply):
        return lambda _: go_on.acquire(timeout=120) and reply

    server.play(
        architect=[when_told(select("ssh")), when_told(select("motd")), FINISH],
        worker=[when_told(script("pass:ssh")), VENDOR],
        auditor=[when_told(KEEP), KEEP],
    )

    def run():
        world = World({"ssh": None, "motd": "pass:motd"}, stig_ids=STIG_IDS)
        asyncio.run(recorded_run(world, server))

    with View() as view, view.opened() as page, ThreadPoolExecutor(1) as threads:
        expect(page.get_by_text("No run is recorded yet")).to_be_visible()
        running = threads.submit(run)
        try:
            expect(page.locator(".run-list .pill")).to_have_text("Live")
            page.click(".run-list a")
            expect(speaker(page)).to_have_text("Architect")
            expect(page.locator("#count")).to_contain_text("2 open")
            expect(page.locator("#watchdog")).to_contain_text("no change is open")

            go_on.release()
            expect(speaker(page)).to_have_text("Worker")
            expect(cell(page, "RHEL-09-000001")).to_have_class("open in-hand")
            page.get_by_text("Read iteration 1").click()
            page.locator("#iteration-1 .request summary").first.click()

            go_on.release()
            expect(speaker(page)).to_have_text("Auditor")
            expect(page.locator("#in-hand .diff .add")).to_contain_text("+pass:ssh")
            expect(page.locator("#watchdog")).to_contain_text("change 1 after 120 s of silence")
            expect(page.locator("#speed b")).to_have_text(re.compile(r"\d+\.\d"))
            expect(page.locator("#iteration-1 .reply.by-worker")).to_contain_text("pass:ssh")
            expect(page.locator("#iteration-1 .request pre").first).to_be_visible()  # left open

            go_on.release()
            expect(cell(page, "RHEL-09-000001")).to_have_class("closed")
            expect(page.locator("#end b")).to_have_text(re.compile(r"\d\d:\d\d"))
            expect(page.locator("#iteration-1 .judged")).to_contain_text("Kept")

            page.locator("#slider").fill("0")  # look back while it goes on
            expect(page.locator("#now .pill")).to_have_text("Playback")
        finally:
            go_on.release(10)
        running.result()
        expect(page.locator("#latest")).to_have_text("End")
        expect(page.locator("#stage")).to_have_attribute("data-step", "0")
        page.click("#latest")
        expect(page.locator("#health")).to_contain_text("The host is healthy")
        expect(page.locator("#count")).to_contain_text("0 open")


def test_a_finished_run_is_played_back(server):
    world = asyncio.run(eventful_run(server, stig_ids=STIG_IDS))
    with View() as view, view.opened(f"/runs/{world.record.run_id}") as page:
        ssh, stage = cell(page, "RHEL-09-000001"), page.locator("#stage")
        expect(ssh).to_have_class("closed")
        page.locator("#iteration-1 > details > summary").click()
        page.get_by_text("Show the host after this iteration").click()
        expect(ssh).to_have_class("open")
        expect(page.locator("#in-hand-title")).to_contain_text("Change 2 Reverted")

        step = int(stage.get_attribute("data-step"))
        page.keyboard.press("ArrowRight")
        expect(stage).to_have_attribute("data-step", str(step + 1))
        expect(page).to_have_url(re.compile(f"step={step + 1}"))
        page.reload()
        expect(stage).to_have_attribute("data-step", str(step + 1))

        page.go_back()
        expect(page.locator("#health")).to_be_visible()
        page.go_forward()
        expect(ssh).to_have_class("open")

        page.click("#play")
        expect(ssh).to_have_class("closed")
        expect(page.locator("#health")).to_be_visible()
        expect(page.locator("#play")).to_have_text("Play")

        cell(page, "RHEL-09-000003").click()
        page.get_by_text("See it in the report").click()
        expect(page.locator("#rule-disk .details")).to_be_visible()


def test_two_runs_stand_side_by_side(server, monkeypatch):
    fixes = {"ssh": None, "motd": "pass:motd"}
    given_up = call("defer_rule", rule_id="ssh", reason="it is too hard")
    server.play(architect=[select("motd"), given_up, FINISH], worker=[VENDOR], auditor=[KEEP])
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    Site(monkeypatch, fixes, host_id="first").run(agents=True)
    role_instructions.copy_defaults(Path("mine"), print)
    own = Path("mine/worker.md")
    own.write_text(f"{own.read_text()}\nNever give up.\n")
    monkeypatch.setenv("FORGE_INSTRUCTIONS_DIR", "mine")
    server.play(
        architect=[select("motd"), select("ssh"), FINISH],
        worker=[VENDOR, script("exit:3"), script("pass:ssh")],
        auditor=[KEEP],
    )
    written = Site(monkeypatch, fixes, host_id="second").run(agents=True)["tokens"]["completion"]

    with View() as view, view.opened() as page:
        for box in page.locator("[name=run]").all():
            expect(page.get_by_role("button", name="Compare")).to_be_disabled()
            box.check()
        page.get_by_role("button", name="Compare").click()
        tokens = page.locator(".compared tr", has=page.get_by_text("Tokens", exact=True))
        expect(tokens.locator("td").last).to_contain_text(f"{written} out")
        expect(page.locator("#instructions summary")).to_have_text(
            ["Architect: the same", "Worker: they differ", "Auditor: the same"]
        )
        expect(page.locator("#instructions .add").last).to_have_text("Never give up.")
        expect(page.locator("#differing td")).to_have_text(["Open", "Not a finding"])
        expect(page.locator("#instructions .del")).to_have_count(0)
        first_rule = page.locator(".by-rule > li").first
        expect(first_rule.locator("summary .pill")).to_have_text(["Deferred", "Fixed"])

        page.keyboard.press("f")
        expect(page.locator(":focus")).to_contain_text("exit status was 3")
        left, right = first_rule.locator("[data-run]").all()
        expect(left).to_contain_text("it is too hard")
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
        right.locator(".by-worker .request summary").first.click()
        expect(right.locator(".by-worker .request pre").first).to_contain_text("Never give up.")
        page.set_viewport_size(PHONE["viewport"])
        assert is_as_wide_as_the_screen(page)


def test_a_fleet_whose_hosts_differ_is_listed_and_each_run_says_how_it_left_its_host(monkeypatch):
    scenes.fleet_whose_hosts_differ(monkeypatch)
    with View() as view, view.opened(**PHONE) as page:

        def host(name):
            return page.locator(".host", has=page.get_by_role("heading", name=name))

        def open_run(name):
            page.goto(view.url())
            host(name).locator(".run-list a").last.click()
            expect(page.locator("h1")).to_have_text(name)
            expect(page.locator("#health h2")).to_be_in_viewport()
            assert is_as_wide_as_the_screen(page)

        expect(page.locator(".host")).to_have_count(6)
        expect(page.locator(".host h2").last).to_contain_text("web1")
        expect(host("db1")).to_contain_text("3 open (2 CAT I")
        expect(page.locator(".host").first).to_contain_text("2 units are down")
        expect(host("app1")).to_contain_text("A reboot is pending")
        expect(host("app2").locator(".pill")).to_have_text("Crashed")
        assert is_as_wide_as_the_screen(page)

        open_run("mail1")
        expect(page.locator("#health")).to_contain_text("2 units are down")
        expect(page.locator("#health")).to_contain_text(scenes.UNITS_DOWN[0])

        open_run("app2")
        expect(page.locator("#health")).to_contain_text("The run has crashed")
        expect(page.locator("#health")).to_contain_text("remediate --resume")
        expect(page.locator("#watchdog")).to_contain_text("the host restores change 1 after 120 s")
        expect(speaker(page)).to_have_count(0)

        open_run("app1")
        expect(page.locator("#pending")).to_contain_text("1 rule will pass only after it: kernel")
        expect(cell(page, scenes.STIG_IDS["kernel"])).to_have_class("pending_reboot")

        open_run("db1")
        expect(cell(page, scenes.STIG_IDS["partition"])).to_have_class("waived")

        open_run("web2")
        page.get_by_text("see the latest").click()
        expect(cell(page, scenes.STIG_IDS["umask"])).to_have_class("open")
        expect(page.locator("#outcome")).to_contain_text("umask")


def test_a_page_says_when_its_run_crashes_and_when_the_view_has_stopped(server):
    world = asyncio.run(eventful_run(server, ends=False))
    with View() as view, view.opened(f"/runs/{world.record.run_id}", may_fail=True) as page:
        expect(page.locator("#now .pill")).to_have_text("Live")
        world.record.close()
        expect(page.locator("#health")).to_contain_text("The run has crashed")
        view.stop()
        expect(page.get_by_role("alert")).to_contain_text("The view has stopped")


def test_what_hosts_and_models_wrote_stays_text(server):
    world = asyncio.run(eventful_run(server, stig_ids=STIG_IDS))
    with View() as view, view.opened(f"/runs/{world.record.run_id}", **PHONE) as page:
        for heading in page.locator(".iterations > li > details > summary").all():
            heading.click()
        expect(page.locator(".steps:empty")).to_have_count(0)
        page.evaluate("() => document.querySelectorAll('details').forEach((d) => (d.open = true))")
        expect(page.locator(".request > div:empty")).to_have_count(0)
        assert HOSTILE.partition("\x1b")[0] in page.inner_text("#conversation")
        assert "\x1b" not in page.content()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        assert is_as_wide_as_the_screen(page)
