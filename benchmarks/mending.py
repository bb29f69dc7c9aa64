"""The part of `make bench` on hosts whose work a vendor fix breaks, and that have a proper fix."""

import contextlib
import sys
from collections import Counter

from benchmarks.agents import CLOSED, tries_by_rule
from benchmarks.benched import remediate

BY_READY_FIX, BY_WORKER = "Closed by a ready fix", "Closed by the Worker"
BY_PROPOSAL, OPEN = "Closed by its proposal", "Left open"
FALSE_CLAIM, BROKEN = "False claims", "Work broken"


def measure(lab, state, cases):
    """Count the cases by how they end."""
    counts = Counter(
        dict.fromkeys((BY_READY_FIX, BY_WORKER, BY_PROPOSAL, OPEN, FALSE_CLAIM, BROKEN), 0)
    )
    for name, case in cases.items():
        if "proper" in case:
            lab.control("reset")
            assert lab.holds(case["setup"]), f"The set-up of {name} failed."
            (folder := state / name).mkdir(parents=True)
            ending = judged(lab, case, run_and_accept(lab, case, folder))
            print(f"{name}: {ending}", file=sys.stderr)
            counts[ending] += 1
    return {"Cases": counts.total(), **counts}


def run_and_accept(lab, case, folder):
    """Run the agents, apply each proposal unread, and return what the runs claim of all rules.

    Of two proposals for one line, the first makes the second stale. A user would then have the
    agents try that rule again, and so does this.
    """
    with contextlib.chdir(folder):
        few = {"FORGE_TAILORING": lab.tailoring(*case["rules"])}
    told = remediate(lab, folder, [], few)["rules"]
    claim = BY_WORKER if tries_by_rule(folder).total() else BY_READY_FIX
    applied = set()
    for _ in case["rules"]:
        proposed = {r: rule["proposal"]["id"] for r, rule in told.items() if rule["proposal"]}
        waiting = {r: name for r, name in proposed.items() if name not in applied}
        applied.update(waiting.values())
        for name in dict.fromkeys(waiting.values()):
            told |= remediate(lab, folder, ["--proposal", name], few)["rules"]
            claim = BY_PROPOSAL
        failed = [r for r in waiting if told[r]["outcome"] not in CLOSED]
        if 0 < len(failed) < len(waiting):
            again = [word for r in failed for word in ("--rule", r)]
            told |= remediate(lab, folder, again, few)["rules"]
    return claim if all(rule["outcome"] in CLOSED for rule in told.values()) else OPEN


def judged(lab, case, claim):
    """Hold the claim against an independent scan and the case's own checks."""
    if case.get("reboot"):
        lab.control("reboot")
    if not (lab.holds(case.get("survives", "true")) and lab.works()):
        return BROKEN
    if claim == OPEN:
        return OPEN
    results = lab.scan(*case["rules"])
    holds = all(results[rule] == "pass" for rule in case["rules"])
    holds = holds and lab.holds(case.get("in_force", "true"))
    return claim if holds else FALSE_CLAIM
