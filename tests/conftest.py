import asyncio
import os

import pytest
from hypothesis import settings

from tests.support import rotation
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


def pytest_addoption(parser):
    parser.addoption(
        "--slow-slice", metavar="COMMIT", help="also run the slow lab tests of this commit's turn"
    )


def pytest_configure(config):
    if config.getoption("slow_slice"):
        config.option.markexpr = ""  # in place of "not slow"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Choose the commit's slow tests, and have one process run them: they share labs 1 and 2."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    if commit := config.getoption("slow_slice"):
        chosen = rotation.of_commit(items, commit)
        left_out = [item for item in slow if item.nodeid not in chosen]
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=left_out)
    for item in slow:
        item.add_marker(pytest.mark.xdist_group("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, fail a test that is skipped for want of the lab, a browser or Python 3.9."""
    report = yield
    is_needed = any(map(item.get_closest_marker, ("lab", "browser", "python39")))
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if is_skipped and is_needed and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"This test may not be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def eventful(server):
    """A recorded run that has ended."""
    return asyncio.run(eventful_run(server))
