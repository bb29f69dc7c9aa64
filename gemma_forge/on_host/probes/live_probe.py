"""What a live probe is. To add one, subclass `LiveProbe` in a new module of this package.

Nothing else needs to change: `registry` finds the class, and its result appears under its name in
the record, the briefings and the reports, for a run and for the Ansible role.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gemma_forge.on_host.probes.services import Service
from gemma_forge.protocol.faults import Fault


@dataclass(frozen=True)
class ProbeContext:
    """What every live probe is told. It reads all else itself, through `on_host/system`."""

    account: str  # the account with which gemma-forge logs in
    services: Sequence[Service] = ()  # those that run, and the app's
    open_ports: Sequence[str] | None = None  # from the site file, if it lists them


class LiveProbe(abc.ABC):
    """Finds one kind of fault by reading the host, before and after each change.

    Only a fault that is new after a change counts against that change. The helper makes one
    instance for its whole life, without arguments, so a probe may keep a cache.
    """

    name: ClassVar[str]  # as people read it: "<name> failed (<faults>)"
    position: ClassVar[int] = 100  # results are listed by position, and then by name
    is_slow: ClassVar[bool] = False  # if so, it runs in a thread of its own, beside the others

    @abc.abstractmethod
    def faults(self, context: ProbeContext) -> Iterable[Fault]:
        """Return what is wrong now. This must change nothing on the host."""
