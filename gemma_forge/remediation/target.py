"""A run's ways to its host, and how what they find goes into the record."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from gemma_forge import text
from gemma_forge.history import enforcement, events
from gemma_forge.history.store import Record
from gemma_forge.history.words import Phase
from gemma_forge.scap.results import Result, Results
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.health import Health
from gemma_forge.target.helper.demand import Demand
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober


@dataclass(frozen=True)
class Target:
    host: Host
    scanner: Scanner
    prober: Prober


async def full_scan(host: Host, scanner: Scanner, record: Record) -> None:
    record.note("Scanning the whole profile.")
    with record.timed(Phase.FULL_SCANS):
        results, arf = await scanner.scan_as_evidence()
    demands = {rule.id: rule.facts.demand for rule in record.state.rules.values()}
    scanned = await with_enforcement(host, results, demands, record)
    record_scan(scanned, arf, record, record.run.selected)


async def with_enforcement(
    host: Host, results: Results, demands: Mapping[str, Demand], record: Record
) -> events.Scanned:
    with record.timed(Phase.FULL_SCANS):
        read = await host.enforcement(demands, record.state.unloaded())
    read |= enforcement.by_site(demands, {r.id: r.kept_script for r in record.state.rules.values()})
    return events.Scanned(results=results, enforcement=enforcement.of_passing(results, read))


def record_scan(
    scan: events.Scanned, arf: bytes | None, record: Record, selected: Collection[str]
) -> None:
    if arf:
        record.keep_arf(arf)
    results = enforcement.overlaid(scan.results, scan.enforcement)
    failing = [rule_id for rule_id, result in results.items() if result is Result.FAIL]
    said = f"{text.count(len(failing), 'finding')} on the host"
    if lacking := sum(scan.results[rule_id] is Result.PASS for rule_id in failing):
        said += f" ({lacking} that the scanner passes, but not in force)"
    if not (record.run.is_undo or record.run.options.scope.is_whole_profile):
        said += f", {sum(rule_id in selected for rule_id in failing)} in this run's selection"
    record.add(replace(scan, text=said, arf=bool(arf)))


async def record_probes(health: Health, prober: Prober, record: Record) -> None:
    """With every unit that is down, since the probes forgive what no change of ours has done."""
    down = await prober.units_down()
    said = f"{health}, and these units are down: {text.some(down, 8)}" if down else str(health)
    record.add(events.Probed(text=said, probes=health.probes, units_down=down))
