"""`make scale`: a run of the usual length against one ten times as long, on a host in memory."""

import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.compare import table
from gemma_forge import logs
from gemma_forge.harness import turns
from tests.support.browser import launch
from tests.support.cli import COMMAND, recorded
from tests.support.long_run import long_run
from tests.support.runs import recorded_run
from tests.support.scripted import ScriptedServer
from tests.support.view import View

RULES, ATTEMPTS = 29, 3  # about 1,500 events, which is more than a whole run on the lab has


def measure_run(rules):
    opening, seconds = turns.opening, []

    async def timed(*arguments, **named):
        began = time.perf_counter()
        said = await opening(*arguments, **named)
        seconds.append(time.perf_counter() - began)
        return said

    turns.opening = timed
    with ScriptedServer() as server:
        Path("state").mkdir()
        logs.log_to(Path("state"))
        world = long_run(server, rules, ATTEMPTS, listener=lambda *_: None)
        # The product is measured, so the test's own lists keep nothing.
        server.requests.default_factory = lambda: deque(maxlen=0)
        server.headers = deque(maxlen=0)
        asyncio.run(recorded_run(world, server))
    [(events, largest)] = recorded(
        "SELECT count(*), max(length(json_extract(data, '$.messages'))) FROM events"
    )
    return {
        "Events": events,
        "Largest prompt, characters": largest,
        "Median briefing, ms": round(1000 * statistics.median(seconds), 1),
        "Peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def timed(work):
    began = time.perf_counter()
    work()
    return round(time.perf_counter() - began, 2)


def measure_report():
    command = [COMMAND, "report", "--output", "report.html"]
    found = {"Writing the report, s": timed(lambda: subprocess.run(command, check=True))}
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        rule = page.locator("#rule-rule0007")
        return found | {
            "Its size, MB": round(Path("report.html").stat().st_size / 1e6, 1),
            "Loading it, s": timed(lambda: page.goto(Path("report.html").resolve().as_uri())),
            "A search, s": timed(lambda: page.fill("#search", "rule000")),
            "Opening a rule, s": timed(lambda: rule.get_by_role("button").click()),
        }


def measure_view():
    [(run_id,)] = recorded("SELECT id FROM runs")
    with View() as view, view.opened() as page:

        def open_run():
            page.goto(view.url(f"/runs/{run_id}"))

        def slide():
            step = int(page.get_attribute("#slider", "max")) - 1  # the one that replays most
            page.fill("#slider", str(step))
            page.wait_for_selector(f"#stage[data-step='{step}']")

        def find_failure():
            page.keyboard.press("f")
            page.wait_for_selector(".failure:focus")

        return {
            "The view: opening the run, s": timed(open_run),
            "The view: moving the slider, s": timed(slide),
            "The view: the next failure, s": timed(find_failure),
        }


def main():
    if sys.argv[1:]:  # in a process of its own, for the memory
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["FORGE_STATE_DIR"] = f"{folder}/state"
            print(json.dumps(measure_run(int(sys.argv[1])) | measure_report() | measure_view()))
        return
    command = [sys.executable, "-m", "benchmarks.scale"]
    sizes = {"Usual": RULES, "Ten times": 10 * RULES}
    said = {name: subprocess.check_output([*command, str(n)]) for name, n in sizes.items()}
    # The figures are the last line. The view's own words come before them.
    print(table({name: json.loads(output.splitlines()[-1]) for name, output in said.items()}))


if __name__ == "__main__":
    main()
