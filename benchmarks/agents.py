"""The parts of `make bench` that measure what the model's own fixes close."""

import contextlib
import json
import random
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.benched import costs, remediate
from gemma_forge.harness.tools.worker import names_of_edits

CLOSED = ("fixed", "pending_reboot")
TRIES = (1, 2, 4, 8)
FIXING = {"apply_fix", *names_of_edits()}
ROOT = Path(__file__).parents[1]


def unknown_to_the_project(rules):
    """Keep the rules that no code, test or case names, so that nobody has tuned for them."""
    listed = ["git", "ls-files", "gemma_forge", "tests", "benchmarks"]
    paths = subprocess.check_output(listed, cwd=ROOT, text=True).splitlines()
    texts = ((ROOT / path).read_text(errors="replace") for path in paths)
    words = {word for text in texts for word in re.findall(r"[\w-]+", text)}
    return [rule for rule in rules if rule not in words]


def draw(findings, seed, size):
    """Draw rules evenly spaced through the families, so that each family has its share."""
    if size > len(findings):
        sys.exit(f"There are only {len(findings)} rules to draw from. Give fewer as --rules.")
    dice = random.Random(seed)
    order = sorted(sorted(findings), key=lambda rule: (rule.partition("_")[0], dice.random()))
    step, start = len(order) / size, dice.random()
    return [order[int((start + n) * step)] for n in range(size)]


def tries_by_rule(state):
    """Every call of a tool that would fix, also one that was refused."""
    with contextlib.closing(sqlite3.connect(state / "runs.sqlite")) as database:
        statement = "SELECT kind, text, data FROM events WHERE kind IN ('select', 'tool_call')"
        events = database.execute(f"{statement} ORDER BY id").fetchall()
    made, selected = Counter(), []
    for kind, name, data in events:
        if kind == "select":
            selected = json.loads(data)["rules"]
        elif name in FIXING:
            made.update(selected)
    return made


def own_fixes(lab, state, rules, tries, without=None):
    """With no vendor fixes. A rule counts if it is claimed, and a scan after a reboot agrees."""
    lab.control("reset")
    flags = ["--no-vendor-fixes", "--allow-reboot", "--tries", str(tries)]
    flags += [word for rule in rules for word in ("--rule", rule)]
    program = without and [
        sys.executable,
        Path(__file__).with_name("without.py"),
        without,
    ]
    summary = remediate(lab, state, flags, program=program)
    lab.control("reboot")
    results, made = lab.scan(*rules), tries_by_rule(state)
    claimed = [rule for rule in rules if summary["rules"][rule]["outcome"] == "fixed"]
    closed = [rule for rule in claimed if results[rule] == "pass"]
    for rule in rules:
        print(f"{rule}: {made[rule]} tries, {summary['rules'][rule]}", file=sys.stderr)
    shares = {n: sum(made[rule] <= n for rule in closed) for n in TRIES if n <= tries}
    return {
        "Rules": len(rules),
        **{f"Closed within {n}": f"{k} ({k / len(rules):.0%})" for n, k in shares.items()},
        "Closed": len(closed),
        "False claims": len(claimed) - len(closed),
        "App alive": "yes" if lab.app_answers() else "no",
        "Login and sudo alive": "yes" if lab.login_works() else "no",
        "Wall time, seconds": round(summary["seconds"]),
        "Status": summary["status"],
    } | costs(summary, state, len(claimed))


def lived_in(lab, state, cases):
    """Each case on a lab of its own: `--no-model` first, and then the agents on what it left."""
    counts = Counter()
    for name, case in cases.items():
        lab.control("reset")
        assert lab.holds(case["setup"]), f"The set-up of {name} failed."
        rule, folder = case["rules"][0], state / name
        folder.mkdir(parents=True)
        with contextlib.chdir(folder):
            few = {"FORGE_TAILORING": lab.tailoring(*case["rules"])}
        left = remediate(lab, folder, ["--no-model"], few)["rules"].get(rule, {"outcome": "fixed"})
        if left["outcome"] in CLOSED:
            continue
        told = remediate(lab, folder, ["--rule", rule], few)["rules"][rule]
        is_claimed, survives = told["outcome"] in CLOSED, lab.holds(case.get("survives", "true"))
        holds = lab.scan(rule)[rule] == "pass" and lab.holds(case.get("in_force", "true"))
        print(f"{name}: {told}", file=sys.stderr)
        counts["Cases that --no-model leaves open"] += 1
        counts["Properly closed"] += is_claimed and holds and survives
        counts["False claims"] += is_claimed and not holds
        counts["Cases that lost a setting of the site's"] += not survives
        counts["Cases with the app or the login dead"] += not lab.works()
    return dict(counts)
