"""What the probes found."""

from dataclasses import dataclass

UNITS = "units"  # the probe of all systemd units


@dataclass(frozen=True)
class Probe:
    name: str
    fault: str | None = None


@dataclass(frozen=True)
class Health:
    probes: tuple[Probe, ...]

    @property
    def failed(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.fault]

    @property
    def harm(self) -> str | None:
        return str(self) if self.failed else None

    def __str__(self) -> str:
        faults = "; ".join(f"{probe.name} failed ({probe.fault})" for probe in self.failed)
        return faults or f"all {len(self.probes)} probes passed"
