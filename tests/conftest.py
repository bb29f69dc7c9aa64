import asyncio
import os

import pytest
from hypothesis import settings

from tests.support.runs import eventful_run
from tests.support.scripted import ScriptedServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    """No test may see the developer's settings, which could name a real host."""
    for name in list(os.environ):
        if name.upper().startswith(("FORGE_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FORGE_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow tests share labs 1 and 2, and some are timed, so one process runs them all."""
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    needed = item.get_closest_marker("lab") or item.get_closest_marker("browser")
    if report.skipped and needed and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A lab or browser test may not be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def eventful(server):
    """A recorded run that has ended."""
    return asyncio.run(eventful_run(server))
