"""List the kept fixes that may have broken a command, and the `undo` commands that remove them."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gemma_forge.protocol.messages.undo import Kept


@dataclass(frozen=True)
class Suspect:
    """What one run has kept for a rule, or for several rules that share a script."""

    run_id: str
    rule_ids: tuple[str, ...]


@dataclass(frozen=True)
class UndoCommand:
    """One call of `gemma-forge undo`. With no run, it takes each rule's latest fix."""

    run_id: str | None
    rule_ids: tuple[str, ...]

    def __str__(self) -> str:
        words = ["gemma-forge", "undo"]
        if self.run_id:
            words.append(self.run_id)
        for rule_id in self.rule_ids:
            words += ["--rule", rule_id]
        return shlex.join(words)


def newest_first(on_host: Sequence[Kept]) -> list[Suspect]:
    """List the host's kept fixes, joining those of one run that `undo` cannot take separately."""
    found: list[Suspect] = []
    for label in (kept.label for kept in on_host):
        for fix in label.fixes:
            of_run = (one for one in found if one.run_id == label.run_id)
            tied = [one for one in of_run if not set(one.rule_ids).isdisjoint(fix.rule_ids)]
            joined = Suspect(label.run_id, rules_of([*tied, Suspect(label.run_id, fix.rule_ids)]))
            found = [*(one for one in found if one not in tied), joined]
    return found[::-1]


def rules_of(suspects: Iterable[Suspect]) -> tuple[str, ...]:
    return tuple(sorted({rule_id for one in suspects for rule_id in one.rule_ids}))


def undo_commands(chosen: Collection[Suspect], suspects: Sequence[Suspect]) -> list[UndoCommand]:
    """Return the commands that undo the chosen ones of all `suspects`, in the order to run them.

    One command does it, unless a later run has fixed one of the rules again. Then each run gets
    its own, the newest first.
    """
    if not chosen:
        return []
    latest = {rule_id: one for one in reversed(suspects) for rule_id in one.rule_ids}
    if all(latest[rule_id] == one for one in chosen for rule_id in one.rule_ids):
        return [UndoCommand(None, rules_of(chosen))]
    runs = dict.fromkeys(one.run_id for one in suspects if one in chosen)
    return [UndoCommand(run, rules_of(one for one in chosen if one.run_id == run)) for run in runs]
