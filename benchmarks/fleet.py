"""`make bench-fleet`: `status` and its page, with 1,000 hosts of simulated history."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import browser
from tests.support.cli import COMMAND
from tests.support.simulated_fleet import simulate

HOSTS = 1000
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def timed(name, work):
    taken = []
    for _ in range(3):
        began = time.monotonic()
        work()
        taken.append(time.monotonic() - began)
    print(f"| {name} | {statistics.median(taken):.2f} s |")


def main(folder):
    simulate(folder, HOSTS)
    page_file = folder / "status.html"
    settings = {k: v for k, v in os.environ.items() if not k.startswith("FORGE_")}
    terms = {"env": settings | {"FORGE_STATE_DIR": str(folder)}, "cwd": folder}
    print(f"| The record | {(folder / 'runs.sqlite').stat().st_size >> 20} MB |")
    for flags in ([], ["--json"], ["--output", page_file.name]):
        command = [COMMAND, "status", *flags]
        timed(
            f"`{' '.join(['status', *flags])}`",
            lambda c=command: subprocess.run(c, capture_output=True, check=True, **terms),
        )
    print(f"| The page | {page_file.stat().st_size >> 10} kB |")
    with browser.opened(page_file) as page:
        words = iter(("app01", "", "211010"))
        actions = {
            "A search": lambda: page.fill("#search", next(words)),
            "Sorting by a column": lambda: page.click("#hosts th:nth-child(3)"),
            "Choosing a finding": lambda: page.click("#findings tbody tr:nth-child(8)"),
        }
        print(f"| Loading it | {page.evaluate('performance.now()') / 1000:.2f} s |")
        for name, action in actions.items():
            timed(name, lambda action=action: (action(), page.evaluate(PAINTED)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gemma-forge-bench-") as scratch:
        main(Path(scratch))
