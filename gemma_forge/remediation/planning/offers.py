"""Group the open rules into offers, and turn the names in a call back into rules."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.scap.content.names import matches

# Each change costs a checkpoint, the probes and five model calls, however few fixes it holds.
SMALLEST_FAMILY = 12
LARGEST_UNSPLIT = 24


class NoOpenRuleError(RefusalError):
    """The name matches nothing in the profile, or nothing that is left to do."""


@dataclass(frozen=True)
class Offer:
    """Open rules that can be selected together under one name."""

    name: str
    rule_ids: tuple[str, ...]
    needs_script: bool = False

    @classmethod
    def of(cls, name: str, rule_ids: Sequence[str]) -> "Offer":
        return cls(name if len(rule_ids) > 1 else rule_ids[0], tuple(rule_ids))


def on_offer(worklist: Worklist) -> list[Offer]:
    """List what is ready next: the parts of reverted batches, or the earliest stage with work.

    The list is empty only when no rule is open. An offer that needs no script can be selected.
    """
    open_rules = worklist.open_rules()
    if parts := _parts(worklist):
        return [Offer.of(name, part) for name, part in parts.items()]
    stages = defaultdict(list)
    for rule_id in open_rules:
        if not worklist.waits_for(rule_id) and not worklist.builds_on_open_rule(rule_id):
            needs_script = not worklist[rule_id].is_ready
            stages[worklist.order.position(rule_id, needs_script=needs_script)].append(rule_id)
    if not stages:  # should the open rules ever wait for each other, the first one goes
        return [Offer(r, (r,), not worklist[r].is_ready) for r in open_rules[:1]]
    ready = stages[min(stages)]
    vendor = [rule_id for rule_id in ready if worklist[rule_id].is_ready]
    alone = worklist.order.stage[min(stages)].alone
    return [
        *(Offer(rule_id, (rule_id,)) for rule_id in vendor if alone),
        *_families([] if alone else vendor),
        *_without_ready_fix(worklist, [rule_id for rule_id in ready if rule_id not in vendor]),
    ]


def _parts(worklist: Worklist) -> dict[str, list[str]]:
    """Map the name of each part of a reverted batch to its rules that have a fix left to try."""
    parts = {
        name: [r for r in part if worklist[r].is_open and worklist[r].ready_fix]
        for name, part in worklist.batches.parts.items()
    }
    return {name: part for name, part in parts.items() if part}


def within_one_part(worklist: Worklist, rule_ids: Sequence[str]) -> list[str]:
    """Cut a selection down to the first part of a reverted batch that it touches, if any.

    The batch would only be reverted again, and each smaller one comes nearer to the harmful fix.
    """
    shared = ([r for r in rule_ids if r in part] for part in _parts(worklist).values())
    return next(filter(None, shared), list(rule_ids))


def for_one_script(worklist: Worklist, rule_ids: Sequence[str]) -> list[str]:
    """Narrow a selection to the rules that one script can fix together.

    Of the rules that need a script, the first stays, and those that are about the same files. The
    Worker is briefed on the first, and a failed script costs each selected rule a try.
    """
    scripted = [worklist[r].rule for r in rule_ids if not worklist[r].ready_fix]
    paths = set(scripted[0].spec.paths) if scripted else set()
    unrelated = {rule.id for rule in scripted[1:] if paths.isdisjoint(rule.spec.paths)}
    return [rule_id for rule_id in rule_ids if rule_id not in unrelated]


def _without_ready_fix(worklist: Worklist, rule_ids: Sequence[str]) -> list[Offer]:
    """Offer related rules with the same obstacle together, so that one call can defer them."""
    groups = defaultdict(list)
    for rule_id in sorted(rule_ids, key=lambda r: not worklist[r].state.obstacle):
        groups[worklist[rule_id].state.obstacle or rule_id, rule_id.partition("_")[0]].append(
            rule_id
        )
    found: dict[str, Offer] = {}
    for group in groups.values():
        name = _glob(group) if len(group) > 1 else group[0]
        found.setdefault(name, Offer(name, tuple(group), needs_script=True))
    return list(found.values())


def _families(rule_ids: Sequence[str]) -> list[Offer]:
    """Group many rules by the first word of their ids, largest group first.

    The small groups share one offer.
    """
    if len(rule_ids) <= LARGEST_UNSPLIT:
        return [Offer.of(_glob(rule_ids), rule_ids)] if rule_ids else []
    families = defaultdict(list)
    for rule_id in rule_ids:
        families[rule_id.partition("_")[0]].append(rule_id)
    large = [f for f in families.values() if len(f) >= SMALLEST_FAMILY or len(families) == 1]
    rest = [rule_id for rule_id in rule_ids if not any(rule_id in family for family in large)]
    found = [Offer.of(_glob(family), family) for family in sorted(large, key=len, reverse=True)]
    return [*found, Offer.of("other_rules", rest)] if rest else found


def _glob(rule_ids: Sequence[str]) -> str:
    """Name a group by the words that its rules' ids begin with."""
    prefix = rule_ids[0]
    while prefix and not all(rule_id.startswith(f"{prefix}_") for rule_id in rule_ids):
        prefix = prefix.rpartition("_")[0]
    return f"{prefix}_*" if prefix else "ready_rules"


def resolve(worklist: Worklist, names: Sequence[str]) -> list[str]:
    """Return the open rules that offers' names, ids and globs stand for, in their fixes' order."""
    if not names:
        raise RefusalError("Name at least one rule.")
    offered = {offer.name: offer.rule_ids for offer in on_offer(worklist)}
    chosen = {
        r for name in names for r in offered.get(name.strip()) or _open_matches(worklist, name)
    }
    return [rule_id for rule_id in worklist.tasks if rule_id in chosen]


def _open_matches(worklist: Worklist, name: str) -> list[str]:
    named = [rule_id for rule_id in worklist.tasks if matches(rule_id, [name])]
    if not named:
        near = difflib.get_close_matches(name[:200], worklist.open_rules(), n=1)
        hint = f" The nearest open rule is {near[0]}." if near else ""
        raise NoOpenRuleError(f"No rule matches {text.shorten(name, 40)}.{hint}")
    still_open = [rule_id for rule_id in named if worklist[rule_id].is_open]
    if not still_open:
        raise NoOpenRuleError(f"{name} is not open: {_why_closed(worklist, named)}.")
    # A glob leaves out rules that have failed or are blocked, unless it matches only those.
    fresh = [r for r in still_open if not (worklist[r].own_failures or worklist[r].blocked)]
    return fresh or still_open


def _why_closed(worklist: Worklist, rule_ids: Sequence[str]) -> str:
    task = worklist[rule_ids[0]]
    if len(rule_ids) > 1:
        return "none of its rules is left to do"
    if not task.is_selected:
        return "it is outside this run"
    if task.state.waiver:
        return "it is waived"
    if task.state.taken_back:
        return "a person has taken its fix back"
    if task.refusal:
        return "the administrator has declined to fix it"
    if task.state.selection.deferred is not None:
        return "it was deferred"
    if task.state.selection.pending_reboot:
        return "it waits for a reboot"
    return f"its result is {task.result}"
