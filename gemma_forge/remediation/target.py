"""A run's ways to its host, and how what they find goes into the record."""

from collections.abc import Collection
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.history import events
from gemma_forge.history.store import Record
from gemma_forge.history.words import Phase
from gemma_forge.scap.results import Result, Results
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.health import Health
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober


@dataclass(frozen=True)
class Target:
    host: Host
    scanner: Scanner
    prober: Prober


async def full_scan(scanner: Scanner, record: Record) -> None:
    record.note("Scanning the whole profile.")
    with record.timed(Phase.FULL_SCANS):
        results, arf = await scanner.scan_as_evidence()
    record_scan(results, arf, record, record.run.selected)


def record_scan(
    results: Results, arf: bytes | None, record: Record, selected: Collection[str]
) -> None:
    if arf:
        record.keep_arf(arf)
    failing = [rule_id for rule_id, result in results.items() if result is Result.FAIL]
    said = f"{text.count(len(failing), 'finding')} on the host"
    if not (record.run.is_undo or record.run.options.scope.is_whole_profile):
        said += f", {sum(rule_id in selected for rule_id in failing)} in this run's selection"
    record.add(events.Scanned(text=said, results=results, arf=bool(arf)))


async def record_probes(health: Health, prober: Prober, record: Record) -> None:
    """With every unit that is down, since the probes forgive what no change of ours has done."""
    down = await prober.units_down()
    said = f"{health}, and these units are down: {text.some(down, 8)}" if down else str(health)
    record.add(events.Probed(text=said, probes=health.probes, units_down=down))
