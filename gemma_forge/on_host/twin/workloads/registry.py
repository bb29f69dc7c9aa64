"""All kinds of workload. A new kind joins the union and the list of finders here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Union

from gemma_forge.on_host.twin.workloads import (
    checks,
    cron_jobs,
    grants,
    logins,
    ports,
    ruled_out,
    services,
    shells,
    sockets,
    timers,
    web,
)
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.workloads import Origin, WorkloadKind


@dataclass(frozen=True)
class Unlisted:
    """Stands for the workloads that could not be listed, so that they count as uncovered."""

    name: str
    kind: WorkloadKind
    error: str

    def attempt(self, _: HostFacts) -> Observation:
        return Observation(Fault("cannot all be listed", quote=self.error))


AnyWorkload = Union[
    ports.Port,
    shells.LoginShell,
    logins.Login,
    logins.Transfer,
    services.Service,
    sockets.SocketService,
    grants.Grant,
    cron_jobs.CronRun,
    cron_jobs.BootJob,
    timers.TimerJob,
    ruled_out.RuledOut,
    web.WebRequest,
    checks.Check,
    Unlisted,
]

_FINDERS: list[tuple[str, WorkloadKind, Callable[[HostFacts], Iterable[AnyWorkload]]]] = [
    ("the ports", WorkloadKind.PORT, ports.find),
    ("the login shells", WorkloadKind.SHELL, shells.find),
    ("the SSH logins", WorkloadKind.LOGIN, logins.find),
    ("the services", WorkloadKind.SERVICE, services.find),
    ("the socket units", WorkloadKind.SERVICE, sockets.find),
    ("the services' files", WorkloadKind.SERVICE, grants.find),
    ("the cron jobs", WorkloadKind.JOB, cron_jobs.find),
    ("the timers", WorkloadKind.JOB, timers.find),
    ("the entries of `never_run`", WorkloadKind.JOB, ruled_out.find),
    ("the web requests", WorkloadKind.REQUEST, web.find),
    ("the checks", WorkloadKind.CHECK, checks.find),
]


def origin_of(workload: AnyWorkload) -> Origin | None:
    """Say what defines a workload, if that is a cron job, a system unit or a web server."""
    if isinstance(workload, (cron_jobs.CronRun, cron_jobs.BootJob)):
        return Origin(job=Place(workload.job.path, workload.job.line))
    if isinstance(workload, timers.TimerJob):
        return None if workload.account else Origin(unit=workload.unit)
    if isinstance(workload, (services.Service, grants.Grant)):
        return Origin(unit=workload.unit)
    return Origin(port=workload.port) if isinstance(workload, web.WebRequest) else None


def find_all(facts: HostFacts) -> tuple[AnyWorkload, ...]:
    """Find the twin's workloads, in the order in which they are exercised."""
    found: list[AnyWorkload] = []
    for name, kind, find in _FINDERS:
        try:
            found.extend(find(facts))
        except (OSError, ValueError, LookupError) as error:
            found.append(Unlisted(name, kind, str(error)))
    return tuple(sorted(found, key=lambda workload: list(WorkloadKind).index(workload.kind)))
