"""Files that only make sense together, and so go back together or not at all."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from . import files
from .steps import Author, Step

_SIDE_FILE = re.compile(r"-(wal|shm|journal)$")  # SQLite's


class Relocation(NamedTuple):
    """The fix put a copy, or another folder, in the place of one that it removed or moved away."""

    new: tuple[str, ...]  # the new folder, with the name under which it was built
    old: tuple[str, ...]  # the places to leave as they are, if the old path leads to the new folder


def databases_to_leave(steps: Sequence[Step], conflicts: Collection[str]) -> set[str]:
    """An old write-ahead log beside a newer database would roll its rows back."""
    written = {step.path for step in steps if not step.is_access_only}
    groups: dict[str, set[str]] = collections.defaultdict(set)
    for path in filter(_SIDE_FILE.search, written):
        main = _SIDE_FILE.sub("", path)
        groups[main] |= {path, main}
    return {
        path
        for main, group in groups.items()
        if (main not in written and files.identity(main)) or not group.isdisjoint(conflicts)
        for path in group
    }


def relocations(steps: Sequence[Step]) -> Iterator[Relocation]:
    own = [step for step in steps if step.author is not Author.RESTORE]
    made: set[str] = set()
    gone: dict[str, tuple[str, ...]] = {}  # with where each was moved to
    for step in own:
        if step.after and step.after.is_folder and not (step.before or step.source):
            made.add(step.path)
        if step.after and step.path in gone:
            new = step.source or step.path
            if not (step.after.is_folder or step.after.is_file):
                new = os.path.normpath(os.path.join(os.path.dirname(step.path), step.after.content))
            if new in made:
                yield Relocation((new, step.path), gone.pop(step.path))
        if step.source and step.after and step.after.is_folder and step.source not in made:
            gone[step.source] = (step.source, step.path)
        elif step.before and step.before.is_folder and not step.after and step.path not in made:
            gone[step.path] = (step.path,)
    yield from (Relocation((new,), ()) for new in _copies(own, gone, made))


def _copies(steps: Sequence[Step], removed: Collection[str], made: Collection[str]) -> set[str]:
    """Made folders that got every file of a removed one."""
    held: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
    for step in steps:
        entry, folders = (step.after, made) if step.after else (step.before, removed)
        if entry and entry.is_file and entry.size:
            for folder in (folder for folder in files.parents(step.path) if folder in folders):
                held[folder].add((step.path[len(folder) :], entry.content))
    originals = [held[folder] for folder in removed if held[folder]]
    return {new for new in made if any(old <= held[new] for old in originals)}
