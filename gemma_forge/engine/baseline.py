"""A baseline is what the probes found before a change. Only faults beyond it count as harm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from gemma_forge.protocol.faults import Fault, FaultKind
from gemma_forge.protocol.health import NEXT_RESTART
from gemma_forge.protocol.messages.probing import FutureFaults, PortStatus, UnitStatus


@dataclass(frozen=True)
class ProbeBaseline:
    """The host's units, its ports and its predicted faults at one moment."""

    units: Mapping[str, UnitStatus] = field(default_factory=dict)
    future: FutureFaults = field(default_factory=FutureFaults)
    ports: Sequence[PortStatus] = ()  # those that are guarded

    @property
    def web_ports(self) -> tuple[int, ...]:
        """The ports that have answered an HTTP request."""
        return tuple(sorted({one.port for one in self.ports if one.http_status}))

    def new_port_faults(self, now: Sequence[PortStatus]) -> list[Fault]:
        """Return a fault for each port that is worse off than in the baseline."""
        faults = (
            Fault(f"port {was.port}/tcp {trouble}", unit=was.unit)
            for was in self.ports
            if (trouble := _port_trouble(was, now))
        )
        return list(dict.fromkeys(faults))

    def new_unit_faults(self, now: Mapping[str, UnitStatus]) -> list[Fault]:
        """Return a fault for each unit that is worse off than in the baseline."""
        return [
            Fault(kind=kind, unit=name)
            for name in sorted(now)
            if (kind := _worsening(self.units.get(name, UnitStatus()), now[name]))
        ]

    def new_future_faults(self, now: FutureFaults) -> dict[str, list[Fault]]:
        """Return, for each live probe, the predicted faults that the baseline does not have.

        A service that would start in another way than before is a fault of the next restart,
        unless a fix has restarted it in that way.
        """
        known = set(self.future.all_faults)
        new = {
            name: [fault for fault in faults if fault not in known]
            for name, faults in now.faults.items()
        }
        for unit, digest in now.starts.items():
            if self.future.starts.get(unit, digest) != digest and unit not in now.proved:
                new.setdefault(NEXT_RESTART, []).append(Fault(kind=FaultKind.NEW_START, unit=unit))
        return new


@dataclass(frozen=True)
class ProbeBaselines:
    """All that a prober remembers. The codec can carry it to a prober in another process."""

    latest: ProbeBaseline = field(default_factory=ProbeBaseline)  # from just before the open change
    first: ProbeBaseline | None = None  # None until a baseline has been taken

    @property
    def start(self) -> ProbeBaseline:
        """The baseline from the start of the run."""
        return self.first or self.latest


def _worsening(was: UnitStatus, now: UnitStatus) -> FaultKind | None:
    """Tell in what way a unit has become worse, if it has."""
    if now.failed and not was.failed:
        return FaultKind.UNIT_FAILED
    # A fix that means to be rid of a service both stops and disables it, and that is no fault.
    if was.running and now.wanted and not now.running:
        return FaultKind.UNIT_STOPPED
    if now.restarting and not was.starting:
        return FaultKind.UNIT_RESTARTING
    if was.wanted and now.running and not now.wanted:
        return FaultKind.UNIT_DISABLED
    return None


def _port_trouble(was: PortStatus, ports: Sequence[PortStatus]) -> str | None:
    """Tell in what way a port has become worse, if it has. To listen more widely is no fault."""
    same = [one for one in ports if one.port == was.port]
    if not same:
        return "is closed"
    now = next((one for one in same if one.is_loopback == was.is_loopback), same[0])
    if now.is_loopback and not was.is_loopback:
        return "is closed to other hosts"
    if now.is_full and not was.is_full:
        return "accepts no more clients"
    if was.http_status and _badness(now.http_status) > _badness(was.http_status):
        answer = f"answers HTTP {now.http_status}" if now.http_status else "gives no answer"
        return f"{answer}, where it answered HTTP {was.http_status}"
    return None


def _badness(http_status: int | None) -> int:
    """Rank an answer: it works, it refuses this request, or the server is in trouble."""
    if http_status is None or http_status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return 2
    is_refusal = http_status >= HTTPStatus.BAD_REQUEST
    return 1 if is_refusal and http_status != HTTPStatus.TOO_MANY_REQUESTS else 0
