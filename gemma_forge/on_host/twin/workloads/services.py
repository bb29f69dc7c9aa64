"""Services: each one that is enabled, or runs on the host, must come up when the twin boots."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, units
from gemma_forge.on_host.twin.workloads import common
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

PROPERTIES = (
    "Id,LoadState,UnitFileState,ActiveState,SubState,Result,Type,ConditionResult,"
    "ConditionTimestamp,NRestarts,ExecMainStatus,ExecMainStartTimestampMonotonic,Job"
)
# systemd's own parts and the consoles are no work of the site's. The schedulers' work is the jobs.
_NO_WORKLOAD = re.compile(r"systemd-|.*getty|gemma-forge-|cron-boot-|(crond?|atd|anacron)\.service")
_JOURNAL_LINES = 30
_MOST_ENTRIES = 150
# Such errors come and go: a twin has no network, and its services start at the same time.
_OF_A_CONNECTION = re.compile(r"(?i)connect|unreachable|resol[vu]|timed? ?out|broken pipe")
_ERROR_PRIORITIES = ("0", "1", "2", "3")  # from emerg to err
SKIPPED = Fault("is skipped, because one of its conditions is not met")


@dataclass(frozen=True)
class Service:
    unit: str
    is_enabled: bool
    is_running_on_host: bool
    has_run_at_first_boot: bool

    kind = WorkloadKind.SERVICE

    @property
    def name(self) -> str:
        return self.unit

    def attempt(self, facts: HostFacts) -> Observation:
        if self.unit in facts.settings.never_run:
            return Observation(common.NEVER_RUN)
        [unit] = units.show(PROPERTIES, [self.unit])
        # A fix that means to be rid of a service also disables it. Its ports are still asked.
        is_disabled = self.is_enabled and not _is_enabled(unit)
        if is_disabled or unit["LoadState"] in ("masked", "not-found"):
            return Observation()
        if was_skipped(unit):  # a job of a boot may be done once and for all
            is_done_for_good = unit["Type"] == "oneshot" and self.has_run_at_first_boot
            return Observation(None if is_done_for_good else SKIPPED)
        has_run = unit["ExecMainStartTimestampMonotonic"] != "0" and unit["Result"] == "success"
        is_done = unit["ActiveState"] == "inactive" and has_run
        if unit["ActiveState"] == "active" or (is_done and not self.is_running_on_host):
            return Observation(errors=_logged_errors(self.unit))
        why = "keeps restarting" if unit["SubState"] == "auto-restart" else "fails at its start"
        return Observation(Fault(why, quote=common.telling(journal_of(self.unit))))


def find(facts: HostFacts) -> Iterator[Service]:
    """Yield the services that a boot starts or that were started by hand.

    One that runs neither on the host nor in the twin is none of the host's work.
    """
    for unit in units.show(f"{PROPERTIES},WantedBy,RequiredBy", ["*.service"]):
        name, is_enabled = unit["Id"], _is_enabled(unit)
        is_wanted = unit["WantedBy"] or unit["RequiredBy"] or name in facts.started_by_hand
        if _NO_WORKLOAD.match(name) or units.is_fleeting(name) or not is_wanted:
            continue
        has_started = unit["ExecMainStartTimestampMonotonic"] != "0"
        # A static unit that a twin skips is a part of the system that serves the kernel.
        is_plumbing = unit["UnitFileState"] == "static" and was_skipped(unit)
        if (name in facts.running and not is_plumbing) or (is_enabled and has_started):
            yield Service(name, is_enabled, name in facts.running, has_started)


def start_those_started_by_hand(facts: HostFacts) -> bool:
    """Start the services that run on the host although no boot starts them. Tell if any does."""
    own = [name for name in facts.started_by_hand if not _NO_WORKLOAD.match(name)]
    for name in own:  # one that a fix has masked would stop a common call
        commands.run(["systemctl", "start", "--no-block", "--", name])
    return bool(own)


def was_skipped(unit: units.Properties) -> bool:
    return unit["ConditionResult"] == "no" and unit["ConditionTimestamp"] not in ("", "n/a")


def journal_of(unit: str, *, is_of_user: bool = False) -> str:
    """Return the last lines that a unit's processes have logged, or else systemd's about it."""
    commands.run(["journalctl", "--sync"])
    last = ["journalctl", "--quiet", "--output=cat", f"--lines={_JOURNAL_LINES}"]
    field = "_SYSTEMD_USER_UNIT" if is_of_user else "_SYSTEMD_UNIT"
    own = commands.run([*last, f"{field}={unit}"]).stdout
    return own.strip() or commands.run([*last, f"--unit={unit}"]).stdout


def _logged_errors(unit: str) -> dict[str, str]:
    """Return the errors and denials that a service has logged in this boot.

    Many a service goes on running although it can no longer read its input or reach its peer.
    """
    argv = ["journalctl", "--quiet", "--output=json", "--output-fields=PRIORITY,MESSAGE"]
    listed = commands.run([*argv, f"--lines={_MOST_ENTRIES}", f"_SYSTEMD_UNIT={unit}"]).stdout
    return errors_among(map(json.loads, listed.splitlines()))


def errors_among(entries: Iterable[Mapping[str, object]]) -> dict[str, str]:
    """Map each kind of error in a journal, known by its first words, to its first line."""
    found: dict[str, str] = {}
    for entry in entries:
        line = common.telling(str(entry.get("MESSAGE")))
        if "permission denied" in line.lower():
            found.setdefault("a denial", line)
        elif entry.get("PRIORITY") in _ERROR_PRIORITIES and not _OF_A_CONNECTION.search(line):
            found.setdefault(" ".join(re.findall(r"\b[A-Za-z]+\b", line)[:3]), line)
    return found


def _is_enabled(unit: units.Properties) -> bool:
    return unit["UnitFileState"].startswith(("enabled", "generated"))
