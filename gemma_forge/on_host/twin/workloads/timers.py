"""Timers and path units: the service that each would start must run to a good end."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, units
from gemma_forge.on_host.twin.workloads import common, outputs, services
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.on_host.twin.workloads.job_definition import JobDefinition
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

_PAUSE_SECONDS = 0.05
_TRIGGERS = (".timer", ".path")
_LINGERING = "/var/lib/systemd/linger"


@dataclass(frozen=True)
class TimerJob:
    timer: str  # or the path unit
    unit: str
    account: str = ""  # whose own systemd has the timer; empty for the system's

    kind = WorkloadKind.JOB

    @property
    def name(self) -> str:
        whose = f" of {self.account}" if self.account else ""
        return f"{self.unit} (started by {self.timer}{whose})"

    def attempt(self, facts: HostFacts) -> Observation:
        if not {self.timer, self.unit}.isdisjoint(facts.settings.never_run):
            return Observation(common.NEVER_RUN)
        began = outputs.now()
        started = _systemctl(self.account, "restart", "--", self.unit)
        unit = self._state()
        while unit["SubState"] == "running" or unit["ActiveState"] == "deactivating":
            time.sleep(_PAUSE_SECONDS)
            unit = self._state()
        if unit["LoadState"] in ("masked", "not-found"):  # a fix has removed it by design
            return Observation()
        if services.was_skipped(unit):
            return Observation(services.SKIPPED)
        logged = services.journal_of(self.unit, is_of_user=bool(self.account))
        if started.status or unit["Result"] != "success":
            return Observation(Fault("fails", quote=common.telling(logged or started.stderr)))
        return Observation(
            errors=common.errors_in(logged),
            outputs=outputs.written_since(began),
            definition=JobDefinition.of(self._commands()),
        )

    def _commands(self) -> list[str]:
        shown = _show(self.account, units.START_PROPERTIES, [self.unit])
        return [line for unit in shown for line in units.start_commands(unit)]

    def _state(self) -> units.Properties:
        if not (shown := _show(self.account, services.PROPERTIES, [self.unit])):
            raise OSError(f"the systemd of {self.account} does not run")
        return shown[0]


def find(facts: HostFacts) -> Iterator[TimerJob]:
    """Yield a job for each timer or path unit that is active on the host, or would be after a boot.

    An account's own count if it lingers, since they then run without a login. A path unit whose
    service runs on the host wakes a daemon, and that is no job.
    """
    running = [name for name in facts.running if name.endswith(_TRIGGERS)]
    loaded = [f"*{suffix}" for suffix in _TRIGGERS]
    for account in ("", *map(os.path.basename, sorted(glob.glob(f"{_LINGERING}/*")))):
        names = loaded if account else [*loaded, *running]
        timers = {one["Id"]: one for one in _show(account, "Id,Unit,LoadState,WantedBy", names)}
        for name, timer in sorted(timers.items()):
            is_wanted = timer["WantedBy"] or name in running
            wakes_a_daemon = name.endswith(".path") and timer["Unit"] in facts.running
            is_job = not (wakes_a_daemon or name.startswith("systemd-"))
            if timer["LoadState"] == "loaded" and is_wanted and is_job:
                yield TimerJob(name, timer["Unit"], account)


def _show(account: str, properties: str, names: Sequence[str]) -> list[units.Properties]:
    shown = _systemctl(account, "show", "--all", "-p", properties, "--", *names)
    return units.parse_show(shown.stdout, properties)


def _systemctl(account: str, *words: str) -> commands.CommandOutput:
    """Ask the system's systemd, or an account's own."""
    argv = ["systemctl", *words]
    if account:
        own = 'XDG_RUNTIME_DIR=/run/user/$(id -u) exec systemctl --user "$@"'
        argv = ["runuser", "-u", account, "--", "sh", "-c", own, "sh", *words]
    return commands.run(argv, common.NO_LIMIT)
