"""All kinds of workload. A new kind joins the union and the list of modules here."""

from __future__ import annotations

from typing import Union

from gemma_forge.on_host.twin.workloads import (
    checks,
    cron_jobs,
    grants,
    logins,
    ports,
    services,
    shells,
    timers,
    web,
)
from gemma_forge.on_host.twin.workloads.common import HostFacts
from gemma_forge.protocol.workloads import WorkloadKind

AnyWorkload = Union[
    ports.Port,
    shells.LoginShell,
    logins.Login,
    logins.Transfer,
    services.Service,
    grants.Grant,
    cron_jobs.CronRun,
    timers.TimerJob,
    web.WebRequest,
    checks.Check,
]


def find_all(facts: HostFacts) -> tuple[AnyWorkload, ...]:
    """Find the twin's workloads, in the order in which they are exercised."""
    found: list[AnyWorkload] = [
        *ports.find(facts),
        *shells.find(facts),
        *logins.find(facts),
        *services.find(facts),
        *grants.find(facts),
        *cron_jobs.find(facts),
        *timers.find(facts),
        *web.find(facts),
        *checks.find(facts),
    ]
    return tuple(sorted(found, key=lambda workload: list(WorkloadKind).index(workload.kind)))
