"""One run of `undo`."""

from collections.abc import Callable, Sequence

from gemma_forge import logs, text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.harness import preflight
from gemma_forge.harness.summary import Status
from gemma_forge.record import past, reading
from gemma_forge.record.events import Actor, Event, Kind
from gemma_forge.record.store import Record
from gemma_forge.remediation import access, notices, undo
from gemma_forge.remediation.change import read_changes
from gemma_forge.scap.scanner import Scanner
from gemma_forge.settings import Settings
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober


async def run_undo(
    settings: Settings, run_id: str | None, rules: Sequence[str], watch: Callable[[Event], None]
) -> str:
    """Returns a sentence on what was done."""
    record = Record(settings.state_dir, watch)
    logs.log_to(settings.state_dir)
    record.begin(past.UNDO, settings.target_name, rules=rules)
    recorded = past.runs_that_kept(settings.state_dir, settings.target_name)
    status, said = Status.STOPPED, ""
    try:
        settings = preflight.with_target(settings, record.note)
        async with Host(settings) as host:
            await host.claim(record.note)
            await notices.tell(host, record)
            said = await _undo(host, settings, record, run_id, recorded, rules)
        status = Status.COMPLETE
    except ForgeError as error:
        status, said = Status.FAILED, str(error)
        raise
    finally:
        record.end(status, {"run_id": record.run_id, "status": status, "result": said})
    return said


async def _undo(
    host: Host,
    settings: Settings,
    record: Record,
    run_id: str | None,
    recorded: Sequence[str],
    rules: Sequence[str],
) -> str:
    on_host = await host.kept()
    standing = list(dict.fromkeys(kept.label.run_id for kept in on_host))
    others = f"Runs with changes on this host: {', '.join(standing) or 'none'}."
    # Ids begin with the time. The record counts too, so that a second `undo` goes no further back.
    run_id = run_id or max((*recorded, *standing), default=None)
    if run_id is None:
        return "No run has changes on this host."
    if run_id not in standing:
        if run_id not in recorded:
            raise UsageError(f"No run {run_id!r} has kept a change on {settings.target}.", others)
        return f"Run {run_id} has no change left on this host. {others}"
    runs = (run for run in reading.all_runs(settings.state_dir) if run.id == run_id)
    changes = [
        change for run in runs if run.id in recorded for change in read_changes(run.changes())
    ]
    todo = undo.plan(on_host, run_id, rules, changes)
    scanner = await Scanner.prepare(host, settings) if todo.again else None
    await access.try_password(host, record.note)
    record.note(f"Taking back {text.count(len(todo.rule_ids), 'rule')} of run {run_id}.")
    await undo.carry_out(todo, host, scanner, Prober(host, settings), record)
    said = (
        f"{text.count(len(todo.rule_ids), 'rule')} of run {run_id}: {text.some(todo.rule_ids, 6)}"
    )
    record.event(Actor.HARNESS, Kind.UNDO, said, run=run_id, rules=todo.rule_ids)
    return f"Took back the fixes for {said}."
