"""One run of `undo`, or its dry run."""

import base64
import contextlib
import shlex
from collections.abc import Sequence

from gemma_forge import logs, text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.change import State
from gemma_forge.record.enums import Mode, Status
from gemma_forge.record.store import Listener, Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remediation.planning import access
from gemma_forge.remediation.target import full_scan, record_probes
from gemma_forge.remediation.undo import undo_fixes
from gemma_forge.remediation.undo.undo_plan import Plan, Planner
from gemma_forge.remote.host import Host
from gemma_forge.remote.probes import prober_for
from gemma_forge.run import connection, standing
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.scanning.inspector import Inspector
from gemma_forge.scap.scanning.scanner import Scanner
from gemma_forge.settings import Settings


async def run_undo(
    settings: Settings, run_id: str | None, rules: Sequence[str], watch: Listener
) -> str:
    """Undo, and return a sentence on what was done. Raises if any rule had to stay."""
    record = Record(settings.state_dir, watch)
    logs.log_to(settings.state_dir)
    record.begin(events.OptionsGiven(mode=Mode.UNDO, target=settings.target_name, rules=rules))
    status, said = Status.STOPPED, ""
    try:
        settings = connection.with_target(settings, record.note)
        async with connection.open_host(settings) as host:
            await host.claim(record.note)
            said = await _undo(host, settings, record, run_id, rules)
        status = Status.COMPLETE
    except ForgeError as error:
        status, said = Status.FAILED, str(error)
        raise
    finally:
        error_said = said if status is Status.FAILED else None
        summary = {"run_id": record.run_id, "status": status, "result": said, "error": error_said}
        standing.note(record)
        record.end(events.RunEnded(status=status, error=error_said), summary)
    return said


async def preview_undo(
    settings: Settings, run_id: str | None, rules: Sequence[str], watch: Listener
) -> Plan | str:
    """Plan an undo, and change nothing. Returns a sentence where there is nothing to plan."""
    with contextlib.closing(Record(settings.state_dir, watch, dry=True)) as record:
        record.begin(events.OptionsGiven(mode=Mode.UNDO, target=settings.target_name, rules=rules))
        settings = connection.with_target(settings, record.note)
        async with connection.open_host(settings) as host:
            on_host = await _identify(host, record)
            planner = _planner(on_host, settings, record, run_id, rules)
            return planner if isinstance(planner, str) else await planner.plan(host)


async def _undo(
    host: Host, settings: Settings, record: Record, run_id: str | None, rules: Sequence[str]
) -> str:
    on_host = await _identify(host, record)
    transaction.settle_open_changes(record, on_host)
    await notices.tell(host, record)
    if isinstance(planner := _planner(on_host, settings, record, run_id, rules), str):
        return planner
    await access.try_password(host, record.warn)
    passed = {r for r, result in record.state.results().items() if result is Result.PASS}
    prober = prober_for(host, settings)
    todo, health = await undo_fixes.carry_out(planner, host, prober, record)
    said = "Nothing was undone."
    if health is not None:
        await record_probes(health, prober, record)
        if await _scan_again(host, settings, record):
            _warn_of_surprises(record, passed, todo.rule_ids)
        said = (
            f"Took back the fixes for {undo_fixes.describe(todo)}: {text.some(todo.rule_ids, 6)}."
        )
    if todo.held:
        raise _conflicts(todo, said, is_by_rule=bool(rules))
    return said


def _conflicts(todo: Plan, said: str, *, is_by_rule: bool) -> ForgeError:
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


async def _identify(host: Host, record: Record) -> list[Kept]:
    """Load the host's state into the record. Returns the changes that the host has kept."""
    on_host = await host.kept()
    record.identify(connection.identified(await host.identity(), on_host))
    return on_host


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
        scanner = Scanner(host, setup.content, setup.profile, tailoring, inspector)
        await full_scan(host, scanner, record)
    except ForgeError as error:
        record.warn(f"the undo is done, but the scan after it failed. {error}")
        return False
    return True


def _warn_of_surprises(record: Record, passed: set[str], undone: Sequence[str]) -> None:
    results = record.state.results()
    if also := sorted(r for r in passed.difference(undone) if results.get(r) is Result.FAIL):
        record.warn(f"these passed before the undo, and fail now too: {text.some(also, 10)}.")
    if still := [rule_id for rule_id in undone if results.get(rule_id) is Result.PASS]:
        record.warn(f"these still pass, by another fix or edit: {text.some(still, 10)}.")
