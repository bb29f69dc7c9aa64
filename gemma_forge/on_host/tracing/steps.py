"""One thing that a change did to one path."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry, Tree


class Author(str, enum.Enum):
    FIX = "fix"  # the fix's own processes
    UNSEEN = "unseen"  # a service that acted for the fix, or someone else at the same time
    BOTH = "both"  # the fix and someone else had the file open for writing at once
    RESTORE = "restore"


class Step(NamedTuple):
    """The two entries have no content where only the owner or the mode changed."""

    path: str
    before: Entry | None
    after: Entry | None
    author: Author
    fix: int = 0  # which of the change's scripts was running, from 1
    folder: str = ""  # the identity of the path's folder, which someone may rename
    source: str = ""  # for a rename: the old path. `before` is what the rename replaced.
    source_folder: str = ""

    @classmethod
    def from_json(cls, saved: list[Any]) -> Step:
        path, before, after, author, *rest = saved
        return cls(path, files.entry_from(before), files.entry_from(after), Author(author), *rest)

    @property
    def holds_content(self) -> bool:
        """False where a file's content was not saved, as before a mere change of its mode."""
        return not (self.before and self.before.is_file) or bool(self.before.content)

    @property
    def is_in_place(self) -> bool:
        before, after = self.before, self.after
        return bool(
            before and after and before.identity == after.identity and before.same_type(after)
        )

    @property
    def is_access_only(self) -> bool:
        return bool(
            self.is_in_place and self.before and self.after and self.before.same_body(self.after)
        )

    @property
    def is_nothing(self) -> bool:
        """A file that was replaced by its equal counts, as other steps know it by its identity."""
        return files.same(self.before, self.after) and (self.is_in_place or not self.before)


def between(before: Tree, after: Tree, author: Author) -> Iterator[Step]:
    """In an order in which they could have happened."""
    for path in sorted(before.keys() - after.keys(), reverse=True) + sorted(after):
        if not files.same(before.get(path), after.get(path)):
            folder = after.get(parent := path.rpartition("/")[0]) or before.get(parent)
            identity = folder.identity if folder else ""
            yield Step(path, before.get(path), after.get(path), author, folder=identity)


def net(steps: Iterable[Step]) -> dict[str, Entry | None]:
    """The paths that end up changed, in order, each as it was at first."""
    ends: dict[str, tuple[Entry | None, Entry | None]] = {}
    for step in steps:
        moved = [(step.source, step.after, None)] if step.source else []
        for path, before, after in (*moved, (step.path, step.before, step.after)):
            first, last = ends.get(path, (before, None))
            ends[path] = _with_content_of(before, first), _with_content_of(last, after)
    return {
        path: first for path, (first, last) in sorted(ends.items()) if not files.same(first, last)
    }


def _with_content_of(other: Entry | None, entry: Entry | None) -> Entry | None:
    is_unread = entry and entry.is_file and not entry.content
    return entry._replace(content=other.content) if entry and other and is_unread else entry


def predecessors(steps: Sequence[Step]) -> dict[int, Entry]:
    """By the step that makes a file: the file that an earlier one took away from that path."""
    taken: dict[str, Entry | None] = {}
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
    return {entry.content for step in steps for entry in (step.before, step.after) if entry}
