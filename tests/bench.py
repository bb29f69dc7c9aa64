"""`make bench`: stock remediation against ours, each judged by a scan of the rebooted lab."""

import argparse
import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dotenv import dotenv_values

from tests.support.cli import COMMAND
from tests.support.lab import Lab

CONTENDERS = ("stock", "no-model", "agents")
L4_WRITING, L4_READING = 15, 1000  # tokens a second; docs/performance.md has the sources


def stock(lab):
    claimed = [rule for rule, result in lab.oscap("--remediate").items() if result == "fixed"]
    return claimed, {}


def forge(lab, name, state):
    """The model is the configured one. Whatever the settings say, the host is the lab."""
    command = [COMMAND, "remediate", "--json", "--allow-reboot"]
    command += ["--no-model"] * (name == "no-model")
    unset = ("TAILORING", "PROFILE", "SITE", "WAIVERS", "HEALTH_COMMAND", "APP_UNITS", "APP_DATA")
    settings = {f"FORGE_{name}": "" for name in unset} | lab.environment
    environment = model_settings() | os.environ | settings | {"FORGE_STATE_DIR": str(state)}
    state.mkdir(parents=True)  # a new one, so that nothing is remembered; it holds no .env either
    done = subprocess.run(command, env=environment, cwd=state, stdout=subprocess.PIPE, check=False)
    summary = json.loads(done.stdout)
    if summary["status"] == "failed":
        sys.exit(f"The {name} run failed: {summary['error']}")
    claimed = [rule for rule, told in summary["rules"].items() if told["outcome"] == "fixed"]
    return claimed, {"Status": summary["status"]} | costs(summary, state, len(claimed))


def model_settings():
    found = dotenv_values(".env", encoding="utf-8-sig")
    return {name.upper(): value for name, value in found.items() if value}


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


def measure(lab, name, state):
    lab.control("reset")
    began = time.monotonic()
    claimed, own = stock(lab) if name == "stock" else forge(lab, name, state / name)
    seconds = time.monotonic() - began
    lab.control("reboot")
    results = lab.scan()
    (state / f"{name}-scan.json").write_text(json.dumps(results, indent=0))
    return {
        "Findings left": list(results.values()).count("fail"),
        "Rules claimed fixed": len(claimed),
        "False claims": sum(results[rule] != "pass" for rule in claimed),
        "App alive": "yes" if lab.app_answers() else "no",
        "Login and sudo alive": "yes" if lab.login_works() else "no",
        "Wall time, seconds": round(seconds),
        "Model calls": 0,
    } | own


def table(columns):
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        rows.append([label, *(column.get(label, "") for column in columns.values())])
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def main():
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=CONTENDERS, help="repeatable")
    chosen = parser.parse_args().only or CONTENDERS
    if os.geteuid():
        sys.exit("The bench needs root, because it resets the embedded lab.")
    state = Path(tempfile.mkdtemp(prefix="gemma-forge-bench-"))
    print(f"Records and scans go to {state}.", file=sys.stderr)
    lab = Lab(lived_in=False)
    findings = list(lab.scan().values()).count("fail")
    columns = {name: measure(lab, name, state) for name in chosen}
    print(f"\nThe pristine lab has {findings} findings.\n\n{table(columns)}")
    if {"stock", "no-model"} <= columns.keys():
        ours, theirs = (columns[name]["Wall time, seconds"] for name in ("no-model", "stock"))
        print(f"\nno-model takes {ours / theirs:.2f} times as long as stock.")


if __name__ == "__main__":
    main()
