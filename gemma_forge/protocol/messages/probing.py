"""Requests that the probes make: how the units and ports are now, and what would fail later."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Optional

from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.link import QUICK_SECONDS, SLOW_SECONDS, Request
from gemma_forge.protocol.screening import Verbatim


@dataclass(frozen=True)
class UnitStatus:
    """What the probes need to know of one systemd unit. The defaults describe an absent unit."""

    running: bool = False
    failed: bool = False  # systemd has given up on it
    starting: bool = False
    restarting: bool = False  # it has ended, and systemd is about to start it again
    wanted: bool = False  # the next boot would start it
    invocation: Verbatim = field(default="", compare=False)  # an id that changes at each start


@dataclass(frozen=True)
class ReadUnits(Request[Mapping[Verbatim, UnitStatus]]):
    """Return the state of each systemd unit, by its name."""

    answer_seconds = 3 * QUICK_SECONDS


@dataclass(frozen=True)
class PortStatus:
    """One TCP port on which a service listens."""

    port: int
    unit: Verbatim
    is_loopback: bool = False  # only this host can reach it
    is_full: bool = False  # the service does not accept its clients, and the kernel turns more away
    http_status: int | None = None  # None if it was not asked, or gave no answer in HTTP


@dataclass(frozen=True)
class AskPorts(Request[tuple[PortStatus, ...]]):
    """List the lasting TCP ports of the host's services. No port but a web server's is opened."""

    # The ports that are to get an HTTP request. None finds them out, by trying each web server's.
    web_ports: Sequence[int] | None = None


@dataclass(frozen=True)
class FutureFaults:
    """What would go wrong at the next restart, boot or login."""

    faults: Mapping[Verbatim, Sequence[Fault]] = field(default_factory=dict)  # by live probe
    # By service: a digest of how it starts.
    starts: Mapping[Verbatim, Verbatim] = field(default_factory=dict)
    proved: Sequence[Verbatim] = ()  # services that a fix has started in that way

    @property
    def all_faults(self) -> list[Fault]:
        return [fault for faults in self.faults.values() for fault in faults]


@dataclass(frozen=True)
class PredictFaults(Request[FutureFaults]):
    """Predict what would fail at the next restart, boot or login."""

    answer_seconds = SLOW_SECONDS

    app_units: Sequence[str] = ()
    open_ports: Sequence[str] | None = None  # from the site file, if it lists them


@dataclass(frozen=True)
class LoadConfiguration(Request[None]):
    """Reload the services that the probes go through, if they read one of these files."""

    answer_seconds = SLOW_SECONDS
    changes_host = True

    paths: Sequence[str]


@dataclass(frozen=True)
class RestartUnit(Request[bool]):
    """Restart a unit as a boot would start it. The reply is False if no boot would start it."""

    answer_seconds = SLOW_SECONDS
    changes_host = True

    unit: str


@dataclass(frozen=True)
class ReadPasswordAge(Request[Optional[int]]):
    """Return the age in days of the automation account's password, if it has one."""
