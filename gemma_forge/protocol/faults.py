"""A fault: one thing that a probe finds wrong with the host.

Code decides by a fault's fields. Its sentence is made last, for people and models.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

NEXT_RESTART = "next restart"
Units = Mapping[str, Mapping[str, bool]]  # as `Requests.units` gives them


class FaultKind(str, enum.Enum):
    """The faults that code must tell apart. The record stores these values."""

    UNIT_FAILED = "unit_failed"
    UNIT_STOPPED = "unit_stopped"
    UNIT_RESTARTING = "unit_restarting"
    UNIT_DISABLED = "unit_disabled"
    NEW_START = "new_start"  # a service's command, account, unit files or scripts have changed
    UNKNOWN_CA = "unknown_ca"  # of the app's URL
    OTHER = "other"


_SENTENCES = {
    FaultKind.UNIT_FAILED: "{unit} failed",
    FaultKind.UNIT_STOPPED: "{unit} stopped",
    FaultKind.UNIT_RESTARTING: "{unit} keeps restarting",
    FaultKind.UNIT_DISABLED: "{unit} would not start at the next boot",
    FaultKind.NEW_START: "{unit} would start in a new way, which is untested",
    FaultKind.UNKNOWN_CA: "its certificate is signed by a CA that this machine does not trust",
}


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. A fault of the kind OTHER needs only its description.

    A fault counts as old if an equal one was found before the change, so no field may hold a
    time, a process id or anything else that differs between two checks.
    """

    description: str = ""  # in our own words; it may name paths, units and accounts
    quote: str = ""  # a command's output or a file's line, which may hold a secret
    kind: FaultKind = FaultKind.OTHER
    unit: str = ""  # the systemd unit that has the fault

    @property
    def summary(self) -> str:
        """Return the fault's sentence without the quote, so that it is safe for any log."""
        if self.kind is not FaultKind.OTHER:
            return _SENTENCES[self.kind].format(unit=self.unit)
        return f"{self.unit}: {self.description}" if self.unit else self.description

    def __str__(self) -> str:
        return f"{self.summary}: {self.quote}" if self.quote else self.summary


def new_unit_faults(before: Units, now: Units) -> list[Fault]:
    faults = []
    for name, unit in sorted(now.items()):
        was = before.get(name, {})
        if unit["failed"] and not was.get("failed"):
            faults.append(Fault(kind=FaultKind.UNIT_FAILED, unit=name))
        # A fix that means to be rid of a service both stops and disables it.
        elif was.get("running") and unit["wanted"] and not unit["running"]:
            faults.append(Fault(kind=FaultKind.UNIT_STOPPED, unit=name))
        elif unit.get("restarting") and not was.get("starting"):
            faults.append(Fault(kind=FaultKind.UNIT_RESTARTING, unit=name))
        elif was.get("wanted") and unit["running"] and not unit["wanted"]:
            faults.append(Fault(kind=FaultKind.UNIT_DISABLED, unit=name))
    return faults


def app_fault(app_units: Sequence[str], now: Units) -> str | None:
    down = [name for name in app_units if not now.get(name, {}).get("running")]
    return f"{', '.join(down)} not running" if down else None


def new_boot_faults(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, list[Fault]]:
    """By probe: what would newly go wrong at the next restart, boot or login."""
    known = {fault for faults in before["faults"].values() for fault in faults}
    new = {
        name: [Fault(f) for f in faults if f not in known] for name, faults in now["faults"].items()
    }
    new[NEXT_RESTART] += [
        Fault(kind=FaultKind.NEW_START, unit=name)
        for name, digest in now["starts"].items()
        if before["starts"].get(name, digest) != digest and name not in now["proved"]
    ]
    return new
