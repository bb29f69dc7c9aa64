"""What is worse than before a change. A run and a rollout judge by the same lines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

NEW_WAY = "would start in a new way, which is untested"
NEXT_RESTART = "next restart"
Units = Mapping[str, Mapping[str, bool]]  # as `Requests.units` gives them


def new_unit_faults(before: Units, now: Units) -> list[str]:
    faults = []
    for name, unit in sorted(now.items()):
        was = before.get(name, {})
        if unit["failed"] and not was.get("failed"):
            faults.append(f"{name} failed")
        # A fix that means to be rid of a service both stops and disables it.
        elif was.get("running") and unit["wanted"] and not unit["running"]:
            faults.append(f"{name} stopped")
        elif unit.get("restarting") and not was.get("starting"):
            faults.append(f"{name} keeps restarting")
        elif was.get("wanted") and unit["running"] and not unit["wanted"]:
            faults.append(f"{name} would not start at the next boot")
    return faults


def app_fault(app_units: Sequence[str], now: Units) -> str | None:
    down = [name for name in app_units if not now.get(name, {}).get("running")]
    return f"{', '.join(down)} not running" if down else None


def new_boot_faults(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, list[str]]:
    """By probe: what would newly go wrong at the next restart, boot or login."""
    known = {fault for faults in before["faults"].values() for fault in faults}
    new = {name: [f for f in faults if f not in known] for name, faults in now["faults"].items()}
    new[NEXT_RESTART] += [
        f"{name} {NEW_WAY}"
        for name, digest in now["starts"].items()
        if before["starts"].get(name, digest) != digest and name not in now["proved"]
    ]
    return new
