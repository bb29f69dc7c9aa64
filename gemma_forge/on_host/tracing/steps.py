"""The step: one thing that a change did to one path, with the states before and after it.

The journal records steps, a kept change stores them, and a restore or an undo reverses them. The
functions here answer questions about a list of steps, and change nothing.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState, Tree


class Author(str, enum.Enum):
    """Who made a step. It decides how far a restore may trust the step."""

    FIX = "fix"  # the fix's own processes
    UNSEEN = "unseen"  # a service that acted for the fix, or someone else at the same time
    BOTH = "both"  # the fix and someone else had the file open for writing at once
    RESTORE = "restore"  # a restore or an undo, or a command that one of them ran


class Step(NamedTuple):
    """One write to one path. `before` or `after` is None where the path did not exist.

    If only the owner, the mode or an attribute changed, the two states hold no content. A step is
    stored as a JSON list, so the order of the fields must stay.
    """

    path: str
    before: FileState | None
    after: FileState | None
    author: Author
    fix: int = 0  # which of the change's fixes was running, counted from 1
    folder: str = ""  # the identity of the path's folder, by which we find it after a rename
    # For a rename: the old path. `after` is then the moved file, and `before` what it replaced.
    source: str = ""
    source_folder: str = ""  # the identity of the old path's folder

    @classmethod
    def from_json(cls, saved: list[Any]) -> Step:
        path, before, after, author, *rest = saved
        return cls(path, files.state_from(before), files.state_from(after), Author(author), *rest)

    @property
    def holds_content(self) -> bool:
        """Tell whether the step knows the earlier content, or there was no file to have any.

        This is false for a step that was opened only for a change of owner, mode or attributes.
        """
        return not (self.before and self.before.is_file) or bool(self.before.content)

    @property
    def is_in_place(self) -> bool:
        """Tell whether the file was changed where it is, and not replaced by another."""
        before, after = self.before, self.after
        return bool(
            before and after and before.identity == after.identity and before.same_type(after)
        )

    @property
    def is_access_only(self) -> bool:
        """Tell whether the step changed only the owner, the mode or attributes."""
        return bool(
            self.is_in_place and self.before and self.after and self.before.same_body(self.after)
        )

    @property
    def changes_nothing(self) -> bool:
        """Tell whether the step left the path exactly as it was.

        Replacing a file by an equal one is a change, because other steps know the file by its
        identity.
        """
        return files.same(self.before, self.after) and (self.is_in_place or not self.before)


def between(before: Tree, after: Tree, author: Author) -> Iterator[Step]:
    """Yield the steps that turn one snapshot into another, in an order that is possible.

    Removals come first, from the deepest path up. The other paths follow from the top down.
    """
    for path in sorted(before.keys() - after.keys(), reverse=True) + sorted(after):
        if not files.same(before.get(path), after.get(path)):
            folder = after.get(parent := path.rpartition("/")[0]) or before.get(parent)
            identity = folder.identity if folder else ""
            yield Step(path, before.get(path), after.get(path), author, folder=identity)


def net_changes(steps: Iterable[Step]) -> dict[str, FileState | None]:
    """Return the paths that differ after all these steps, sorted, each with its first state."""
    ends: dict[str, tuple[FileState | None, FileState | None]] = {}
    for step in steps:
        moved = [(step.source, step.after, None)] if step.source else []
        for path, before, after in (*moved, (step.path, step.before, step.after)):
            first, last = ends.get(path, (before, None))
            ends[path] = _with_content_of(before, first), _with_content_of(last, after)
    return {
        path: first for path, (first, last) in sorted(ends.items()) if not files.same(first, last)
    }


def _with_content_of(other: FileState | None, state: FileState | None) -> FileState | None:
    """Return `state`, with the content of `other` if its own was not read."""
    is_unread = state and state.is_file and not state.content
    return state._replace(content=other.content) if state and other and is_unread else state


def predecessors(steps: Sequence[Step]) -> dict[int, FileState]:
    """Find the steps that make a file where an earlier step removed one or moved it away.

    Return, by the index of each such step, the earlier file. `sed -i.bak` and editors work this
    way.
    """
    taken: dict[str, FileState | None] = {}
    found = {}
    for number, step in enumerate(steps):
        old = taken.pop(step.path, None)
        if old and old.is_file and old.content and not step.before:
            found[number] = old
        if step.source:
            taken[step.source] = step.after
        elif not step.after:
            taken[step.path] = step.before
    return found


def contents(steps: Iterable[Step]) -> set[str]:
    """Return the digests of all the contents that these steps name."""
    return {state.content for step in steps for state in (step.before, step.after) if state}
