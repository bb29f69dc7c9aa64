"""Undo kept fixes under a checkpoint. Each rule's fix is undone whole, or stays whole."""

from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.engine.prober import Prober, once_warm
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import (
    ChangeMetadata,
    KeepChange,
    ReadDifferences,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.probing import LoadConfiguration
from gemma_forge.protocol.messages.undo import Kept, ListKept, UndoFixes, UndoResult
from gemma_forge.protocol.wording import some
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remediation.undo.undo_plan import Planner, UndoPlan
from gemma_forge.remote import restoring
from gemma_forge.remote.host import Host


class _LeftError(ForgeError):
    """The host could not reverse all that the fixes had done."""

    def __init__(self, result: UndoResult) -> None:
        errors = result.errors
        failures = [f"{name}: {errors[name]}" if name in errors else name for name in result.left]
        super().__init__(
            f"The undo could not change back: {some(failures, 20)}. Nothing was undone.",
            "Check that the package repositories answer and that those units can start.",
        )
        self.result = result


async def carry_out(
    planner: Planner, host: Host, prober: Prober, record: Record
) -> tuple[UndoPlan, Health | None]:
    """Undo every fix that can go, planning anew without those that the host fails to undo.

    Returns the plan that was carried out, and the host's health if anything was changed.
    """
    while (todo := await planner.plan(host)).selections:
        record.note(f"Undoing {describe(todo)}.")
        try:
            return todo, await _attempt(todo, host, prober, record)
        except _LeftError as error:
            if not planner.hold_failures(todo, error.result):
                raise
            record.note("Some fixes could not be undone. Starting again without them.")
    return todo, None


def describe(todo: UndoPlan) -> str:
    """Say what a plan undoes, as in "3 rules of run X"."""
    return f"{text.count(len(todo.rule_ids), 'rule')} of run {' and '.join(todo.rules)}"


async def _attempt(todo: UndoPlan, host: Host, prober: Prober, record: Record) -> Health:
    """Carry out the whole plan and keep the result, or restore the host and raise.

    To the host an undo is a change like any other: a checkpoint, the work, and a verdict.
    """
    # A broken app is the usual reason for an undo, so only new failures count.
    broken = {probe.name for probe in (await prober.check_essentials()).failed}
    kept_before = await host.ask(ListKept())
    await host.ask(TakeCheckpoint())
    try:
        await _undo_on_host(todo, host)
        await _apply_again(todo.reapplied, host, record)
        check = prober.check_essentials
        health = await (check() if broken else once_warm(check))
        if {probe.name for probe in health.failed} - broken:
            raise ForgeError(
                f"The undo would break the host: {health}. Nothing was undone.",
                "Something has come to depend on those fixes. Undo fewer, with --rule.",
            )
        await _keep(todo, kept_before, host, record)
        for run_id, rule_ids in todo.rules.items():
            transaction.mark_undone(record, run_id, rule_ids)
    except ForgeError as error:
        await restoring.restore_when_reachable(host, record.note)
        if isinstance(error, ConnectionLostError):
            raise ForgeError(
                f"{error.cause} The host has since kept or restored the undo as a whole.",
                "Run the undo again.",
            ) from error
        raise
    finally:
        await notices.tell(host, record)
    if health.failed:
        record.warn(f"the host was unhealthy before the undo, and still is: {health}.")
    return health


async def _keep(todo: UndoPlan, kept_before: Sequence[Kept], host: Host, record: Record) -> None:
    """Keep the undo. If the reply is lost, ask the host whether it has kept it all the same."""
    try:
        await host.ask(KeepChange(todo.reapplied, todo.rule_ids))
    except ConnectionLostError:
        await restoring.restore_when_reachable(host, record.note)
        if list(await host.ask(ListKept())) == list(kept_before):
            raise


async def _undo_on_host(todo: UndoPlan, host: Host) -> None:
    result = await host.ask(UndoFixes(todo.selections))
    if edited := result.conflicts:
        raise ForgeError(
            f"Edited since the undo was planned: {some(edited, 20)}. Nothing was undone.",
            "Run the undo again.",
        )
    if result.left:
        raise _LeftError(result)


async def _apply_again(labels: Sequence[ChangeMetadata], host: Host, record: Record) -> None:
    """Run the fixes again that are to stay, but had to go with their batch."""
    fixes = [fix for label in labels for fix in label.fixes]
    if not fixes:
        return
    record.note(
        "The host's store does not say which fix of this batch wrote what. Applying its "
        f"{text.count(len(fixes), 'other script')} again."
    )
    for fix in fixes:
        await host.run_fix(fix.script, source=fix.source)
    await host.ask(LoadConfiguration((await host.ask(ReadDifferences())).files))
