"""Take kept fixes back, all of those that are named or none."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.history.change import Change, Key
from gemma_forge.history.store import Record
from gemma_forge.remediation import notices, transaction
from gemma_forge.scap.names import matches
from gemma_forge.target.channel import ConnectionLostError
from gemma_forge.target.health import Health
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober, once_warm
from gemma_forge.target.replies import Fix, Kept, Label, Share

_BEYOND_FILES = re.compile(r"\b(dnf|yum|systemctl|sysctl|mount|firewall-cmd|nft)\b|SYSTEMCTL_EXEC")


@dataclass(frozen=True)
class Plan:
    shares: Mapping[str, Share]  # by the name of a kept change: what goes of it
    rules: Mapping[str, Sequence[str]]  # by run
    again: Sequence[Label]  # fixes that must go with their batch, and so are applied again
    staying: Mapping[str, frozenset[str]]  # by rule, the files of the fixes that stay

    @property
    def rule_ids(self) -> list[str]:
        return [rule_id for rule_ids in self.rules.values() for rule_id in rule_ids]


def plan(
    on_host: Sequence[Kept], run_id: str | None, patterns: Sequence[str], recorded: Iterable[Change]
) -> Plan:
    """With patterns and no run, each rule comes out of the latest run that has a fix for it."""
    reachable = [kept for kept in on_host if run_id in (None, kept.label.run_id)]
    latest = {r: k.label.run_id for k in reachable for fix in k.label.fixes for r in fix.rule_ids}
    for pattern in patterns:
        if not any(matches(rule_id, [pattern]) for rule_id in latest):
            whose = f"run {run_id}" if run_id else "any run"
            raise UsageError(
                f"--rule {pattern!r} matches no fix that {whose} has on this host.",
                f"It has: {text.some(list(latest), 12) or 'none'}.",
            )
    changes = {change.key: change for change in recorded}
    shares, rules, again, staying = {}, dict[str, list[str]](), [], {}
    for kept in on_host:
        label = kept.label
        named = [
            fix
            for fix in label.fixes
            if any(
                latest.get(r) == label.run_id and matches(r, patterns or ["*"])
                for r in fix.rule_ids
            )
        ]
        others = [fix for fix in label.fixes if fix not in named]
        for fix in others:
            touched = _touched(label, [fix], changes)
            staying[fix.rule_ids[0]] = kept.paths if touched is None else frozenset(touched)
        if not named and (patterns or label.run_id != run_id):
            continue
        shares[kept.name] = share = _share(kept, named, others, changes)
        rules.setdefault(label.run_id, []).extend(r for fix in named for r in fix.rule_ids)
        if others and share.fixes is None:
            again.append(label.model_copy(update={"fixes": tuple(others)}))
    return Plan(
        shares, {run: list(dict.fromkeys(ids)) for run, ids in rules.items()}, again, staying
    )


def _share(
    kept: Kept, named: Sequence[Fix], others: Sequence[Fix], changes: Mapping[Key, Change]
) -> Share:
    label = kept.label
    whole = Share(touched=_touched(label, label.fixes, changes))
    places = tuple(label.fixes.index(fix) for fix in named)
    if not others:
        return whole
    if kept.knows_each_fix:
        return Share(fixes=places)
    # The first release did not store which fix wrote what. Its record lists their files.
    own, theirs = _touched(label, named, changes), _touched(label, others, changes)
    only_edit_files = not any(_BEYOND_FILES.search(fix.script) for fix in named)
    if own and only_edit_files and set(own).isdisjoint(theirs or ()):
        return Share(touched=whole.touched, fixes=places, paths=own)
    return whole


def _touched(
    label: Label, fixes: Sequence[Fix], changes: Mapping[Key, Change]
) -> tuple[str, ...] | None:
    """The files under /etc that these fixes wrote, if the record has them."""
    paths: list[str] = []
    for fix in fixes:
        change = changes.get((label.run_id, fix.change))
        if not (run := change and change.run_for(fix.rule_ids[0])):
            return None
        paths += run.touched
    return tuple(paths) if fixes else None


async def carry_out(todo: Plan, host: Host, prober: Prober, record: Record) -> Health:
    # A broken app is the usual reason for an undo, so only new failures count.
    broken = {probe.name for probe in (await prober.check_essentials()).failed}
    await host.checkpoint()
    try:
        await _take_back(todo, host)
        await _apply_again(todo.again, host, record)
        check = prober.check_essentials
        health = await (check() if broken else once_warm(check))
        if {probe.name for probe in health.failed} - broken:
            raise ForgeError(
                f"The undo would break the host: {health}. Nothing was undone.",
                "Something has come to depend on those fixes. Take back fewer, with --rule.",
            )
        await host.keep(*todo.again)
        for run_id, rule_ids in todo.rules.items():
            transaction.mark_undone(record, run_id, rule_ids)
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
        record.warn(f"as before the undo, {health}.")
    return health


async def _take_back(todo: Plan, host: Host) -> None:
    edited, left = await host.take_back(todo.shares)
    if edited:
        cure = "Those edits are in the fixes' own lines. Take them out and try again."
        if sharing := [r for r, paths in todo.staying.items() if not paths.isdisjoint(edited)]:
            cure += (
                f" If a fix made them, name its rule with --rule too. These wrote there: "
                f"{text.some(sharing, 12)}."
            )
        raise ForgeError(
            f"Edited since the run: {text.some(edited, 20)}. Nothing was undone.", cure
        )
    if left:
        raise ForgeError(
            f"This could not be taken back: {text.some(left, 20)}. Nothing was undone.",
            "Check that the package repositories answer and that those units can start.",
        )


async def _apply_again(labels: Sequence[Label], host: Host, record: Record) -> None:
    if fixes := [fix for label in labels for fix in label.fixes]:
        record.note(
            "The first release did not store which fix of this batch wrote what. Applying its "
            f"{text.count(len(fixes), 'other script')} again."
        )
        for fix in fixes:
            await host.run_fix(fix.script, vendors=True)
        await host.load_configuration((await host.differences()).files)
