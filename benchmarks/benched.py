"""A run of the real command for a benchmark, with the configured model, and what it cost."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys

from gemma_forge import env_file
from tests.support.cli import COMMAND

L4_WRITING, L4_READING = 15, 1000  # tokens a second; docs/reference/models.md has the source
UNSET = (
    "BENCHMARK",
    "TAILORING",
    "PROFILE",
    "SITE",
    "WAIVERS",
    "HEALTH_COMMAND",
    "APP_UNITS",
    "APP_DATA",
)
MAKE_FILES = """
import os, sys
tops = ("/srv", "/opt", "/home/admin", "/var/lib", "/var/www", "/usr/local", "/usr/share")
for number in range(int(sys.argv[1])):
    folder = f"{tops[number % len(tops)]}/bulk/{number // 1000}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{number}{('.py', '.html', '.txt')[number % 3]}", "w") as file:
        file.write(os.urandom(5000).hex())
os.sync()
"""


def remediate(lab, state, flags, own=None, program=None):
    return run(lab, state, ["remediate", *flags], own, program)


def run(lab, state, arguments, own=None, program=None):
    """Whatever the settings say, the host is the lab. `state` holds no .env."""
    settings = lab_settings(lab) | (own or {})
    environment = model_settings() | os.environ | settings | {"FORGE_STATE_DIR": str(state)}
    state.mkdir(parents=True, exist_ok=True)
    command = [*(program or [COMMAND]), *arguments, "--json"]
    done = subprocess.run(command, env=environment, cwd=state, stdout=subprocess.PIPE, check=False)
    summary = json.loads(done.stdout)
    if summary["status"] == "failed":
        sys.exit(f"The run in {state} failed: {summary['error']}")
    return summary


def lab_settings(lab):
    """Return the settings that name the lab, with those blanked that describe another host."""
    return {f"FORGE_{name}": "" for name in UNSET} | lab.environment


def model_settings():
    return {name: value for name, value in env_file.read().items() if value}


def costs(summary, state, fixed):
    with contextlib.closing(sqlite3.connect(state / "runs.sqlite")) as database:
        statement = "SELECT data FROM events WHERE kind = ?"
        replies, [times] = (
            [json.loads(data) for (data,) in database.execute(statement, [kind])]
            for kind in ("model_reply", "time")
        )
    spent = {f"Seconds in {phase}": round(s) for phase, s in times["seconds"].items()}
    if not replies:
        return spent
    read, written = summary["tokens"]["prompt"], summary["tokens"]["completion"]
    cached = sum(reply["cached_tokens"] or 0 for reply in replies)
    on_l4s = written / L4_WRITING + (read - cached) / L4_READING
    return spent | {
        "Model": ", ".join(sorted(set(summary["models"].values()))),
        "Model calls": summary["model_calls"],
        "Prompt tokens": read,
        "Prompt tokens from the cache": f"{cached / max(read, 1):.0%}",
        "Largest request and reply": max(
            reply["prompt_tokens"] + reply["completion_tokens"] for reply in replies
        ),
        "Completion tokens": written,
        "Completion tokens for each fixed rule": round(written / max(fixed, 1), 1),
        "Projection: model seconds on two L4s": round(on_l4s),
    }
