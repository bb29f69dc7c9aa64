"""`undo`: one run that undoes kept fixes, or its dry run."""

import base64
import shlex
from collections.abc import Sequence

from pydantic import BaseModel

from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.messages.offenders import ReadInventory
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record import events, waiver_draft
from gemma_forge.record.change import State
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.record.outcome import TO_LIFT
from gemma_forge.record.store import EventListener, Record
from gemma_forge.remediation import scan_record
from gemma_forge.remediation.planning import access
from gemma_forge.remediation.target import full_scan, record_probes
from gemma_forge.remediation.undo import undo_fixes
from gemma_forge.remediation.undo.undo_plan import Planner, UndoPlan
from gemma_forge.remote.host import Host
from gemma_forge.run.connection import Connection, connect
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.scanning.inspector import Inspector
from gemma_forge.scap.scanning.oscap import ScanContent
from gemma_forge.scap.scanning.scanner import EvidenceScanner
from gemma_forge.settings import Settings


class UndoSummary(BaseModel, frozen=True):
    """What the record keeps of how an undo ended."""

    run_id: str
    status: RunStatus
    result: str  # the sentence on what was done, or else the error
    error: str | None


async def run_undo(
    settings: Settings, run_id: str | None, rules: Sequence[str], watch: EventListener
) -> str:
    """Undo, and return a sentence on what was done. Raises if any rule had to stay."""
    session, said = _session(settings, rules, CommandAccess.CHANGE, watch), ""

    def summarise(ended: events.RunEnded) -> UndoSummary:
        own_id, result = session.record.run_id, ended.error or said
        return UndoSummary(run_id=own_id, status=ended.status, result=result, error=ended.error)

    with session.recorded(summarise) as record:
        async with connect(settings, record.note) as reached:
            said = await _undo(reached, await session.enter(reached.host), record, run_id, rules)
    return "\n".join([said, *_what_follows(record)])


def _what_follows(record: Record) -> list[str]:
    """Say that the undone fixes stay away, and offer a waiver for each that was named."""
    state = record.state
    undone = [
        r for r in state.rules.values() if r.taken_back and r.taken_back.run_id == record.run_id
    ]
    if not undone:
        return []
    said = [f"No run, repair or role plans an undone fix again. {TO_LIFT}"]
    if drafts := [draft for r in undone if (draft := waiver_draft.for_rule(r, state.host_name))]:
        said += ["For the checklist, complete this and add it to the waiver file:", *drafts]
    return [part.rstrip() for part in said]


async def preview_undo(
    settings: Settings, run_id: str | None, rules: Sequence[str], watch: EventListener
) -> UndoPlan | str:
    """Plan an undo, and change nothing. Returns a sentence where there is nothing to plan."""
    session = _session(settings, rules, CommandAccess.DRY_RUN, watch)
    with session.recorded() as record:
        async with connect(settings, record.note) as reached:
            host = reached.host
            planner = _planner(await session.enter(host), reached.settings, record, run_id, rules)
            return planner if isinstance(planner, str) else await planner.plan(host)


def _session(
    settings: Settings, rules: Sequence[str], access: CommandAccess, watch: EventListener
) -> Session:
    given = events.OptionsGiven(mode=Mode.UNDO, target=settings.target_name, rules=rules)
    return Session(settings.state_dir, given, access, watch)


