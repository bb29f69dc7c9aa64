"""Plan how to reverse a list of steps, while what others have done since stays. Changes nothing.

The planner goes through the steps from the newest to the oldest, and reverses each on a
`PlannedTree`. For each step it compares three states of the path: before the step, after it, and
now.

- If the path is still as the step left it, it gets its earlier state.
- If someone has edited the text since, `merge` removes only the step's lines.
- If someone has renamed the file or its folder, it is found by its identity.
- If the step's work cannot be separated from someone else's, the other's version stays, and that
  is a `FileConflict`.
"""

from __future__ import annotations

import enum
import functools
import os
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.restore import merge
from gemma_forge.on_host.restore.planned_tree import PlannedFile, PlannedTree
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing.coverage import is_generated, is_system
from gemma_forge.on_host.tracing.steps import Author, Step, predecessors

_ACL = "system.posix_acl_access"


class ConflictReason(enum.Enum):
    """Why a path was not restored. The value is the sentence for its notice."""

    CONFLICT = "someone else has changed the same lines or the same file since; their version stays"
    SHARED = "someone else was writing to it too, so it stays as it is, with the fix's writes"
    IN_USE = "the fix made this folder, and it stays for what others have put in it"
    RELOCATED = "the fix moved data here by copying it, and others have used it since, so it stays"


class FileConflict(NamedTuple):
    """A path that keeps some of the fix's work, because someone else's is mixed with it."""

    reason: ConflictReason
    before: FileState | None  # the path's state before the fix
    is_certain: bool = False  # someone has surely edited what the fix's own processes wrote
    step: Step | None = None  # the step that could not be reversed


