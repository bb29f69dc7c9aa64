"""Rewrite the changes that stay after an undo, as if the undone fixes had never run."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence

from gemma_forge.on_host.restore import merge
from gemma_forge.on_host.store import kept_changes
from gemma_forge.on_host.store.kept_changes import KeptChange
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.steps import Author, Step


def rewritten(
    undone: Mapping[str, KeptChange], rests: Mapping[str, KeptChange | None], vault: Vault
) -> dict[str, KeptChange]:
    """Those that it makes a difference to. `rests` has what stays of each undone change."""
    heirs, names, made = {}, kept_changes.names(), _still_there(list(undone.values()))
    earlier: list[Step] = []
    for name in names[min(map(names.index, rests), default=len(names)) :]:
        if name in rests:
            kept = rests[name]
        else:
            kept = None if kept_changes.is_format_1(name) else kept_changes.load(name)
        beside = undone[name].steps if name in undone else []
        if kept:
            own = _without_lines_of(beside, kept.steps, vault, is_same_change=True)
            own = _without_lines_of(earlier, own, vault, is_same_change=False)
            if (own := _with_leftovers(own, made, vault)) != kept.steps:
                heirs[name] = kept._replace(steps=own)
        earlier += beside
    return heirs


def _without_lines_of(
    undone: Sequence[Step], staying: Sequence[Step], vault: Vault, *, is_same_change: bool
) -> list[Step]:
    """Or the undo of a later fix would bring back a line that it had replaced."""
    result, paths = list(staying), {step.path for step in staying}
    for gone in reversed([step for step in undone if step.path in paths]):
        old, new = _text(gone.before, vault) if gone.before else b"", _text(gone.after, vault)
        if old is None or new is None:
            continue
        names = {gone.path, *(step.source for step in result if step.path == gone.path)}
        # Each step ends with the text that the next begins with.
        merged = functools.lru_cache(maxsize=1)(functools.partial(merge.without_edit, old, new))
        for number, step in enumerate(result):
            if step.path in names and (not is_same_change or step.fix > gone.fix):
                before, after = (_without(merged, e, vault) for e in (step.before, step.after))
                result[number] = step._replace(before=before, after=after)
    return result


def _text(entry: Entry | None, vault: Vault) -> bytes | None:
    return vault.text(entry.content) if entry and entry.is_file and entry.content else None


def _without(
    take_back: Callable[[bytes], merge.Merged], entry: Entry | None, vault: Vault
) -> Entry | None:
    if not entry or (text := _text(entry, vault)) is None:
        return entry
    merged = take_back(text)
    if merged.has_conflict:
        return entry
    return entry._replace(content=vault.add_text(merged.text), size=len(merged.text))


def _with_leftovers(heir: Sequence[Step], made: set[str], vault: Vault) -> list[Step]:
    """A file or folder that an undone fix made has stayed for a later fix's lines.

    That fix now counts as its maker, so that its own undo leaves nothing empty behind. The paths
    that `heir` takes over are removed from `made`.
    """
    result: list[Step] = []
    for step in heir:
        for path in sorted(made.intersection([step.path, *files.parents(step.path)])):
            made.discard(path)
            if (entry := files.describe(path)) and (entry.is_file or entry.is_folder):
                empty = entry._replace(content=vault.add_text(b""), size=0)
                folder = files.identity(os.path.dirname(path))
                after = empty if entry.is_file else entry
                result.append(Step(path, None, after, Author.FIX, step.fix, folder))
        result.append(step)
    return result


def _still_there(changes: Sequence[KeptChange]) -> set[str]:
    """The paths that these changes made, and that their undo has left."""
    made = steps.net_changes(step for change in changes for step in change.steps)
    return {path for path, before in made.items() if before is None and os.path.lexists(path)}
