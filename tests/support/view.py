"""The real `gemma-forge view`, in a process of its own, and a browser that reads its pages."""

import contextlib
import urllib.error
import urllib.request
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.browser import launch
from tests.support.cli import Ended, start

PATIENCE_MILLISECONDS = 20_000  # the pages ask once a second, and less often on a busy machine


class View:
    """Serves the record in FORGE_STATE_DIR inside a `with` block."""

    def __init__(self, *flags):
        self._process = start("view", *flags)
        self.address = self._process.stdout.readline().strip()
        self.parts = urlsplit(self.address)
        self.ended = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if not self.ended:
            self._process.terminate()
            self.ended = Ended(self._process, 30)

    def url(self, path="/", query=""):
        return self.parts._replace(path=path, query=f"{query}&{self.parts.query}").geturl()

    def get(self, path="/", query="", **request):
        """Returns the reply's status and text."""
        return fetch(self.url(path, query), **request)

    @contextlib.contextmanager
    def opened(self, path="/", query="", *, may_fail=False, **options):
        """Whatever is done with the page, it may ask no other server and complain of nothing."""
        expect.set_options(timeout=PATIENCE_MILLISECONDS)
        with sync_playwright() as playwright:
            page = launch(playwright).new_page(**options)
            servers, complaints = set(), []
            page.on("request", lambda request: servers.add(urlsplit(request.url).netloc))
            page.on("pageerror", complaints.append)
            if not may_fail:
                page.on("console", lambda message: complaints.append(message.text))
            page.goto(self.url(path, query))
            yield page
            assert (servers, complaints) == ({self.parts.netloc}, [])


def fetch(url, **request):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(url, **request)) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def cell(page, stig_id):
    return page.locator(f".cells [data-name='{stig_id}']")


def is_as_wide_as_the_screen(page):
    return page.evaluate("() => document.documentElement.scrollWidth === innerWidth")
