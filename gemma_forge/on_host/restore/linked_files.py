"""Find files that only make sense together, so that they are restored together or not at all.

The planner looks at one path at a time. That would harm a SQLite database with its side files, and
data that a fix moved by copying and that others have used since.
"""

from __future__ import annotations

import collections
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.restore.planner import ConflictReason, FileConflict, RestorePlan
from gemma_forge.on_host.system import files
from gemma_forge.on_host.tracing import coverage
from gemma_forge.on_host.tracing.steps import Author, Step

_SIDE_FILE = re.compile(r"-(wal|shm|journal)$")  # SQLite's


class Relocation(NamedTuple):
    """Data that a fix moved by copying: a copy, or a link to one, stands for what it removed."""

    new: tuple[str, ...]  # the copy, and the path by which it is used
    old: tuple[str, ...]  # where the data was, if that path now leads to the copy


def plan(
    steps: Sequence[Step], make_plan: Callable[[Sequence[Step]], RestorePlan], by_packages: set[str]
) -> RestorePlan:
    """Plan a restore of these steps, without the groups of files that must stay as they are.

    A first plan shows where others have been at work. If a group is affected, a second plan leaves
    it out. `by_packages` are dnf's own records, such as its history, which dnf has just updated.
    Those that are in conflict stay as they are, with no notice.
    """
    first = make_plan(steps)
    dnf_records = by_packages & first.conflicts.keys()
    databases = _databases_to_leave(steps, first.conflicts)
    conflicts = {path: first.conflicts[path] for path in databases & first.conflicts.keys()}
    trees: set[str] = set()
    used = {top for path in first.used for top in _with_parents(path)}
    found = _relocations(steps) if used else ()
    for new, old in sorted(found, key=lambda one: (not one.old, one.new)):  # the widest first
        is_new = trees.isdisjoint(_with_parents(new[0])) and not coverage.is_system(new[-1])
        if is_new and not used.isdisjoint(new):
            trees |= {*new, *old}
            conflicts[new[-1]] = FileConflict(ConflictReason.RELOCATED, None)
    if not (dnf_records or databases or trees):
        return first

    def is_reversed(step: Step) -> bool:
        is_left = step.path in dnf_records or (step.path in databases and not step.is_access_only)
        return not is_left and trees.isdisjoint(_with_parents(step.path))

    second = make_plan(list(filter(is_reversed, steps)))
    second.conflicts |= conflicts
    return second


def _with_parents(path: str) -> list[str]:
    return [path, *files.parents(path)]


def _databases_to_leave(steps: Sequence[Step], conflicts: Collection[str]) -> set[str]:
    """Return the files of each SQLite database that cannot be restored as a whole.

    An old write-ahead log beside a newer database would roll its rows back.
    """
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


def _relocations(steps: Sequence[Step]) -> Iterator[Relocation]:
    """Yield the data that these steps moved by copying."""
    own = [s for s in steps if s.author is not Author.RESTORE and not s.is_in_place]
    made: set[str] = set()
    gone: dict[str, tuple[str, ...]] = {}  # by removed path: that path, and where it was moved to
    for step in own:
        if step.source and step.source not in made:
            gone[step.source] = (step.source, step.path)
        elif step.before and step.path not in made:
            gone[step.path] = (step.path,)
        if not step.after:
            continue
        if not step.source:
            made.add(step.path)
        new = step.source or step.path
        if stat.S_ISLNK(step.after.mode):
            new = os.path.normpath(os.path.join(os.path.dirname(step.path), step.after.content))
        if step.path in gone and new in made and not step.after.is_file:
            yield Relocation((new, step.path), gone[step.path])
    yield from (Relocation((new,), ()) for new in _copies(own, gone.keys() - made, made))


def _copies(steps: Sequence[Step], removed: Collection[str], made: Collection[str]) -> set[str]:
    """Select the paths in `made` that hold all the content of a file or folder in `removed`."""
    held: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
    for step in steps:
        state, tops = (step.after, made) if step.after else (step.before, removed)
        if state and state.is_file and state.size:
            for top in (top for top in _with_parents(step.path) if top in tops):
                held[top].add((step.path[len(top) :], state.content))
    by_one_file = collections.defaultdict(list)
    for old in (held[top] for top in removed if held[top]):
        by_one_file[min(old)].append(old)
    return {
        new
        for new in made
        if any(old <= held[new] for one in held[new] for old in by_one_file[one])
    }
