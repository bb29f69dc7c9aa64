"""Rewrite the kept changes that stay after an undo, as if the undone fixes had never run.

A later fix's saved copy of a file holds the lines of the earlier fixes. Left so, an undo of the
later fix would bring back lines that have been undone. This is like a rebase in git that drops a
commit.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence

from gemma_forge.on_host.restore import merge
from gemma_forge.on_host.store import kept_changes
from gemma_forge.on_host.store.documents import KeptChange
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.steps import Author, Step


def rebase(
    undone: Mapping[str, KeptChange], staying_parts: Mapping[str, KeptChange | None], vault: Vault
) -> dict[str, KeptChange]:
    """Return, by name, the new version of each kept change that the undo makes a difference to.

    `undone` has the undone part of each change, and `staying_parts` what stays of those changes.
    """
    rebased, names, made = {}, kept_changes.names(), _still_there(list(undone.values()))
    earlier: list[Step] = []  # the undone steps of the changes before this one
    for name in names[min(map(names.index, staying_parts), default=len(names)) :]:
        kept = staying_parts[name] if name in staying_parts else kept_changes.load_to_rewrite(name)
        undone_here = undone[name].steps if name in undone else []
        if kept:
            own = _without_lines_of(undone_here, kept.steps, vault, is_same_change=True)
            own = _without_lines_of(earlier, own, vault, is_same_change=False)
            if (own := _with_leftovers(own, made, vault)) != kept.steps:
                rebased[name] = kept._replace(steps=own)
        earlier += undone_here
    return rebased


def _without_lines_of(
    undone: Sequence[Step], staying: Sequence[Step], vault: Vault, *, is_same_change: bool
) -> list[Step]:
    """Remove the undone steps' lines from the saved copies of the staying steps.

    Within one change, only the steps of later fixes are rewritten.
    """
    result, paths = list(staying), {step.path for step in staying}
    for gone in reversed([step for step in undone if step.path in paths]):
        old, new = _text(gone.before, vault) if gone.before else b"", _text(gone.after, vault)
        if old is None or new is None:
            continue
        names = {gone.path, *(step.source for step in result if step.path == gone.path)}
        # One cached result is enough, because each step begins with the text that the step before
        # it ended with.
        merged = functools.lru_cache(maxsize=1)(functools.partial(merge.without_edit, old, new))
        for number, step in enumerate(result):
            if step.path in names and (not is_same_change or step.fix > gone.fix):
                before, after = (_without(merged, e, vault) for e in (step.before, step.after))
                result[number] = step._replace(before=before, after=after)
    return result


def _text(state: FileState | None, vault: Vault) -> bytes | None:
    return vault.text(state.content) if state and state.is_file and state.content else None


def _without(
    remove_lines: Callable[[bytes], merge.Merged], state: FileState | None, vault: Vault
) -> FileState | None:
    """Return the state with the undone lines removed from its text, unless that conflicts."""
    if not state or (text := _text(state, vault)) is None:
        return state
    merged = remove_lines(text)
    if merged.has_conflict:
        return state
    return state._replace(content=vault.add_text(merged.text), size=len(merged.text))


def _with_leftovers(later_steps: Sequence[Step], made: set[str], vault: Vault) -> list[Step]:
    """Make a later fix the creator of the files and folders that stayed only for its sake.

    An undone fix made them, but they hold the later fix's lines or files. With the added steps, the
    later fix's own undo leaves nothing empty behind. The paths that are taken over are removed from
    `made`.
    """
    result: list[Step] = []
    for step in later_steps:
        for path in sorted(made.intersection([step.path, *files.parents(step.path)])):
            made.discard(path)
            if (state := files.describe(path)) and (state.is_file or state.is_folder):
                empty = state._replace(content=vault.add_text(b""), size=0)
                folder = files.identity(os.path.dirname(path))
                after = empty if state.is_file else state
                result.append(Step(path, None, after, Author.FIX, step.fix, folder))
        result.append(step)
    return result


def _still_there(changes: Sequence[KeptChange]) -> set[str]:
    """Return the paths that these changes made, and that their undo has left in place."""
    made = steps.net_changes(step for change in changes for step in change.steps)
    return {path for path, before in made.items() if before is None and os.path.lexists(path)}
