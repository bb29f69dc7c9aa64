"""Chromium from PATH, driven by Playwright."""

import contextlib
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PHONE, LAPTOP = {"width": 375, "height": 667}, {"width": 1366, "height": 700}


def launch(playwright):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the report's tests need chromium on PATH")
    return playwright.chromium.launch(executable_path=program, args=QUIET)


def shown(page):
    """The ids of the rules that the filters have left."""
    return [rule.get_attribute("id")[5:] for rule in page.locator(".rules > tbody:visible").all()]


@contextlib.contextmanager
def opened(path, **options):
    """Whatever is done with the page, it may load nothing else and complain of nothing."""
    with sync_playwright() as playwright:
        page, url = launch(playwright).new_page(**options), Path(path).resolve().as_uri()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(url)
        yield page
        assert (requests, complaints) == ([url], [])


def fits_the_screen(page):
    """Tell whether nothing makes the page wider than its window."""
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
