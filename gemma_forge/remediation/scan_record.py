"""Put a scan of the whole profile into the record, with all that the host shows beside it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from gemma_forge import text
from gemma_forge.engine import counting
from gemma_forge.protocol.messages.inspection import Enforcement, ReadRuleLines, RuleLines
from gemma_forge.protocol.messages.offenders import Item, Offenders, ReadInventory
from gemma_forge.protocol.messages.session import RunCommands
from gemma_forge.protocol.messages.undo import ListKept
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.wording import some
from gemma_forge.record import drift, events, legacy
from gemma_forge.record.enums import Activity
from gemma_forge.record.events import RuleFacts
from gemma_forge.record.store import Record
from gemma_forge.remote.host import Host
from gemma_forge.remote.twins import TwinHost
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from gemma_forge.scap.scanning.scanner import EvidenceScanner
from gemma_forge.scap.scanning.scans import FullScan
from gemma_forge.site import manual_steps

_COMMAND_SECONDS = 20  # for a command that gathers evidence for a reviewer
_TIMED_OUT = 124


@dataclass(frozen=True)
class Seen:
    """What the host shows beside the scanner's results."""

    enforcement: Mapping[str, Enforcement]
    files: Mapping[str, RuleLines]
    reviews: Mapping[str, str]  # by STIG ID, the command for its review, with its output
    offenders: Offenders  # of the rules that have exceptions
    inventory: Sequence[Item] | None  # None on a twin, and in a scan that an older role has fetched
    time: datetime | None = None  # when it was seen, for an imported scan


async def observe(
    host: Host,
    scanner: EvidenceScanner,
    facts: Mapping[str, RuleFacts],
    with_exceptions: Collection[str],
    record: Record,
) -> Seen:
    """Ask the host for all that goes with a scan.

    A twin's disks are not walked for the inventory, since drift does not matter there.
    """
    is_twin = isinstance(host, TwinHost)
    specs = {rule_id: known.demand for rule_id, known in facts.items()}
    with record.timed(Activity.FULL_SCANS):
        # Fixes that the Ansible role applied are not in the record, so the host is asked too.
        fixes = (fix for kept in await host.ask(ListKept()) for fix in kept.label.fixes)
        unloaded = {*record.state.unloaded(), *(one for fix in fixes for one in fix.unloaded)}
        read = await host.enforcement(specs, sorted(unloaded))
        return Seen(
            read,
            await host.ask(ReadRuleLines(drift.watched(facts.values()))),
            await review_evidence(host),
            await scanner.offenders(with_exceptions),
            None if is_twin else await host.ask(ReadInventory()),
        )


async def review_evidence(host: Host) -> dict[str, str]:
    """Run the commands for the requirements that no rule checks. Return each with its output."""
    commands = {i: one.command for i, one in manual_steps.reviews().items() if one.command}
    argvs = [["bash", "-c", command] for command in commands.values()]
    printed = await host.ask(RunCommands(argvs, _COMMAND_SECONDS))
    return {
        stig_id: manual_steps.as_evidence(command, done.output)
        for (stig_id, command), done in zip(commands.items(), printed, strict=True)
        if done.status != _TIMED_OUT
    }


def add(
    scan: FullScan,
    seen: Seen,
    facts: Mapping[str, RuleFacts],
    record: Record,
    selected: Collection[str] | None,
) -> None:
    """Record the scan. Of the files' lines, only those that have changed are stored.

    `selected` are the rules that the run works on, if they are known yet.
    """
    state, inspection = record.state, scan.inspection
    specs = {rule_id: known.demand for rule_id, known in facts.items()}
    scripts = {rule.id: rule.kept_script for rule in state.rules.values()}
    read = {**seen.enforcement, **counting.by_site(specs, scripts)}
    results, whole = dict(scan.results), None
    if inspection:
        counted = counting.overlaid(results, counting.of_passing(results, read))
        requirements = {rule_id: known.stig_ids for rule_id, known in facts.items()}
        followed = {rule.id for rule in state.rules.values() if rule.has_failed}
        results |= counting.disagreements(inspection.results, counted, requirements, followed)
        whole = events.BenchmarkScan(inspection.results, inspection.name, inspection.skips_platform)
        if inspection.arf:
            record.keep_arf(inspection.arf, of_benchmark=True)
    if scan.arf:
        record.keep_arf(scan.arf)
    read, known_files = counting.of_passing(results, read), state.files or {}
    files = legacy.screened_files(seen.files, facts.values()) if seen.time else seen.files
    moved = (p for p in {*known_files, *files} if known_files.get(p) != files.get(p))
    scope = record.run.options.scope
    is_narrow = record.run.options.mode.remediates and not scope.is_whole_profile
    said, made = _in_words(results, read, selected if is_narrow else None), seen.time
    if scan.assumed and state.last_scan:
        made = state.last_scan.time
        said += f" ({text.count(len(scan.assumed), 'result')} from {made:%Y-%m-%d %H:%M} UTC)"
    scanned = events.Scanned(
        text=said,
        results=results,
        arf=bool(scan.arf),
        enforcement=read,
        benchmark=whole,
        files={path: files.get(path) for path in sorted(moved)},
        made=made,
        assumed=tuple(scan.assumed),
        error_causes=scan.error_causes,
        offenders=seen.offenders,
    )
    if seen.inventory is not None:
        add_inventory(seen.inventory, record)
    record.add(scanned)
    if seen.reviews != state.review_evidence:
        record.add(events.EvidenceCollected(by_stig_id=seen.reviews))


def add_inventory(now: Sequence[Item], record: Record) -> None:
    """Record how the inventory differs from the last one, if it does."""
    before = record.state.inventory
    had, has = set(before or ()), set(now)
    if before is None or had != has:
        new, gone = [one for one in now if one not in had], sorted(had - has, key=str)
        record.add(events.InventoryRead(new=new, gone=gone))


def warn_of_additions(record: Record) -> None:
    if added := list(map(str, record.state.additions)):
        record.warn(f"new on the host, and neither gone nor accepted: {some(added, 10)}.")


def _in_words(
    results: Results, read: Mapping[str, Enforcement], selected: Collection[str] | None
) -> str:
    """Count the findings in a sentence."""
    failing = [r for r, one in counting.overlaid(results, read).items() if one is Result.FAIL]
    said = f"{text.count(len(failing), 'finding')} on the host"
    if lacking := sum(results[rule_id] is Result.PASS for rule_id in failing):
        said += f" ({lacking} that the scanner passes, but not in force)"
    if disas := sum(origin_of(rule_id) is RuleOrigin.BENCHMARK for rule_id in failing):
        said += f", {disas} of them from DISA's benchmark"
    if selected is not None:
        said += f", {sum(rule_id in selected for rule_id in failing)} in this run's selection"
    if in_error := sum(result.is_check_error for result in results.values()):
        said += f"; the scanner could not check {text.count(in_error, 'rule')}"
    return said