async def _undo(
    reached: Connection,
    on_host: Sequence[Kept],
    record: Record,
    run_id: str | None,
    rules: Sequence[str],
) -> str:
    """Undo what can go, then probe and scan the host. Return a sentence on what was done."""
    host, settings = reached.host, reached.settings
    planner = _planner(on_host, settings, record, run_id, rules)
    if isinstance(planner, str):
        return planner
    await access.try_password(host, record.warn)
    passed = {r for r, result in record.state.results().items() if result is Result.PASS}
    # The scan after the undo takes all that is new for the undo's work, so look before it too.
    scan_record.add_inventory(await host.ask(ReadInventory()), record)
    scan_record.warn_of_additions(record)
    prober = reached.prober()
    todo, health = await undo_fixes.carry_out(planner, host, prober, record)
    said = "Nothing was undone."
    if health is not None:
        await record_probes(health, prober, record)
        if await _scan_again(host, settings, record):
            _warn_of_surprises(record, passed, todo.rule_ids)
        said = f"Undid the fixes for {undo_fixes.describe(todo)}: {some(todo.rule_ids, 6)}."
    if todo.held:
        raise _conflicts(todo, said, is_by_rule=bool(rules))
    return said


def _conflicts(todo: UndoPlan, said: str, *, is_by_rule: bool) -> ForgeError:
    """Say what was undone, why each other rule stays, and the command that finishes the job."""
    commands: dict[str, list[str]] = {}
    for held in todo.held:
        words = commands.setdefault(held.run_id, ["gemma-forge", "undo", held.run_id])
        if is_by_rule:
            words += [word for r in held.rule_ids if r not in words for word in ("--rule", r)]
    again = " and ".join(f"`{shlex.join(words)}`" for words in commands.values())
    lines = [f"{said} Not undone:", *(f"  {held.name}: {held.conflict}" for held in todo.held)]
    cure = (
        f"Those fixes stay whole. To be rid of them, do that as root on the host and run {again}."
    )
    return ForgeError("\n".join(lines), cure)


def _planner(
    on_host: Sequence[Kept],
    settings: Settings,
    record: Record,
    run_id: str | None,
    rules: Sequence[str],
) -> Planner | str:
    """Choose the run that is meant. Returns a sentence if it has nothing on the host."""
    runs_on_host = list(dict.fromkeys(change.label.run_id for change in on_host))
    kept = (c for c in record.state.changes() if c.state in (State.KEPT, State.UNDONE))
    recorded = {change.run_id for change in kept}
    others = f"Runs with changes on this host: {', '.join(runs_on_host) or 'none'}."
    if not (run_id or (rules and on_host)):
        # Ids begin with the time. The record counts too, so a second `undo` goes no further back.
        latest = [run for run in record.state.runs if run in recorded][-1:]
        elsewhere = [run for run in runs_on_host if run not in recorded]
        if (run_id := max((*latest, *elsewhere), default=None)) is None:
            return "No run has changes on this host."
    if run_id and run_id not in runs_on_host:
        if run_id not in recorded:
            raise UsageError(f"No run {run_id!r} has kept a change on {settings.target}.", others)
        return f"Run {run_id} has no change left on this host. {others}"
    return Planner(on_host, run_id, rules, record.state.changes())


async def _scan_again(host: Host, settings: Settings, record: Record) -> bool:
    """Scan with the content of the host's last scan. A failure does not fail the undo."""
    setup = record.run.setup
    if not setup.content:
        return False
    try:
        tailoring = base64.b64decode(setup.tailoring) or None
        inspector = None
        if settings.benchmark and record.state.benchmark_results():
            inspector = await Inspector.prepare(host, Benchmark.read(settings.benchmark))
        scanner = EvidenceScanner(
            host, ScanContent(setup.content, setup.profile, tailoring), inspector
        )
        await full_scan(host, scanner, record)
    except ForgeError as error:
        record.warn(f"the undo is done, but the scan after it failed. {error}")
        return False
    return True


def _warn_of_surprises(record: Record, passed: set[str], undone: Sequence[str]) -> None:
    """Warn of other rules that the undo made fail, and of undone rules that still pass."""
    results = record.state.results()
    if also := sorted(r for r in passed.difference(undone) if results.get(r) is Result.FAIL):
        record.warn(f"these passed before the undo, and fail now too: {some(also, 10)}.")
    if still := [rule_id for rule_id in undone if results.get(rule_id) is Result.PASS]:
        record.warn(f"these still pass, by another fix or edit: {some(still, 10)}.")
