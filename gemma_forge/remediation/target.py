"""The host, the scanner and the prober of a run, and the recording of what they find."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.engine import counting
from gemma_forge.engine.prober import Prober
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.results import Results
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.enums import Activity
from gemma_forge.record.store import Record
from gemma_forge.remediation import scan_record
from gemma_forge.remote.host import Host
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.scanning.scanner import EvidenceScanner, Scanner


@dataclass(frozen=True)
class Target:
    """The three ways in which a run reaches its host."""

    host: Host
    scanner: Scanner
    prober: Prober


async def full_scan(host: Host, scanner: EvidenceScanner, record: Record) -> None:
    """Scan the whole profile as evidence, and put the results into the record."""
    record.note("Scanning the whole profile.", begins=Activity.FULL_SCANS)
    with record.timed(Activity.FULL_SCANS):
        scan = await scanner.scan_as_evidence()
    facts = {rule.id: rule.facts for rule in record.state.rules.values()}
    with_exceptions = [rule.id for rule in record.state.rules.values() if rule.exceptions]
    seen = await scan_record.observe(host, scanner, facts, with_exceptions, record)
    scan_record.add(scan, seen, facts, record, record.run.selected)


async def counted_results(target: Target, rules: Sequence[Rule]) -> Results:
    """Scan these rules, and record nothing. One whose setting is not in force fails."""
    scanned = await target.scanner.scan(rules)
    read = await target.host.enforcement({rule.id: rule.spec for rule in rules}, ())
    return counting.overlaid(scanned, counting.of_passing(scanned, read))


async def record_probes(health: Health, prober: Prober, record: Record) -> None:
    """Record the probes' results, and every unit that is down.

    The units are listed because the probes pass over a failure that no change has caused.
    """
    down = await prober.units_down()
    said = f"{health}, and these units are down: {some(down, 8)}" if down else str(health)
    record.add(events.Probed(text=said, probes=health.probes, units_down=down))
