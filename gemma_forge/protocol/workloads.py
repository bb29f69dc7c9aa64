"""A workload: something that the host does, and that a fix must not break."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.places import Place


class WorkloadKind(str, enum.Enum):
    """The kinds of workload, in the order in which a twin exercises them.

    Jobs come before the requests and checks, which may read what they write. The record and the
    JSON of a run hold these values.
    """

    PORT = "port"
    SHELL = "shell"
    LOGIN = "login"
    TRANSFER = "transfer"
    SERVICE = "service"
    JOB = "job"
    REQUEST = "request"
    CHECK = "check"

    @property
    def is_used_by_clients(self) -> bool:
        """Tell whether others ask the host for this. If it is uncovered, the app may be too."""
        return self in (WorkloadKind.PORT, WorkloadKind.REQUEST)


@dataclass(frozen=True)
class Origin:
    """What on the host defines a workload. Only one field is set."""

    job: Place | None = None  # a cron job
    unit: str = ""
    port: int = 0  # whichever unit listens there


@dataclass(frozen=True)
class Workload:
    """One workload, and how it went on the twin. The record stores it."""

    number: int  # by which the twin's keeper knows it; what it runs never leaves the host
    name: str
    kind: WorkloadKind
    fault: Fault | None = None  # its description completes a sentence that begins with the name
    origin: Origin | None = None  # only of one that a fix has broken

    def __str__(self) -> str:
        return f"{self.name} {self.fault}" if self.fault else self.name

    @property
    def summary(self) -> str:
        """Return its sentence without what the fault quotes, so that it is safe for any log."""
        return f"{self.name} {self.fault.summary}" if self.fault else self.name
