"""Timers: the service that each active timer would start must run to a good end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, units
from gemma_forge.on_host.twin.workloads import common, outputs, services
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class TimerJob:
    timer: str
    unit: str

    kind = WorkloadKind.JOB

    @property
    def name(self) -> str:
        return f"{self.unit} (started by {self.timer})"

    def attempt(self, facts: HostFacts) -> Observation:
        if not {self.timer, self.unit}.isdisjoint(facts.settings.never_run):
            return Observation(common.NEVER_RUN)
        began = outputs.now()
        started = commands.run(["systemctl", "restart", "--", self.unit], common.NO_LIMIT)
        [unit] = units.show(services.PROPERTIES, [self.unit])
        while unit["SubState"] == "running" or unit["ActiveState"] == "deactivating":
            time.sleep(_PAUSE_SECONDS)
            [unit] = units.show(services.PROPERTIES, [self.unit])
        if unit["LoadState"] in ("masked", "not-found"):  # a fix has removed it by design
            return Observation()
        if services.was_skipped(unit):
            return Observation(services.SKIPPED)
        logged = services.journal_of(self.unit)
        if started.status or unit["Result"] != "success":
            return Observation(Fault("fails", quote=common.telling(logged)))
        return Observation(errors=common.errors_in(logged), outputs=outputs.written_since(began))


def find(facts: HostFacts) -> Iterator[TimerJob]:
    """Yield a job for each timer that is active on the host, or that its next boot would start."""
    loaded = [timer["Id"] for timer in units.show("Id", ["*.timer"])]
    names = sorted({*loaded, *(name for name in facts.running if name.endswith(".timer"))})
    for timer in units.show("Id,Unit,LoadState,WantedBy", names):
        is_wanted = timer["WantedBy"] or timer["Id"] in facts.running
        if timer["LoadState"] == "loaded" and is_wanted and not timer["Id"].startswith("systemd-"):
            yield TimerJob(timer["Id"], timer["Unit"])
