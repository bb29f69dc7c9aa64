"""Take kept changes back, as one transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.record.store import Record
from gemma_forge.remediation import notices
from gemma_forge.remediation.change import Change
from gemma_forge.remediation.order import matches
from gemma_forge.scap.results import Result
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.channel import ConnectionLostError
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober, once_warm
from gemma_forge.target.replies import Fix, Kept, Label


@dataclass(frozen=True)
class Plan:
    run_id: str
    changes: Sequence[Kept]  # taken back whole
    again: Sequence[Fix]  # the fixes in them that are to stay, and so are applied again
    rule_ids: Sequence[str]
    later: Sequence[Kept]  # other runs' changes since
    touched: Mapping[int, Sequence[str]]  # by change, the files under /etc that the record lists


def plan(
    on_host: Sequence[Kept], run_id: str, patterns: Sequence[str], recorded: Sequence[Change] = ()
) -> Plan:
    own = [kept for kept in on_host if kept.label.run_id == run_id]
    fixed = [rule_id for kept in own for fix in kept.label.fixes for rule_id in fix.rule_ids]
    for pattern in patterns:
        if not any(matches(rule_id, [pattern]) for rule_id in fixed):
            raise UsageError(
                f"--rule {pattern!r} matches no fix that run {run_id} has on this host.",
                f"It has: {text.some(fixed, 12)}.",
            )

    def is_named(fix: Fix) -> bool:
        return any(matches(rule_id, patterns or ["*"]) for rule_id in fix.rule_ids)

    changes: list[Kept] = []
    for kept in own:
        builds_on_one = any(kept.paths & earlier.paths for earlier in changes)
        if not patterns or builds_on_one or any(map(is_named, kept.label.fixes)):
            changes.append(kept)
    fixes = [fix for kept in changes for fix in kept.label.fixes]
    return Plan(
        run_id,
        changes,
        again=[fix for fix in fixes if not is_named(fix)],
        rule_ids=[rule_id for fix in filter(is_named, fixes) for rule_id in fix.rule_ids],
        later=[k for k in on_host[on_host.index(changes[0]) :] if k.label.run_id != run_id],
        touched={c.number: [p for run in c.runs.values() for p in run.touched] for c in recorded},
    )


async def carry_out(
    todo: Plan, host: Host, scanner: Scanner | None, prober: Prober, record: Record
) -> None:
    """`scanner` is needed only where fixes are applied again."""
    # A broken app is the usual reason for an undo, so only new failures count.
    broken = {probe.name for probe in (await prober.check_essentials()).failed}
    before = await scanner.scan() if scanner else {}
    await host.checkpoint()
    try:
        await _take_back(todo, host)
        if scanner:
            record.note(f"Applying {text.count(len(todo.again), 'other rule')} of them again.")
            for fix in todo.again:
                await host.run_fix(fix.script, vendors=True)
            await host.load_configuration((await host.differences()).files)
            after = await scanner.scan()
            kept_rules = (rule_id for fix in todo.again for rule_id in fix.rule_ids)
            if lost := [r for r in kept_rules if before.get(r) is Result.PASS is not after.get(r)]:
                raise ForgeError(
                    f"That would make {text.some(lost, 6)} fail too. Nothing was undone.",
                    "Name them with --rule as well.",
                )
        check = prober.check_essentials
        health = await (check() if broken else once_warm(check))
        if {probe.name for probe in health.failed} - broken:
            raise ForgeError(
                f"The undo would break the host: {health}. Nothing was undone.",
                "Something has come to depend on those fixes. Take back fewer, with --rule.",
            )
        label = Label(run_id=todo.run_id, boot=host.boot, fixes=tuple(todo.again))
        await host.keep(label if todo.again else None)
    except ForgeError as error:
        await host.restore_when_reachable(record.note)
        if isinstance(error, ConnectionLostError):
            raise ForgeError(
                f"{error.cause} The host has settled.", "Run the undo again."
            ) from error
        raise
    finally:
        await notices.tell(host, record)
    if health.failed:
        record.note(f"Warning: as before the undo, {health}.")


async def _take_back(todo: Plan, host: Host) -> None:
    edited, left = await host.take_back(todo.changes, todo.touched)
    if edited:
        runs = list(dict.fromkeys(k.label.run_id for k in todo.later if k.paths & set(edited)))
        raise ForgeError(
            f"Edited since the run: {text.some(edited, 20)}. Nothing was undone.",
            f"Undo the later run {runs[-1]} first."
            if runs
            else "Those edits are in the fixes' own lines. Take them out and try again, or undo "
            "other rules with --rule.",
        )
    if left:
        raise ForgeError(
            f"This could not be taken back: {text.some(left, 20)}. Nothing was undone.",
            "Check that the package repositories answer and that those units can start.",
        )
