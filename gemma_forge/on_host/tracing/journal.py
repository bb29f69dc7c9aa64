"""The journal: the list of steps that the open change has made on files, kept on the disk.

The tracer opens a step before a write, which saves the file's present content in the vault, and
closes the step after the write. Because a step is on the disk before it happens, another process
can restore the host from the journal alone. A restore records its own writes here too, so it can be
repeated after a crash.

A service that acts for a fix is not traced. So once a fix has contacted one, the journal also
watches the places where services write settings, and finds their writes by comparing snapshots.
"The settings" in this module are those places: `Coverage.settings`, which is chiefly /etc.

Beside the steps, the journal holds notes, in which the ledger and the open change save their state.

Many methods take `needed`. If it is true and the disk has no room, the method raises OSError, so
that the write is refused. If it is false, the work goes on without the record on the disk.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from gemma_forge.on_host.store import snapshot, store_dir
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState, Tree
from gemma_forge.on_host.tracing import condense, steps
from gemma_forge.on_host.tracing.coverage import Coverage, CoverageLevel
from gemma_forge.on_host.tracing.journal_file import JournalFile, JournalLine
from gemma_forge.on_host.tracing.steps import Author, Step

# The name of the note that lists the paths in which services are now working for a fix. The ledger
# writes it as orders begin and end.
ENTRUSTED = "entrusted"
# The name of the note that says that a fix has contacted a service.
CONTACTED_SERVICE = "asked_services"
_TRIES_TO_COPY = 3
# How much the store may grow before the journal is condensed: during a fix, and at its end.
SLACK_BYTES = 4 << 20
LAST_SLACK_BYTES = 64 << 10


# Called with a file's path and saved state, just before the file is overwritten or removed.
BeforeOverwriting = Callable[[str, FileState], object]


class Journal:
    """The steps and notes of the open change. A new `Journal` reads what its file already holds.

    Work comes in stretches from `begin` to `end`: one fix, or one part of a restore. Within a
    stretch, `open` records the state of a path before a write, and `close` the state after it.
    """

    def __init__(
        self, path: str, vault: Vault, snapshotter: Snapshotter, coverage: Coverage
    ) -> None:
        self.coverage = coverage
        self.notes: dict[str, Any] = {}
        self.lately_noted: set[str] = set()  # the names noted since the latest fix began
        self.others: list[Step] = []  # settings that changed during a fix, not at its request
        self._before_overwriting: BeforeOverwriting | None = None
        self._file = JournalFile(path)
        self._vault = vault
        self._snapshotter = snapshotter
        self._steps: list[Step | None] = []  # by number; None where a step was dropped
        self._open: dict[str, int] = {}  # by path: the number of its open step
        # By path: the number of a closed step that the next write to that path may extend.
        self._latest: dict[str, int] = {}
        # While the settings are being watched: how we last saw them.
        self._settings: Tree | None = None
        self._author, self._fix = Author.FIX, 0
        self._fix_began: int | None = None  # while a fix runs: the number of its first step
        self._condensed_bytes = 0  # `_used_bytes` when the fix began or was last condensed
        self._was_condensed = False  # during the running fix
        self._replay()

    def steps(self, since: int = 0) -> list[Step]:
        """List the steps that changed something, oldest first, from the number `since` on."""
        return [step for step in self._steps[since:] if step and not step.changes_nothing]

    def begin(self, author: Author, before_overwriting: BeforeOverwriting | None = None) -> int:
        """Begin a stretch of work by this author, and return the number of its first step.

        A restore passes `before_overwriting`, to keep a copy for a person of each file that it
        replaces.
        """
        self._author, self._latest, self._fix_began = author, {}, None
        self._before_overwriting = before_overwriting
        if author is Author.FIX:
            self._fix, self.lately_noted = self._fix + 1, set()
            self._vault.reset_count()
            self._fix_began, self._condensed_bytes = len(self._steps), self._used_bytes
            self._was_condensed = False
        return len(self._steps)

    def end(self) -> None:
        """End the stretch: close its open steps, and record what services wrote meanwhile."""
        for path in list(self._open):
            self.close(path)
        if self._settings is not None:
            self._compare_settings()
            self._write({"settings": None}, needed=False)
        self._condense(0 if self._was_condensed else LAST_SLACK_BYTES)
        self._fix_began = None

    @property
    def fix(self) -> int:
        """The number of the latest fix, as in `Step.fix`."""
        return self._fix

    def drop_steps(self, going: Collection[Step], since: int) -> None:
        """Forget steps that have been restored, and the restore's own steps from number `since` on.

        One line of the file does both, so that a crash cannot leave only one of the two groups.
        """
        numbered = enumerate(self._steps)
        self._write({"struck": [n for n, step in numbered if n >= since or step in going]})

    def note(self, **notes: object) -> None:
        """Save facts by name, and flush them to the disk, because a restore depends on them."""
        self.lately_noted.update(notes)
        if any(self.notes.get(name) != value for name, value in notes.items()):
            self._write({"notes": notes}, needed=False, flush=True)

    def note_without_flush(self, name: str, about: object) -> None:
        """Save a fact without waiting for the disk.

        This is for facts that need not survive a power cut, such as the ledger's entries, and the
        notes that only a kept change uses.
        """
        self._write({"notes": {name: about}}, needed=False)

    def open(self, path: str, *, with_content: bool, needed: bool = True) -> None:
        """Record the state of a path that is about to be written.

        `with_content` is false if only its owner, mode or attributes will change. Raises OSError if
        the record is `needed` and cannot be saved.
        """
        self._condense(max(SLACK_BYTES, self._condensed_bytes))
        now = files.describe(path)
        if path in self._open:
            if not with_content or self._step(self._open[path]).holds_content:
                return
            self.close(path)
        self._record_unseen_at(path)
        number = self._latest.get(path)
        if number is not None and _can_extend(self._step(number), now, with_content):
            self._write({"number": number, "step": self._step(number), "open": True}, needed)
            return
        number = len(self._steps)
        for _ in range(_TRIES_TO_COPY):
            if now and with_content:
                now = self._vault.save(path, now, needed=needed)
                if self._before_overwriting:
                    self._before_overwriting(path, now)
            step = Step(path, now, None, self._author, self._fix, _folder_of(path))
            # Flush only where content is at stake. Flushing for each new file or mode would make an
            # installation or `chmod -R` crawl.
            line: JournalLine = {"number": number, "step": step, "open": True}
            self._write(line, needed, flush=bool(now and with_content))
            saved, now = now, files.describe(path) if now and with_content else now
            # Copy the file again if someone wrote to it while it was being copied.
            if not (now and saved) or now.is_unwritten_since(saved):
                break

    def close(self, path: str, author: Author | None = None, left: FileState | None = None) -> None:
        """Record the state of a path after a write. `author` replaces the step's author.

        `left` is the file as the fix left it, if that is known. It counts if someone else has
        changed the file since.

        This never fails. If the state cannot be read, a restore will name the path as a conflict.
        """
        if (number := self._open.pop(path, None)) is None:
            return
        step, after = self._step(number), None
        with contextlib.suppress(OSError):
            after = files.describe(path)
            if after and after.is_file and step.holds_content:
                after = self.read(path, after)
        if left and not (after and after.content == left.content):
            after = left
        step = step._replace(after=after, author=author or step.author)
        if after and after.has_other_names and not step.is_in_place and step.before:
            # The path has become a hard link, and that must come after the steps on the file's
            # older names. So split the step into a removal, and a new last step that makes the
            # link.
            self._write({"number": number, "step": step._replace(after=None), "open": False}, False)
            number, step = len(self._steps), step._replace(before=None)
        self._write({"number": number, "step": step, "open": False}, needed=False)
        self._latest[path] = number

    def open_rename(self, source: str, path: str) -> int:
        """Record a rename that is about to happen, and return its number for `close_rename`."""
        self.close(path)
        if self._is_rename_watched(source, path):
            self._compare_settings()
        moved, replaced = files.describe(source), files.describe(path)
        # Save the moved file too, because someone may delete what a fix has only moved aside.
        if (
            moved
            and self.coverage.of(source) is CoverageLevel.ALL
            and moved.size <= files.LARGEST_TEXT
        ):
            moved = self._vault.save(source, moved, needed=False)
        if replaced and self.coverage.of(path) is not CoverageLevel.ALL:
            replaced = None
        if replaced:
            replaced = self._vault.save(path, replaced)
            if self._before_overwriting:
                self._before_overwriting(path, replaced)
        step = Step(path, replaced, moved, self._author, self._fix, _folder_of(path))
        step = step._replace(source=source, source_folder=_folder_of(source))
        return self._append(step, needed=True, flush=True)

    def has_happened(self, rename: int) -> bool:
        """Tell whether the rename with this number has moved the file away from its old path."""
        step = self._step(rename)
        return step.after is not None and files.identity(step.source) != step.after.identity

    def close_rename(self, rename: int) -> bool:
        """Finish the record of a rename. If it did not happen, drop the step and return False."""
        if not self.has_happened(rename):
            self._write({"number": rename, "step": None, "open": False}, needed=False)
            return False
        step, self._latest = self._step(rename), {}
        # A file that is still open will be written under its new path, so move its step to after
        # the rename.
        for old in [path for path in self._open if files.is_within(path, step.source)]:
            number, new = self._open[old], renamed(old, step.source, step.path)
            continued = self._step(number)._replace(path=new, folder=_folder_of(new))
            self._write({"number": len(self._steps), "step": continued, "open": True}, needed=False)
            self._write({"number": number, "step": None, "open": False}, needed=False)
        if self._is_rename_watched(step.source, step.path):
            self._write({"settings": self._read_settings()}, needed=False)
        return True

    def _is_rename_watched(self, *renamed_paths: str) -> bool:
        return self._settings is not None and any(map(self.coverage.meets_settings, renamed_paths))

    def watch_settings(self) -> None:
        """Take a snapshot of the places where services write settings, until the fix ends.

        The tracer calls this when a fix first contacts a service. We cannot see that service's
        writes, so we find them by comparing with the snapshot.
        """
        if self._settings is None:
            tree = self._read_settings()
            store_dir.flush(self._file.folder)
            self._write({"settings": tree}, flush=True)

    def _read_settings(self) -> Tree:
        return self._snapshotter.take(covered_settings(self.coverage), needed=False)

    def _compare_settings(self) -> None:
        """Record all that has changed in the watched settings since they were last seen."""
        for step in list(steps.between(self._settings or {}, self._read_settings(), Author.UNSEEN)):
            if step.path not in self._open:
                self._append_unseen(step)

    def compare_settings_in(self, tops: Collection[str]) -> None:
        """Record what has changed in these files and folders of the watched settings.

        The ledger calls this just before it changes the note `ENTRUSTED`, which decides whose work
        that is.
        """
        if self._settings is None or not tops:
            return
        starts = tuple(f"{top}/" for top in tops)
        known = {p: state for p, state in self._settings.items() if f"{p}/".startswith(starts)}
        found = snapshot.walk(tops, lambda path: self.coverage.of(path) is CoverageLevel.ALL)
        now = self._snapshotter.take(found, needed=False)
        for step in list(steps.between(known, now, Author.UNSEEN)):
            if step.path not in self._open:
                self._append_unseen(step._replace(folder=step.folder or _folder_of(step.path)))

    def _record_unseen_at(self, path: str) -> None:
        """Record what a service has done to this path, before the fix's own step on it begins."""
        if self._settings is not None and self.coverage.is_setting(path):
            paths = [
                p for p in (*files.parents(path), path) if p == path or p not in self._settings
            ]
            paths = [p for p in paths if self.coverage.is_setting(p) and p not in self._open]
            known = {p: self._settings[p] for p in paths if p in self._settings}
            found = (one for p in paths for one in snapshot.walk([p], {p}.__contains__))
            now = self._snapshotter.take(found, needed=False)
            for step in steps.between(known, now, Author.UNSEEN):
                self._append_unseen(step)

    def _append_unseen(self, step: Step) -> None:
        """Record a change that the fix's own processes did not make.

        It becomes a step only if a service was working there for the fix, and else goes into
        `others`. Without the note `ENTRUSTED`, every such change is a step.
        """
        self._latest, step = {}, step._replace(fix=self._fix)
        if any(files.is_within(step.path, top) for top in self.notes.get(ENTRUSTED, ["/"])):
            self._append(step, needed=False)
        else:
            self._write({"others": step}, needed=False)

    def read(self, path: str, state: FileState) -> FileState:
        """Return the state with its digest, and save the content if it is text.

        A merge needs the text as the fix left it, to tell the fix's lines from later ones of
        others.
        """
        with contextlib.suppress(OSError):
            if files.text(path) is not None:
                return self._vault.save(path, state, flush=False)
        return state._replace(content=files.digest(path))

    @property
    def _used_bytes(self) -> int:
        return self._file.size + self._vault.new_bytes

    def _condense(self, slack: int) -> None:
        """Join the running fix's steps, and delete its copies that no step names any more.

        Does nothing until the store has grown by `slack` bytes. A restore is never condensed,
        because its plan names contents that are in no step yet.
        """
        if self._fix_began is None or self._used_bytes - self._condensed_bytes < slack:
            return
        first, still_open = self._fix_began, set(self._open.values())
        own = {n: step for n, step in enumerate(self._steps[first:], first) if step}
        needed = condense.condensed(own, still_open)
        fewer = [*self._steps[:first], *map(needed.get, range(first, len(self._steps)))]
        with contextlib.suppress(OSError):  # if this fails, the longer journal serves as well
            self._file.replace(self._lines_of(fewer, still_open))
            self._steps = fewer
            self._latest = {path: n for path, n in self._latest.items() if fewer[n]}
            named = steps.contents([*filter(None, fewer), *self.others])
            named.update(state.content for state in (self._settings or {}).values())
            self._snapshotter.forget(self._vault.remove_new(but=named))
        self._condensed_bytes, self._was_condensed = self._used_bytes, True

    def _lines_of(
        self, listed: Sequence[Step | None], still_open: set[int]
    ) -> Iterator[JournalLine]:
        """Yield the lines of a whole journal with these steps.

        The settings come last, because they already include the effect of every step.
        """
        yield {"notes": self.notes}
        for other in self.others:
            yield {"others": other}
        for number, step in enumerate(listed):
            if step:
                yield {"number": number, "step": step, "open": number in still_open}
        yield {"settings": self._settings}

    def _step(self, number: int) -> Step:
        step = self._steps[number]
        assert step
        return step

    def _append(self, step: Step, *, needed: bool, flush: bool = False) -> int:
        """Add a closed step, and return its number."""
        number = len(self._steps)
        self._write({"number": number, "step": step, "open": False}, needed, flush=flush)
        return number

    def _write(self, line: JournalLine, needed: bool = True, *, flush: bool = False) -> None:
        """Append a line to the file, and apply it to the journal in memory."""
        try:
            self._file.append(line, flush=flush)
        except OSError:
            if needed:
                raise
        self._apply_line(line)

    def _apply_line(self, line: JournalLine) -> None:
        """Update the journal in memory from one line, whether new or read from the file."""
        self.notes |= line.get("notes", {})
        self._settings = line.get("settings", self._settings)
        if others := line.get("others"):
            self.others.append(others)
            _update_tree(self._settings or {}, others, self.coverage)
        for number in line.get("struck", ()):
            self._steps[number], self._latest = None, {}
        if "number" not in line:
            return
        number, step = line["number"], line["step"]
        self._steps += [None] * (number + 1 - len(self._steps))
        if (was := self._steps[number]) and self._open.get(was.path) == number:
            del self._open[was.path]
        self._steps[number] = step
        if step and line["open"]:
            self._open[step.path] = number
        elif step and not step.source and self._settings is not None:
            _update_tree(self._settings, step, self.coverage)

    def _replay(self) -> None:
        """Read what another process has written, and close the steps that it left open.

        Anyone may have written to those files since that process died, so a fix's steps become
        `UNSEEN`.
        """
        for line in self._file.lines():
            self._apply_line(line)
        self._fix = max((step.fix for step in self._steps if step), default=0)
        for path, number in list(self._open.items()):
            self.close(path, Author.UNSEEN if self._step(number).author is Author.FIX else None)
        self.end()


