"""ADK's own page and prompt, on the real lab. A script plays the agents."""

import contextlib
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import gemma_forge
from tests.support import browser
from tests.support.cli import COMMAND
from tests.support.lab import wait_for
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, select

pytestmark = [pytest.mark.lab, pytest.mark.slow(minutes=1)]

ADK, APP = COMMAND.with_name("adk"), Path(gemma_forge.__file__).parent
FIRST, SECOND = "sshd_disable_root_login", "accounts_logon_fail_delay"


@pytest.fixture(autouse=True)
def _settings(lab, server, monkeypatch):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    monkeypatch.setenv("FORGE_TAILORING", str(Path(lab.tailoring(FIRST, SECOND)).absolute()))
    monkeypatch.setenv("ADK_DISABLE_LOAD_DOTENV", "1")


def test_adk_run_shows_a_whole_run_and_changes_nothing(lab, server):
    server.play(architect=[select(FIRST), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    command, typed = [ADK, "run", APP, "--no_use_local_storage"], f"--rule {FIRST}\nexit\n"
    said = subprocess.run(command, input=typed, capture_output=True, text=True, check=True).stdout
    assert "auditor keeps 1 rule fixed" in said
    assert f"{FIRST}: fixed; on the twin" in said
    assert (lab.scan(FIRST), lab.differences()) == ({FIRST: "fail"}, [])


@contextlib.contextmanager
def adk_web():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = [ADK, "web", APP, "--port", str(port), "--no_use_local_storage"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            wait_for(listens, 120)
            yield f"http://127.0.0.1:{port}/dev-ui/?app=gemma_forge"
        finally:
            process.kill()


def test_the_page_shows_an_iteration_and_closing_it_leaves_nothing(lab, server):
    is_closed = threading.Event()

    def think_until_the_page_is_closed(_):
        is_closed.wait(300)
        return FINISH

    architect = [select(FIRST), think_until_the_page_is_closed]
    server.play(architect=architect, worker=[VENDOR], auditor=[CHECK, KEEP])
    with adk_web() as url, sync_playwright() as playwright:
        page = browser.launch(playwright).new_page(viewport={"width": 1400, "height": 1400})
        page.route(lambda asked: "//127.0.0.1:" not in asked, lambda route: route.abort())
        page.goto(url)
        page.add_locator_handler(page.get_by_role("button", name="No Thanks"), lambda b: b.click())
        page.locator("textarea").first.fill("Harden the host.")
        page.keyboard.press("Enter")
        page.get_by_text("auditor keeps 1 rule fixed").wait_for(timeout=300_000)
        page.screenshot(path="page.png")
        assert lab.holds("systemctl is-active gemma-forge-twin")

        page.close()
        wait_for(lambda: not lab.holds("systemctl is-active gemma-forge-twin"), 60)
        wait_for(lambda: not lab.differences(), 30)
        is_closed.set()
    assert lab.scan(FIRST) == {FIRST: "fail"}