class RestorePlan:
    """The plan that reverses these steps: the resulting `tree`, and what stood in its way.

    All the planning is done in the constructor. `linked_files.plan` calls it, for a restore and
    for an undo.

    `new_mounts` are the mount points that the fixes made. What lies there now is not what the fixes
    saw, so steps under them are skipped unless their folder is still the same.
    """

    def __init__(self, steps: Sequence[Step], vault: Vault, new_mounts: Sequence[str] = ()) -> None:
        self.tree = PlannedTree(vault)
        self.conflicts: dict[str, FileConflict] = {}
        self.unseen: set[str] = set()  # reversed, though someone else may have written them
        self.used: set[str] = set()  # made by the fix, and changed by others since
        self.failed: list[str] = []  # paths whose planning raised an error
        self._vault = vault
        self._new_mounts = new_mounts
        self._moved_from: dict[PlannedFile | None, str] = {}  # its path before the plan moved it
        self._being_written: Callable[[], Container[str]] = functools.lru_cache(
            files.open_for_writing
        )
        # Files that a merge has turned back into the files they replaced: see `predecessors`.
        self._merged: set[PlannedFile] = set()
        earlier = predecessors(steps)
        for number, step in reversed(list(enumerate(steps))):
            self._step, self._predecessor = step, earlier.get(number)
            try:
                if step.source:
                    self._reverse_rename(step)
                else:
                    self._reverse_write(step)
            except Exception:  # noqa: BLE001  no path may keep the others from coming back
                self.failed.append(step.path)

    def _locate(self, path: str, identity: str) -> str | None:
        """Return where a path is now, given its folder's `identity`. None if the folder is gone."""
        folder, name = os.path.split(path)
        file = self.tree.at(folder)
        if not (file and file.state.identity == identity):
            if any(files.is_within(folder, point) for point in self._new_mounts):
                return None
            if moved := self.tree.find(identity, folder):
                return os.path.join(moved, name)
        return path if file and file.state.is_folder else None

    def _reverse_write(self, step: Step) -> None:
        """Reverse a step that is no rename, at its path and wherever its file has been moved."""
        path, after = self._locate(step.path, step.folder), step.after
        file = self.tree.at(path) if path else None
        is_there = after and file and file.state.identity == after.identity
        # If the fix made a hard link and it is gone, the file's other name is not that link.
        may_have_moved = after and not is_there and (step.is_in_place or not after.has_other_names)
        moved = self.tree.find(after.identity, step.path) if after and may_have_moved else None
        if after and not step.before and not file:
            self._note_use(step)
        if moved:
            self._reverse_write_at(moved, step)
        # If the file was moved aside, its old path may hold its next version, so the step is
        # reversed there too. It may also hold an unrelated file, so a mismatch there is no
        # conflict.
        if path and (not moved or (file and file.state.is_file)):
            conflict = self.conflicts.get(path)
            self._reverse_write_at(path, step)
            if moved and not conflict:
                self.conflicts.pop(path, None)

    def _reverse_write_at(self, path: str, step: Step) -> None:
        """Reverse a step at one path, according to what the step did and what is there now."""
        file, before, after = self.tree.at(path), step.before, step.after
        if not file:
            if before and not after:
                self._recreate(path, before, step)
            # If the step left a file here, someone has deleted it, and it stays deleted.
            return
        if before and not after and before.is_folder and file.state.is_folder:
            # The fix removed this folder, and someone has made it again. Give it its old owner and
            # mode, because what is restored into it must be as private as it was. The first five
            # fields of a state are its access.
            self.tree.edit(file, FileState._make([*before[:5], *file.state[5:]]))
        elif not after or not file.state.same_type(after):
            # Someone has put something else where the step removed or left a file. It stays.
            self.tree.content(file)  # fills in `file.state.content`, which is compared next
            if before and not (file.state.same_body(before) or file in self._merged):
                self._conflict(path, step)
        elif before and before.same_type(after):  # the step changed a file that was there
            self._reverse_edit(path, file, step, before, after, in_place=step.is_in_place)
        elif file.state.is_folder:  # the step made what is here
            self._remove_folder(path, file, step)
        else:
            self._remove_file(path, file, step, after)

    def _recreate(self, path: str, before: FileState | None, step: Step) -> None:
        """Plan for the path to hold the file `before` again, or nothing if that is None."""
        file = before and (self._other_name(path, before) or self.tree.make(before))
        self.tree.put(path, file)
        self._note_author(path, step)

    def _other_name(self, path: str, state: FileState) -> PlannedFile | None:
        """Find a hard-linked file under another of its names, so as to link it again."""
        other_path = state.has_other_names and self.tree.find(state.identity, path)
        return self.tree.at(other_path) if other_path else None

    def _remove_folder(self, path: str, file: PlannedFile, step: Step) -> None:
        """Remove a folder that the step made, unless someone has put something in it."""
        if self._clear_generated(path, file):
            self._recreate(path, step.before, step)
            return
        self._note_use(step)
        used_at = self._moved_from.get(file)  # the fix built it under another name
        if used_at and self.tree.at(os.path.dirname(used_at)) and not self.tree.at(used_at):
            self.tree.move(path, used_at)
            path = used_at
        if step.before:
            self._conflict(path, step)
        # In the system's folders and /var, services keep their own state, which is not worth a
        # notice.
        elif not (is_system(path) or path.startswith("/var/")):
            self._conflict(path, step, ConflictReason.IN_USE)

    def _clear_generated(self, path: str, folder: PlannedFile) -> bool:
        """Empty a folder if it holds only generated files, such as Python's compiled ones.

        Return whether it is empty now.
        """
        inside = [f"{path}/{name}" for name in self.tree.names_in(folder)]
        if not all(map(is_generated, inside)):
            return False
        for child in inside:
            file = self.tree.at(child)
            if file and file.state.is_folder and not self._clear_generated(child, file):
                return False
            self.tree.put(child, None)
        return True

    def _remove_file(self, path: str, file: PlannedFile, step: Step, after: FileState) -> None:
        """Remove a file that the step made. If someone has added to it, keep only their lines."""
        is_same_file = file.state.identity == after.identity
        is_extra_name = after.has_other_names and is_same_file and file.names > 1
        is_shared = not is_extra_name and self._is_shared(file, step)
        is_untouched = is_extra_name or self.tree.content(file) == after.content
        if not is_shared and (is_untouched or is_generated(path)):
            self._recreate(path, step.before, step)
            return
        self._note_use(step)
        if old := self._predecessor:  # as after `sed -i.bak`
            self._reverse_edit(path, file, step._replace(before=old), old, after, in_place=True)
            self._merged.add(file)
        elif is_shared:
            self._conflict(path, step, ConflictReason.SHARED)
        elif step.before or not (merged := self._merge(file, None, after)) or merged.has_conflict:
            self._conflict(path, step)
        elif merged.text:
            self.tree.edit(file, file.state._replace(content=self._vault.add_text(merged.text)))
        else:
            self.tree.put(path, None)

    def _reverse_edit(
        self,
        path: str,
        file: PlannedFile,
        step: Step,
        before: FileState,
        after: FileState,
        *,
        in_place: bool,
    ) -> None:
        """Reverse a step that changed the content or the access of a file, or replaced it."""
        now = file.state
        wanted, is_settled = access_without(before, after, now)
        if not is_settled:
            self._conflict(path, step)
        if before.content != after.content:
            wanted = self._content_without(path, file, step, wanted)
        elif not step.is_in_place:
            self.tree.content(file)  # fills in `file.state.content`, which is used next
        wanted = wanted._replace(content=wanted.content or file.state.content)
        is_as_before = files.same(wanted, before)
        # If the fix replaced the file, replace it again and do not edit it in place. The old file
        # may have had other names, or the new one may have some now.
        is_replaced = not (in_place or now.is_folder or self._is_being_written(file))
        if not (is_replaced and (is_as_before or now.identity == after.identity)):
            self.tree.edit(file, wanted)
        elif is_as_before:
            self._recreate(path, before, step)
        else:
            self.tree.put(path, self.tree.make(wanted._replace(identity=before.identity)))
        if not files.same(wanted, file.found):
            self._note_author(path, step)

    def _content_without(
        self, path: str, file: PlannedFile, step: Step, wanted: FileState
    ) -> FileState:
        """Return `wanted` with the content that the file would have without this step."""
        before, after, content = step.before, step.after, self.tree.content(file)
        assert before
        assert after
        if content == before.content:  # someone has already reversed the step
            return wanted
        # A text that another process holds open, but has not written to, can still be restored.
        is_quiet = content == after.content and self.tree.text(file) is not None
        if step.author is Author.BOTH or (self._is_being_written(file) and not is_quiet):
            self._conflict(path, step, ConflictReason.SHARED)
            return wanted
        if content == after.content:  # nobody has written since the step
            return wanted._replace(content=before.content, mtime_ns=before.mtime_ns)
        merged = self._merge(file, before, after)
        if not merged or merged.has_conflict:
            self._conflict(path, step)
        return wanted._replace(content=self._vault.add_text(merged.text)) if merged else wanted

    def _merge(
        self, file: PlannedFile, before: FileState | None, after: FileState
    ) -> merge.Merged | None:
        """Remove a step's lines from the file's text. None if a version is not known as text."""
        if (now := self.tree.text(file)) is None:
            return None
        old = self._vault.text(before.content) if before else b""
        new = self._vault.text(after.content)
        if new is None and files.digest_of(now[: after.size]) == after.content:
            new = now[: after.size]  # it was not saved, but the file has only grown
        return None if old is None or new is None else merge.without_edit(old, new, now)

    def _reverse_rename(self, step: Step) -> None:
        """Move a renamed file back to its old path, and bring back what the rename replaced."""
        moved = step.after
        assert moved
        source, path = (
            self._locate(step.source, step.source_folder),
            self._locate(step.path, step.folder),
        )
        there, at_source = (self.tree.at(p) if p else None for p in (path, source))
        if at_source and at_source.state.identity == moved.identity and at_source is not there:
            return  # it never happened, or someone has moved it back
        # A file of the same type at the new path counts as the moved one, because an editor saves
        # by replacing the file.
        now_at = path if there and there.state.same_type(moved) else None
        if not (there and there.state.identity == moved.identity):
            now_at = self.tree.find(moved.identity, step.path) or now_at
        if at_source in self._merged:
            # As after `sed -i.bak`: the merge has restored the old path, so only the backup goes.
            aside = self.tree.at(now_at) if now_at else None
            if now_at and aside and self.tree.content(aside) == moved.content:
                self.tree.put(now_at, None)
        elif source and now_at and not at_source and not files.is_within(source, now_at):
            # The usual case: the file still exists, and its old path is free.
            self._moved_from.setdefault(self.tree.at(now_at), now_at)
            self.tree.move(now_at, source)
        elif source and not now_at and not at_source and moved.content:
            self._recreate(source, moved, step)  # someone has deleted what was moved aside
        elif source:
            self.conflicts[source] = FileConflict(
                ConflictReason.CONFLICT, moved, is_certain=True, step=step
            )
        if path and step.before:
            self._reverse_write_at(path, step._replace(after=None))

    def _is_shared(self, file: PlannedFile, step: Step) -> bool:
        return step.author is Author.BOTH or self._is_being_written(file)

    def _is_being_written(self, file: PlannedFile) -> bool:
        """Tell whether a process has the file open for writing.

        Such a file is never replaced, because that process would lose what it writes next.
        """
        return (
            file.state.is_file and bool(file.disk_path) and file.disk_path in self._being_written()
        )

    def _conflict(
        self, path: str, step: Step, reason: ConflictReason = ConflictReason.CONFLICT
    ) -> None:
        if not is_generated(path):
            is_certain = reason is ConflictReason.CONFLICT and step.author is Author.FIX
            self.conflicts[path] = FileConflict(reason, step.before, is_certain, self._step)

    def _note_use(self, step: Step) -> None:
        """Note that someone has changed, filled or removed what this step made."""
        if step.author is not Author.RESTORE:
            self.used.add(step.path)

    def _note_author(self, path: str, step: Step) -> None:
        """Note a reversed path if someone other than the fix may have made its step."""
        if step.author is Author.UNSEEN:
            self.unseen.add(path)


def access_without(before: FileState, after: FileState, now: FileState) -> tuple[FileState, bool]:
    """Return the state `now` without a step's changes to the owner, mode, attributes and locks.

    Each part that is still as the step set it gets its earlier value. The second result is False if
    someone has given one of those parts a third value, which then stays.
    """
    parts = [_access_parts(state) for state in (before, after, now)]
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


def _access_parts(state: FileState) -> dict[str, Any]:
    """Split a file's access into parts that are restored one by one.

    The ACL and the mode are one part, because setting either changes the other.
    """
    parts: dict[str, Any] = {name: value for name, value in state.xattrs.items() if name != _ACL}
    mode = state.mode, state.xattrs.get(_ACL)
    return parts | {"mode": mode, "uid": state.uid, "gid": state.gid, "locks": state.locks}