def covered_settings(coverage: Coverage) -> Iterator[snapshot.Found]:
    """Walk the places where services write settings, as far as they are fully covered."""
    return snapshot.walk(coverage.settings, lambda path: coverage.of(path) is CoverageLevel.ALL)


def renamed(path: str, old: str, new: str) -> str:
    """Return where `path` is after the file or folder `old` has been renamed to `new`."""
    return new + path[len(old) :] if files.is_within(path, old) else path


def _folder_of(path: str) -> str:
    return files.identity(os.path.dirname(path))


def _can_extend(step: Step, now: FileState | None, with_content: bool) -> bool:
    """Tell whether a closed step can be opened again for the next write to its path.

    It can unless someone else wrote in between. That saves a copy of each of a fix's interim
    versions.
    """
    if (with_content and not step.holds_content) or step.folder != _folder_of(step.path):
        return False
    if any(state and state.has_other_names for state in (step.before, step.after, now)):
        return False
    if with_content and any(state and state.is_folder for state in (step.before, now)):
        return False  # a folder's steps must keep their order with those of its files
    if now and step.after:
        return now.is_unwritten_since(step.after) and now.same_access(step.after)
    return now is step.after


def _update_tree(tree: Tree, step: Step, coverage: Coverage) -> None:
    """Apply a step to the snapshot of the settings, so that it is not found a second time."""
    known = tree.pop(step.path, None)
    if step.after and coverage.is_setting(step.path):
        tree[step.path] = step.after._replace(
            content=step.after.content or (known.content if known else "")
        )
