"""`make bench-files`: what checkpoints, restores and an undo cost on hosts with more files."""

import contextlib
import io
import json
import os
import statistics
import sys
import tempfile
import time

from benchmarks.benched import MAKE_FILES
from benchmarks.compare import table
from tests.support.cli import forge, recorded
from tests.support.lab import Lab

SIZES = (12_000, 120_000)
ROUNDS = 3
OUTCOMES = {
    "package_firewalld_installed": "deferred",  # it closes the app's port, and is restored
    "accounts_tmout": "fixed",
    "file_permission_user_init_files_root": "fixed",
}
STORE_SIZE = "du -skc /var/lib/gemma-forge 2>&- | tail -n 1 | cut -f1"
STILL_RUNNING = "pgrep -af '^python3 -I -c|helper[.]pyz'; systemctl list-units -q 'gemma-forge*'"


def one_round(lab):
    """The health command runs while each change is open, so it sees the store at its largest."""
    settings = {name.removeprefix("FORGE_"): value for name, value in lab.environment.items()}
    settings |= {"tailoring": "tailoring.xml", "state_dir": "state"}
    settings["health_command"] = f"{STORE_SIZE} >> /run/sizes"
    run = forge("remediate", "--no-model", "--json", "--retry", **settings)
    running, kept = lab.root(STILL_RUNNING), int(lab.root(STORE_SIZE))
    [(times,)] = recorded("SELECT data FROM events WHERE kind = 'time' ORDER BY id DESC LIMIT 1")
    began = time.monotonic()
    undo = forge("undo", **settings)
    seconds = time.monotonic() - began
    running += lab.root(STILL_RUNNING)
    if (run.outcomes, undo.status, lab.losses()) != (OUTCOMES, 0, []):
        sys.exit(f"The round went wrong: {run.outcomes}\n{undo.stderr}\n{lab.losses()}")
    spent = json.loads(times)["seconds"]
    return {
        "Checkpoints, seconds": spent["checkpoints"],
        "Restores, seconds": spent["restores"],
        "Undo, seconds": round(seconds, 1),
        "Store during a change, MB": max(map(int, lab.root("cat /run/sizes").split())) >> 10,
        "Store after the run, kB": kept,
        "Processes and units of ours afterwards": len(running.splitlines()),
    }


def measure(lab, count):
    lab.control("reset")
    lab.control("root", "python3", "-c", MAKE_FILES, str(count))
    with contextlib.redirect_stdout(io.StringIO()):
        rounds = [one_round(lab) for _ in range(ROUNDS)]
    return {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}


def main():
    if os.geteuid():
        sys.exit("The bench needs root, because it resets the embedded lab.")
    for name in [name for name in os.environ if name.upper().startswith("FORGE_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lab = Lab()
        lab.tailoring(*OUTCOMES)
        try:
            print(table({f"{count:,} more files": measure(lab, count) for count in SIZES}))
        finally:
            lab.control("reset")


if __name__ == "__main__":
    main()
