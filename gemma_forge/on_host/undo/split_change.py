"""Divide a kept change among its fixes, so that some can be undone while the others stay."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.store import kept_changes, legacy
from gemma_forge.on_host.store.documents import DividedChange, FixNote, KeptChange
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import packages
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.protocol.fix import digest_of
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.messages.undo import UndoSelection

_SETS_FIREWALL = re.compile(r"firewall|\bnft|iptables")


def load(selections: Mapping[str, UndoSelection], vault: Vault) -> dict[str, DividedChange]:
    """Load the named kept changes, oldest first, each divided as its selection asks."""
    divided = {}
    for name in (name for name in kept_changes.names() if name in selections):
        saved, selection = kept_changes.document(name), selections[name]
        if not legacy.knows_each_fix(saved):
            divided[name] = legacy.divide(saved, selection, vault)
        elif selection.fixes is None:
            divided[name] = DividedChange(KeptChange.from_json(saved), None, {})
        else:
            divided[name] = DividedChange(*split(KeptChange.from_json(saved), selection.fixes), {})
    return divided


def split(change: KeptChange, positions: Collection[int]) -> tuple[KeptChange, KeptChange]:
    """Split a change in two: the fixes at these positions of its label, and the rest.

    Each step says which fix made it. A unit, sysctl or mount that fixes on both sides have changed,
    or that no fix's note lists, goes into the rest. So does a package that another now requires,
    with its files. All that is undone with the last of the change's fixes.
    """
    fixes = change.label.fixes
    chosen = [fix for position, fix in enumerate(fixes) if position in positions]
    others = [fix for position, fix in enumerate(fixes) if position not in positions]
    digests = {digest_of(fix.script) for fix in chosen}
    own_notes = {n: note for n, note in change.by_fix.items() if note.digest in digests}
    other_notes = {n: note for n, note in change.by_fix.items() if n not in own_notes}

    own_keys = {
        part: _moved_by(own_notes, part) - _moved_by(other_notes, part) for part in change.delta
    }
    # The notes do not list the firewall, so the scripts have to tell whose it is.
    if own_notes and _sets_firewall(chosen) and not _sets_firewall(others):
        own_keys["firewall"] = set(change.delta["firewall"])
    in_use = _packages_in_use(change.delta, own_keys["packages"])
    own_keys["packages"] -= in_use
    files_in_use = packages.files_of(in_use)

    def is_own(step: Step) -> bool:
        return step.fix in own_notes and step.path not in files_in_use

    def side(fixes: Sequence[KeptFix], notes: Mapping[int, FixNote], *, own: bool) -> KeptChange:
        delta = {
            part: {key: pair for key, pair in moved.items() if (key in own_keys[part]) is own}
            for part, moved in change.delta.items()
        }
        label = dataclasses.replace(change.label, fixes=tuple(fixes))
        steps = [step for step in change.steps if is_own(step) is own]
        return KeptChange(label, steps, delta, change.rpm, notes)

    return side(chosen, own_notes, own=True), side(others, other_notes, own=False)


def _moved_by(notes: Mapping[int, FixNote], part: str) -> set[str]:
    return {key for note in notes.values() for key in note.moved.get(part, ())}


def _sets_firewall(fixes: Sequence[KeptFix]) -> bool:
    return any(_SETS_FIREWALL.search(fix.script) for fix in fixes)


def _packages_in_use(delta: Delta, own: set[str]) -> set[str]:
    """Select those of these packages that the fixes installed, and that others now require."""
    added = {key for key, (before, _) in delta["packages"].items() if key in own and not before}
    still_installed = added & packages.installed().keys() if added else set()
    return set(packages.in_use(still_installed))
