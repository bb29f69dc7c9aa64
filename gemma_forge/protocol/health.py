"""The results of the probes, which tell whether the host still does its job."""

from __future__ import annotations

from dataclasses import dataclass

from gemma_forge.protocol.faults import Fault, FaultKind

UNITS = "units"  # the name of the probe that watches all systemd units
PORTS = "ports"  # the name of the probe that watches the services' TCP ports
NEXT_RESTART = "next restart"  # the name of the probe that predicts if services would start again


@dataclass(frozen=True)
class Probe:
    """The result of one probe. The record stores it, so a new field needs a default."""

    name: str
    fault: str | None = None  # for people and models, shortened; None if the probe passed
    causes: tuple[Fault, ...] = ()  # for code: all its faults whose kind is not OTHER


@dataclass(frozen=True)
class Health:
    """The results of the probes that ran together."""

    probes: tuple[Probe, ...]

    @property
    def failed(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.fault]

    @property
    def harm(self) -> str | None:
        """Describe the probes that failed, or return None if all passed."""
        return str(self) if self.failed else None

    def has(self, kind: FaultKind) -> bool:
        """Tell whether any probe found a fault of this kind."""
        return any(cause.kind is kind for probe in self.probes for cause in probe.causes)

    def units_with(self, kind: FaultKind) -> list[str]:
        """List the units in which a probe found a fault of this kind."""
        causes = (cause for probe in self.probes for cause in probe.causes)
        return [cause.unit for cause in causes if cause.kind is kind]

    def __str__(self) -> str:
        faults = "; ".join(f"{probe.name} failed ({probe.fault})" for probe in self.failed)
        return faults or f"all {len(self.probes)} probes passed"
