"""Requests about the twin: a throw-away copy of the host, booted in isolation on the host itself.

A *state* is a number for the twin's files at one moment. `HOST_STATE` is the host's own files.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Optional

from gemma_forge.protocol.link import QUICK_SECONDS, SLOW_SECONDS, Request
from gemma_forge.protocol.screening import Verbatim
from gemma_forge.protocol.workloads import Workload

HOST_STATE = 0
# The source of the twin's mounts. The content's checks search only those whose source is in /dev.
DISK_DEVICE = "/dev/twin"
JOB_SECONDS = 30.0
_LONGEST_EXERCISE = 6 * 3600  # each workload has a time limit of its own


@dataclass(frozen=True)
class TwinSettings:
    """What the site has said about its workloads."""

    checks: Mapping[str, str] = field(default_factory=dict, repr=False)  # bash scripts, by name
    health_url: str = field(default="", repr=False)
    never_run: Sequence[str] = ()  # paths of cron files or scripts, and names of units
    open_ports: Sequence[str] | None = None  # those that others must reach; None for all
    job_seconds: float = JOB_SECONDS


@dataclass(frozen=True)
class NoTwin:
    """Why no twin can be made or booted."""

    cause: str
    cure: str
    log: str = ""  # the end of the twin's console


@dataclass(frozen=True)
class StartTwin(Request[Optional[NoTwin]]):
    """Get ready to boot twins. It needs the claim on the host, and ends with that claim's lease."""

    answer_seconds = SLOW_SECONDS

    settings: TwinSettings


@dataclass(frozen=True)
class StopTwin(Request[None]):
    """End the twin, and forget all its states. It does nothing if there is no twin."""


@dataclass(frozen=True)
class BootTwin(Request[Optional[NoTwin]]):
    """Throw the running twin away, and boot one from a saved state."""

    answer_seconds = SLOW_SECONDS

    state: int = HOST_STATE


@dataclass(frozen=True)
class SaveTwin(Request[int]):
    """Save the files of the running twin as a new state. The twin goes on."""

    answer_seconds = SLOW_SECONDS


@dataclass(frozen=True)
class ForgetTwinState(Request[None]):
    """Free the memory of a saved state. Neither the running twin nor a state may build on it."""

    state: int


@dataclass(frozen=True)
class FindWorkloads(Request[tuple[Workload, ...]]):
    """Find the workloads of the booted twin, and exercise them all.

    What each does now is its baseline. One that has a fault is uncovered, and is not run again.
    """

    answer_seconds = _LONGEST_EXERCISE


@dataclass(frozen=True)
class ExerciseWorkloads(Request[tuple[Workload, ...]]):
    """Exercise these workloads, and return those that do worse than in their baseline.

    Jobs change the twin. So boot it anew before it is saved or exercised again.
    """

    answer_seconds = _LONGEST_EXERCISE

    numbers: Sequence[int]


@dataclass(frozen=True)
class LookForOutage(Request[tuple[Workload, ...]]):
    """Ask the twin's ports and web servers, and return those that no longer answer.

    This is quick and changes nothing, so it can follow every fix.
    """

    answer_seconds = SLOW_SECONDS

    numbers: Sequence[int]  # of these workloads, only the quick ones are asked
    when_idle: bool = False  # first wait for a service that has just started to finish its work


@dataclass(frozen=True)
class AskTwin(Request[Verbatim]):
    """Pass a request on to the helper inside the twin, and return its reply as JSON.

    Only `engine.rehearsal.twin.TwinLink` sends this. It decodes and redacts the reply.
    """

    name: str  # of the request's class
    fields: str = field(repr=False)  # the request as JSON
    seconds: float = QUICK_SECONDS

    def time_limit(self) -> float:
        return self.seconds + QUICK_SECONDS
