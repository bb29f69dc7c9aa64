"""What the keeper and the resident share: some paths in the twin, and the keeper's requests.

These requests never leave the host, so they are not in `protocol`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.on_host.twin.workloads import registry
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.on_host.twin.workloads.ports import Port
from gemma_forge.protocol.link import SLOW_SECONDS, Request

RESIDENT_UNIT = "gemma-forge-resident.service"
SHARED = "/run/gemma-forge"  # a read-only folder of the keeper's
PROGRAM = f"{SHARED}/helper.pyz"
DOOR = f"{SHARED}/door"  # the socket on which the keeper listens

BOOT_SECONDS = 900


@dataclass(frozen=True)
class Booted:
    """How a boot has ended."""

    is_in_emergency: bool
    stuck_units: tuple[str, ...]  # they waited for something that a twin lacks, and were stopped
    port_seconds: float  # how long after the boot the last of the ports began to listen


@dataclass(frozen=True)
class FinishBoot(Request[Booted]):
    """Wait for the boot, start what the host runs beyond it, and wait for the ports."""

    answer_seconds = BOOT_SECONDS

    facts: HostFacts
    ports: Sequence[Port]
    port_seconds: float  # how long to wait for them in a twin that is idle


@dataclass(frozen=True)
class WaitUntilIdle(Request[None]):
    """Wait a short while for the twin's processes to finish what they are doing."""


@dataclass(frozen=True)
class ListWorkloads(Request[tuple[registry.AnyWorkload, ...]]):
    """Find the workloads, in the order in which to exercise them."""

    answer_seconds = SLOW_SECONDS

    facts: HostFacts


@dataclass(frozen=True)
class Attempt(Request[Observation]):
    """Exercise one workload. If it takes longer than `seconds`, the keeper ends the twin."""

    workload: registry.AnyWorkload
    facts: HostFacts
    seconds: float

    def time_limit(self) -> float:
        return self.seconds
