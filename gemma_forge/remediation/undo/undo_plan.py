"""Decide which fixes an undo removes, and which stay because they are in conflict.

A dry run shows this plan, and a real undo carries it out. A fix that is to be undone is called
going. One that was asked for but has to stay is called held.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gemma_forge.errors import UsageError
from gemma_forge.protocol.fix import digest_of
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.undo import (
    Effects,
    HeldFix,
    Kept,
    Obstacle,
    UndoResult,
    UndoSelection,
)
from gemma_forge.protocol.wording import some
from gemma_forge.record import legacy
from gemma_forge.record.change import Change
from gemma_forge.remediation.undo import undo_conflicts
from gemma_forge.remediation.undo.undo_conflicts import Conflict
from gemma_forge.remote.host import Host
from gemma_forge.scap.content.names import matches


@dataclass(frozen=True)
class Held:
    """Rules whose fixes have to stay, and why.

    With no rules, it stands for what changed on the host during a reboot of that run.
    """

    run_id: str
    rule_ids: tuple[str, ...]
    conflict: Conflict

    @property
    def name(self) -> str:
        return some(self.rule_ids, 12) or "what the run's reboot changed"


@dataclass(frozen=True)
class Going:
    """What undoing one fix would change.

    It is a whole batch if the store cannot tell its fixes apart.
    """

    run_id: str
    rule_ids: tuple[str, ...]
    effects: Effects


@dataclass(frozen=True)
class UndoPlan:
    """What an undo asks of the host, and what would come of it. Callers name it `todo`."""

    selections: Mapping[str, UndoSelection]  # by the name of a kept change, the part of it to undo
    rules: Mapping[str, Sequence[str]]  # by run, the rules whose fixes are undone
    # Fixes that are to stay, but go with their batch and are then run again. Only a change in the
    # store's format 1 needs that.
    reapplied: Sequence[ChangeMetadata]
    held: Sequence[Held]
    going: Sequence[Going] = ()
    leftovers: Mapping[str, str] = field(default_factory=dict)  # by path or package: why it stays
    in_doubt: Mapping[str, str] = field(default_factory=dict)  # by name: what becomes of it

    @property
    def rule_ids(self) -> list[str]:
        return [rule_id for rule_ids in self.rules.values() for rule_id in rule_ids]

    @property
    def held_rule_ids(self) -> list[str]:
        return list(dict.fromkeys(rule_id for held in self.held for rule_id in held.rule_ids))


class Planner:
    """Plans the undo of a whole run, or of the rules that match some patterns.

    With patterns and no run, each rule's fix is taken from the latest run that has one.
    """

    def __init__(
        self,
        on_host: Sequence[Kept],
        run_id: str | None,
        patterns: Sequence[str],
        recorded: Iterable[Change],
    ) -> None:
        self._on_host = {kept.name: kept for kept in on_host}
        self._whole_run = None if patterns else run_id
        self._changes = {change.key: change for change in recorded}
        self._held: list[Held] = []
        labels = [kept.label for kept in on_host if run_id in (None, kept.label.run_id)]
        latest = {r: label.run_id for label in labels for fix in label.fixes for r in fix.rule_ids}
        for pattern in patterns:
            if not any(matches(rule_id, [pattern]) for rule_id in latest):
                whose = f"run {run_id}" if run_id else "any run"
                raise UsageError(
                    f"--rule {pattern!r} matches no fix that {whose} has on this host.",
                    f"It has: {some(list(latest), 12) or 'none'}.",
                )
        # The pairs of a run and a rule that the person has asked to undo.
        self._named = {(run, r) for r, run in latest.items() if matches(r, patterns or ["*"])}

    async def plan(self, host: Host) -> UndoPlan:
        """Have the host preview the undo, and hold fixes back until no conflict is left."""
        while (todo := self._draft()).selections:
            preview = await host.preview_undo(todo.selections, self._held_fixes())
            if not preview.obstacles:
                going = [self._going_with(effects) for effects in preview.effects]
                return replace(
                    todo, going=going, leftovers=preview.leftovers, in_doubt=preview.in_doubt
                )
            self._hold([self._held_by(obstacle) for obstacle in preview.obstacles])
        return todo

    def hold_failures(self, todo: UndoPlan, result: UndoResult) -> bool:
        """Hold the fixes that an undo failed to reverse. Returns False if no fix explains any."""
        found = [
            Held(going.run_id, going.rule_ids, conflict)
            for going in todo.going
            for failure in result.left
            if (
                conflict := undo_conflicts.of_failure(
                    failure, result.errors.get(failure), going.effects
                )
            )
        ]
        self._hold(found)
        return bool(found)

    def _draft(self) -> UndoPlan:
        """Plan to undo every named fix that is not held so far."""
        selections, rules, reapplied = {}, dict[str, list[str]](), []
        for kept in self._on_host.values():
            label, going = kept.label, self._going_fixes(kept)
            # What a reboot changed belongs to all of its run's fixes, and goes with the last.
            is_all_of_run = label.run_id == self._whole_run and not self._has_held(label.run_id)
            if not (going or is_all_of_run):
                continue
            others = [fix for fix in label.fixes if fix not in going]
            selections[kept.name] = selection = self._selection(kept, going)
            rules.setdefault(label.run_id, []).extend(_rules_of(going))
            if others and selection.fixes is None:
                reapplied.append(self._with_sources(label, others))
        by_run = {run: list(dict.fromkeys(rule_ids)) for run, rule_ids in rules.items()}
        return UndoPlan(selections, by_run, reapplied, tuple(self._held))

    def _going_fixes(self, kept: Kept) -> list[KeptFix]:
        run = kept.label.run_id
        return [
            fix
            for fix in kept.label.fixes
            if any((run, r) in self._named for r in fix.rule_ids) and not self._is_held(run, fix)
        ]

    def _held_fixes(self) -> list[HeldFix]:
        return [
            HeldFix(kept.name, fix.rule_ids[0], fix.script, self._touched(kept.label, [fix]) or ())
            for kept in self._on_host.values()
            for fix in self._held_in(kept)
        ]

    def _held_in(self, kept: Kept) -> list[KeptFix]:
        return [fix for fix in kept.label.fixes if self._is_held(kept.label.run_id, fix)]

    def _has_held(self, run_id: str) -> bool:
        return any(held.run_id == run_id for held in self._held)

    def _is_held(self, run_id: str, fix: KeptFix) -> bool:
        held = (one.rule_ids for one in self._held if one.run_id == run_id)
        return any(not set(rule_ids).isdisjoint(fix.rule_ids) for rule_ids in held)

    def _hold(self, found: Sequence[Held]) -> None:
        """Hold these rules, and those that share a script with one of them."""
        for held in found:
            labels = (k.label for k in self._on_host.values() if k.label.run_id == held.run_id)
            scripts = [fix.rule_ids for label in labels for fix in label.fixes]
            rule_ids = list(held.rule_ids)
            for rule_id in rule_ids:  # the loop also visits the rules that it appends
                tied = {other for ids in scripts if rule_id in ids for other in ids}
                rule_ids += sorted(tied.difference(rule_ids))
            if (whole := replace(held, rule_ids=tuple(rule_ids))) not in self._held:
                self._held.append(whole)

    def _fixes_with(self, kept: Kept, digest: str) -> list[KeptFix]:
        """Find the going fixes whose script has this digest, or all of them if none has."""
        going = self._going_fixes(kept)
        return [fix for fix in going if digest_of(fix.script) == digest] or going

    def _going_with(self, effects: Effects) -> Going:
        kept = self._on_host[effects.change]
        return Going(kept.label.run_id, _rules_of(self._fixes_with(kept, effects.script)), effects)

    def _held_by(self, obstacle: Obstacle) -> Held:
        """Find the fixes that have to stay because of an obstacle."""
        kept = self._on_host[obstacle.change]
        label, fixes = kept.label, self._fixes_with(kept, obstacle.script)
        held, files_of = self._held_in(kept), partial(self._touched, label)
        staying = legacy.inseparable_from(obstacle.subject, kept, fixes, held, files_of)
        conflict = undo_conflicts.of_obstacle(obstacle, self._later_writers(kept, obstacle.subject))
        return Held(label.run_id, _rules_of(staying), conflict)

    def _later_writers(self, since: Kept, path: str) -> list[str]:
        """List the rules that stay and wrote to the path, in this change or a later one."""
        changes, writers = list(self._on_host.values()), []
        for kept in changes[changes.index(since) :]:
            going = self._going_fixes(kept)
            for fix in (fix for fix in kept.label.fixes if fix not in going):
                touched = self._touched(kept.label, [fix])
                if path in (kept.paths if touched is None else touched):
                    writers.append(fix.rule_ids[0])
        return writers

    def _selection(self, kept: Kept, going: Sequence[KeptFix]) -> UndoSelection:
        """Say what part of a kept change the host must undo so that these fixes go."""
        label = kept.label
        held, files_of = self._held_in(kept), partial(self._touched, label)
        if old := legacy.selection_in_old_change(kept, going, held, files_of):
            return old
        if all(fix in going for fix in label.fixes):
            return UndoSelection()
        return UndoSelection(fixes=tuple(label.fixes.index(fix) for fix in going))

    def _with_sources(self, label: ChangeMetadata, fixes: Sequence[KeptFix]) -> ChangeMetadata:
        """Return a label for only these fixes, each with its source as far as that is known."""
        known = (legacy.with_source(f, self._changes.get((label.run_id, f.change))) for f in fixes)
        return replace(label, fixes=tuple(known))

    def _touched(self, label: ChangeMetadata, fixes: Sequence[KeptFix]) -> tuple[str, ...] | None:
        """List the files under /etc that these fixes wrote, if the record has them."""
        paths: list[str] = []
        for fix in fixes:
            change = self._changes.get((label.run_id, fix.change))
            if not (run := change and change.run_for(fix.rule_ids[0])):
                return None
            paths += run.touched
        return tuple(paths) if fixes else None


def _rules_of(fixes: Iterable[KeptFix]) -> tuple[str, ...]:
    return tuple(rule_id for fix in fixes for rule_id in fix.rule_ids)
