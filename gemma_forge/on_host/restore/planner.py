"""Work out how to take steps back while what others have done since stays. Changes nothing."""

from __future__ import annotations

import enum
import functools
import os
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.restore import merge
from gemma_forge.on_host.restore.planned_tree import Draft, Node
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing.coverage import is_generated, is_system
from gemma_forge.on_host.tracing.steps import Author, Step, predecessors

_ACL = "system.posix_acl_access"


class Trouble(enum.Enum):
    CONFLICT = "someone else has changed the same lines or the same file since; their version stays"
    SHARED = "someone else was writing to it too, so it stays as it is, with the fix's writes"
    IN_USE = "the fix made this folder, and it stays for what others have put in it"
    RELOCATED = "the fix moved data here by copying it, and others have used it since, so it stays"


class Conflict(NamedTuple):
    trouble: Trouble
    before: Entry | None  # the fix
    is_certain: bool = False  # that someone has edited what the fix's own processes wrote
    step: Step | None = None  # that could not be taken back


class Reversal:
    """`hidden` are mount points that the fixes made: what lies there now is not what they saw."""

    def __init__(self, steps: Sequence[Step], vault: Vault, hidden: Sequence[str] = ()) -> None:
        self.draft = Draft(vault)
        self.conflicts: dict[str, Conflict] = {}
        self.unseen: set[str] = set()  # taken back, though someone else may have written them
        self.used: set[str] = set()  # the fix made them, and others have changed them since
        self.failed: list[str] = []
        self._vault = vault
        self._hidden = hidden
        self._moved_from: dict[Node | None, str] = {}
        self._being_written: Callable[[], Container[str]] = functools.lru_cache(
            files.open_for_writing
        )
        self._merged: set[Node] = set()  # they stand in for the file whose place they took
        earlier = predecessors(steps)
        for number, step in reversed(list(enumerate(steps))):
            self._step, self._predecessor = step, earlier.get(number)
            try:
                (self._move_back if step.source else self._take_back)(step)
            except Exception:  # noqa: BLE001  no path may keep the others from coming back
                self.failed.append(step.path)

    def _place(self, path: str, identity: str) -> str | None:
        """Where the path is now, if its folder still exists."""
        folder, name = os.path.split(path)
        node = self.draft.at(folder)
        if not (node and node.entry.identity == identity):
            if any(files.is_within(folder, point) for point in self._hidden):
                return None
            if moved := self.draft.find(identity, folder):
                return os.path.join(moved, name)
        return path if node and node.entry.is_folder else None

    def _take_back(self, step: Step) -> None:
        path, after = self._place(step.path, step.folder), step.after
        node = self.draft.at(path) if path else None
        is_there = after and node and node.entry.identity == after.identity
        # The other name of a hard link is not where the fix's name has gone.
        may_have_moved = after and not is_there and (step.is_in_place or not after.has_other_names)
        moved = self.draft.find(after.identity, step.path) if after and may_have_moved else None
        if after and not step.before and not node:
            self._note_use(step)
        if moved:
            self._take_back_at(moved, step)
        # Beside a file that was moved aside stands its next version, or an unrelated file.
        if path and (not moved or (node and node.entry.is_file)):
            conflict = self.conflicts.get(path)
            self._take_back_at(path, step)
            if moved and not conflict:
                self.conflicts.pop(path, None)

    def _take_back_at(self, path: str, step: Step) -> None:
        node, before, after = self.draft.at(path), step.before, step.after
        if not node:
            if before and not after:
                self._put_back(path, before, step)
            return  # else someone has deleted it, and it stays so
        if before and not after and before.is_folder and node.entry.is_folder:
            # Someone has made it anew. What goes back into it must be as private as it was.
            self.draft.edit(node, Entry._make([*before[:5], *node.entry[5:]]))
        elif not after or not node.entry.same_type(after):
            self.draft.content(node)
            if before and not (node.entry.same_body(before) or node in self._merged):
                self._conflict(path, step)
        elif before and before.same_type(after):
            self._edit_back(path, node, step, before, after, in_place=step.is_in_place)
        elif node.entry.is_folder:
            self._remove_folder(path, node, step)
        else:
            self._remove_file(path, node, step, after)

    def _put_back(self, path: str, before: Entry | None, step: Step) -> None:
        node = before and (self._other_name(path, before) or self.draft.make(before))
        self.draft.put(path, node)
        self._note_author(path, step)

    def _other_name(self, path: str, entry: Entry) -> Node | None:
        twin = entry.has_other_names and self.draft.find(entry.identity, path)
        return self.draft.at(twin) if twin else None

    def _remove_folder(self, path: str, node: Node, step: Step) -> None:
        """It stays for what someone has put in it."""
        if self._empty(path, node):
            self._put_back(path, step.before, step)
            return
        self._note_use(step)
        used_at = self._moved_from.get(node)  # the fix built it under another name
        if used_at and self.draft.at(os.path.dirname(used_at)) and not self.draft.at(used_at):
            self.draft.move(path, used_at)
            path = used_at
        if step.before:
            self._conflict(path, step)
        elif not (is_system(path) or path.startswith("/var/")):  # there, services keep their state
            self._conflict(path, step, Trouble.IN_USE)

    def _empty(self, path: str, folder: Node) -> bool:
        """Of what programs generate, such as Python's compiled files, if it holds nothing else."""
        inside = [f"{path}/{name}" for name in self.draft.names_in(folder)]
        if not all(map(is_generated, inside)):
            return False
        for child in inside:
            node = self.draft.at(child)
            if node and node.entry.is_folder and not self._empty(child, node):
                return False
            self.draft.put(child, None)
        return True

    def _remove_file(self, path: str, node: Node, step: Step, after: Entry) -> None:
        is_same_file = node.entry.identity == after.identity
        is_extra_name = after.has_other_names and is_same_file and node.names > 1
        is_shared = not is_extra_name and self._is_shared(node, step)
        is_untouched = is_extra_name or self.draft.content(node) == after.content
        if not is_shared and (is_untouched or is_generated(path)):
            self._put_back(path, step.before, step)
            return
        self._note_use(step)
        if old := self._predecessor:  # as after `sed -i.bak`
            self._edit_back(path, node, step._replace(before=old), old, after, in_place=True)
            self._merged.add(node)
        elif is_shared:
            self._conflict(path, step, Trouble.SHARED)
        elif step.before or not (merged := self._merge(node, None, after)) or merged.has_conflict:
            self._conflict(path, step)
        elif merged.text:
            self.draft.edit(node, node.entry._replace(content=self._vault.add_text(merged.text)))
        else:
            self.draft.put(path, None)

    def _edit_back(
        self, path: str, node: Node, step: Step, before: Entry, after: Entry, *, in_place: bool
    ) -> None:
        now = node.entry
        wanted, is_settled = access_without(before, after, now)
        if not is_settled:
            self._conflict(path, step)
        if before.content != after.content:
            wanted = self._content_without(path, node, step, wanted)
        elif not step.is_in_place:
            self.draft.content(node)
        wanted = wanted._replace(content=wanted.content or node.entry.content)
        is_as_before = files.same(wanted, before)
        # A file that the fix replaced is replaced again: it may have had other names, or have now.
        is_replaced = not (in_place or now.is_folder or self._is_being_written(node))
        if not (is_replaced and (is_as_before or now.identity == after.identity)):
            self.draft.edit(node, wanted)
        elif is_as_before:
            self._put_back(path, before, step)
        else:
            self.draft.put(path, self.draft.make(wanted._replace(identity=before.identity)))
        if not files.same(wanted, node.found):
            self._note_author(path, step)

    def _content_without(self, path: str, node: Node, step: Step, wanted: Entry) -> Entry:
        before, after, content = step.before, step.after, self.draft.content(node)
        assert before
        assert after
        if content == before.content:
            return wanted
        is_quiet = content == after.content and self.draft.text(node) is not None
        if step.author is Author.BOTH or (self._is_being_written(node) and not is_quiet):
            self._conflict(path, step, Trouble.SHARED)
            return wanted
        if content == after.content:
            return wanted._replace(content=before.content, mtime_ns=before.mtime_ns)
        merged = self._merge(node, before, after)
        if not merged or merged.has_conflict:
            self._conflict(path, step)
        return wanted._replace(content=self._vault.add_text(merged.text)) if merged else wanted

    def _merge(self, node: Node, before: Entry | None, after: Entry) -> merge.Merged | None:
        if (now := self.draft.text(node)) is None:
            return None
        old = self._vault.text(before.content) if before else b""
        new = self._vault.text(after.content)
        if new is None and files.digest_of(now[: after.size]) == after.content:
            new = now[: after.size]  # it was not saved, but the file has only grown
        return None if old is None or new is None else merge.take_back(old, new, now)

    def _move_back(self, step: Step) -> None:
        moved = step.after
        assert moved
        source, path = (
            self._place(step.source, step.source_folder),
            self._place(step.path, step.folder),
        )
        there, at_source = (self.draft.at(p) if p else None for p in (path, source))
        if at_source and at_source.entry.identity == moved.identity and at_source is not there:
            return  # it never happened, or someone has moved it back
        # An editor replaces a file with a new one.
        now_at = path if there and there.entry.same_type(moved) else None
        if not (there and there.entry.identity == moved.identity):
            now_at = self.draft.find(moved.identity, step.path) or now_at
        if at_source in self._merged:
            aside = self.draft.at(now_at) if now_at else None
            if now_at and aside and self.draft.content(aside) == moved.content:
                self.draft.put(now_at, None)
        elif source and now_at and not at_source and not files.is_within(source, now_at):
            self._moved_from.setdefault(self.draft.at(now_at), now_at)
            self.draft.move(now_at, source)
        elif source and not now_at and not at_source and moved.content:
            self._put_back(source, moved, step)
        elif source:
            self.conflicts[source] = Conflict(Trouble.CONFLICT, moved, is_certain=True, step=step)
        if path and step.before:
            self._take_back_at(path, step._replace(after=None))

    def _is_shared(self, node: Node, step: Step) -> bool:
        return step.author is Author.BOTH or self._is_being_written(node)

    def _is_being_written(self, node: Node) -> bool:
        """Such a file is never replaced: its writer would lose what comes next."""
        return (
            node.entry.is_file and bool(node.disk_path) and node.disk_path in self._being_written()
        )

    def _conflict(self, path: str, step: Step, trouble: Trouble = Trouble.CONFLICT) -> None:
        if not is_generated(path):
            is_certain = trouble is Trouble.CONFLICT and step.author is Author.FIX
            self.conflicts[path] = Conflict(trouble, step.before, is_certain, self._step)

    def _note_use(self, step: Step) -> None:
        if step.author is not Author.RESTORE:
            self.used.add(step.path)

    def _note_author(self, path: str, step: Step) -> None:
        if step.author is Author.UNSEEN:
            self.unseen.add(path)


def access_without(before: Entry, after: Entry, now: Entry) -> tuple[Entry, bool]:
    """Each part that still is as the fix set it goes back. False if one has a third value."""
    parts = [_access_parts(entry) for entry in (before, after, now)]
    old, new, live = parts
    wanted, is_settled = dict(live), True
    for name in (name for name in {*old, *new} if old.get(name) != new.get(name)):
        if live.get(name) == new.get(name):
            wanted[name] = old.get(name)
        is_settled &= live.get(name) in (old.get(name), new.get(name))
    mode, acl = wanted.pop("mode")
    uid, gid, locks = (wanted.pop(name) for name in ("uid", "gid", "locks"))
    xattrs = {name: value for name, value in {**wanted, _ACL: acl}.items() if value is not None}
    return now._replace(mode=mode, uid=uid, gid=gid, locks=locks, xattrs=xattrs), is_settled


def _access_parts(entry: Entry) -> dict[str, Any]:
    """An ACL and the mode are two views of one thing."""
    parts: dict[str, Any] = {name: value for name, value in entry.xattrs.items() if name != _ACL}
    mode = entry.mode, entry.xattrs.get(_ACL)
    return parts | {"mode": mode, "uid": entry.uid, "gid": entry.gid, "locks": entry.locks}
