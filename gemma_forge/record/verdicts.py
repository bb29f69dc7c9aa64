"""What scans and commands say of each requirement, before any person's review."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemma_forge.record.enums import Standard
from gemma_forge.site.answers import Status


@dataclass(frozen=True)
class Verdict:
    """One requirement, as the host has shown it."""

    severity: str
    status: Status
    title: str = ""
    takes_answer: bool = False  # no scan or command has the last word on it
    evidence: str = ""  # a digest of what its command has printed, if it has one

    @property
    def is_settled(self) -> bool:
        """Tell whether it is met, so that only a person's Open could change its status."""
        return self.status in (Status.NOT_A_FINDING, Status.NOT_APPLICABLE) and not self.evidence


@dataclass(frozen=True)
class Verdicts:
    """All requirements of a host, in a form that is small enough to store with each run."""

    standard: Standard
    unsettled: Mapping[str, Verdict]  # by STIG ID, or by the number of a CIS recommendation
    settled: Mapping[str, Sequence[str]]  # by severity

    @classmethod
    def of(cls, standard: Standard, by_id: Mapping[str, Verdict]) -> "Verdicts":
        settled: dict[str, list[str]] = {}
        for name, verdict in by_id.items():
            if verdict.is_settled:
                settled.setdefault(verdict.severity, []).append(name)
        return cls(standard, {n: one for n, one in by_id.items() if not one.is_settled}, settled)

    def __contains__(self, name: object) -> bool:
        return name in self.unsettled or any(name in names for names in self.settled.values())

    def find(self, name: str) -> Verdict | None:
        """Return a requirement's verdict. All settled ones read as Not a Finding."""
        own = (severity for severity, names in self.settled.items() if name in names)
        if name not in self.unsettled and (severity := next(own, None)) is not None:
            return Verdict(severity, Status.NOT_A_FINDING)
        return self.unsettled.get(name)
