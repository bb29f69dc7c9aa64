"""What the record knows of the host's health, and nothing more hopeful than that."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from gemma_forge.record.events import Kind
from gemma_forge.record.reading import RUNNING, StoredEvent, StoredRun
from gemma_forge.remediation.change import Change, State
from gemma_forge.target.probes import Health, Probe

_WARNING = "Warning: "


class Level(StrEnum):
    GOOD = "good"
    UNKNOWN = "unknown"
    BAD = "bad"


@dataclass(frozen=True)
class Condition:
    level: Level
    headline: str
    detail: str
    probes: Sequence[Probe] = ()


def of_host(run: StoredRun, events: Sequence[StoredEvent], changes: Sequence[Change]) -> Condition:
    health, when = _last_probes(events, changes)
    probes, last = health.probes if health else (), changes[-1] if changes else None
    error = run.summary.get("error")
    if (last and last.state is State.UNRESTORED) or (health and health.failed):
        return Condition(Level.BAD, "The host needs a person", error or str(health), probes)
    if last and last.state is State.OPEN:
        detail = "The run is going on."
        if run.status != RUNNING:
            detail = "The host restores it unasked. `gemma-forge remediate --resume` checks that."
        return Condition(Level.UNKNOWN, f"Change {last.number} has no verdict", error or detail)
    if error or not health:
        return Condition(Level.UNKNOWN, "Health is not known", error or "No probe has run.")
    if run.summary:
        return Condition(
            Level.GOOD, "The host is healthy", f"Every probe passed at {when}.", probes
        )
    detail = f"Every probe passed at {when}. The run has not ended."
    return Condition(Level.UNKNOWN, "Healthy when last probed", detail, probes)


def warnings(events: Sequence[StoredEvent]) -> list[str]:
    said = (event.text for event in events if event.text.startswith(_WARNING))
    return list(dict.fromkeys(words.removeprefix(_WARNING) for words in said))


def _last_probes(
    events: Sequence[StoredEvent], changes: Sequence[Change]
) -> tuple[Health | None, str]:
    after = {c.number: c.health if c.state is State.KEPT else c.health_after for c in changes}
    for event in reversed(events):
        health = None
        if event.kind is Kind.HEALTH:
            health = Health(tuple(Probe(**probe) for probe in event.data["probes"]))
        elif event.kind in (Kind.KEEP, Kind.REVERT):
            health = after.get(event.data.get("change", 0))
        if health:
            return health, f"{event.time:%H:%M} UTC"
    return None, ""
