"""What the open change has done to files. Each step is on the disk before it happens."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from gemma_forge.on_host.checkpoint import snapshot
from gemma_forge.on_host.checkpoint.snapshot import Snapshotter
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry, Tree
from gemma_forge.on_host.tracing import condense, steps
from gemma_forge.on_host.tracing.coverage import Cover, Coverage
from gemma_forge.on_host.tracing.journal_file import JournalFile, Line
from gemma_forge.on_host.tracing.steps import Author, Step

ENTRUSTED = "entrusted"  # the note that lists the paths on which services now work for a fix
_TRIES_TO_COPY = 3
# How much the store may grow before the journal is condensed: during a fix, and at its end.
SLACK_BYTES = 4 << 20
LAST_SLACK_BYTES = 64 << 10


class Journal:
    """A step is opened with the state before it, and closed with the state after it."""

    def __init__(
        self, path: str, vault: Vault, snapshotter: Snapshotter, coverage: Coverage
    ) -> None:
        self.coverage = coverage
        self.notes: dict[str, Any] = {}
        self.lately_noted: set[str] = set()  # since the latest fix began
        self.others: list[Step] = []  # settings that changed beside a fix, not at its request
        self.before_overwriting: Callable[[str, Entry], object] = lambda *_: None
        self._file = JournalFile(path)
        self._vault = vault
        self._snapshotter = snapshotter
        self._steps: list[Step | None] = []
        self._open: dict[str, int] = {}
        self._latest: dict[str, int] = {}  # the steps that a next one on the same path may extend
        self._settings: Tree | None = None  # while services act for a fix: how we last saw them
        self._author, self._fix = Author.FIX, 0
        self._fix_began: int | None = None  # while a fix runs: the number of its first step
        self._condensed_bytes = 0  # what `_used_bytes` was when it last held nothing needless
        self._was_condensed = False  # during the running fix
        self._replay()

    def steps(self, since: int = 0) -> list[Step]:
        return [step for step in self._steps[since:] if step and not step.is_nothing]

    def begin(self, author: Author) -> int:
        """Returns the number of the next step."""
        self._author, self._latest, self._fix_began = author, {}, None
        if author is Author.FIX:
            self._fix, self.lately_noted = self._fix + 1, set()
            self._vault.count_anew()
            self._fix_began, self._condensed_bytes = len(self._steps), self._used_bytes
            self._was_condensed = False
        return len(self._steps)

    def end(self) -> None:
        for path in list(self._open):
            self.close(path)
        if self._settings is not None:
            self._compare_settings()
            self._write({"settings": None}, needed=False)
        self._condense(0 if self._was_condensed else LAST_SLACK_BYTES)
        self._fix_began = None

    @property
    def fix(self) -> int:
        """The number of the latest fix."""
        return self._fix

    def strike(self, going: Collection[Step], since: int) -> None:
        """Remove these steps, and those from `since` on, which took them back, in one line."""
        numbered = enumerate(self._steps)
        self._write({"struck": [n for n, step in numbered if n >= since or step in going]})

    def note(self, **notes: object) -> None:
        self.lately_noted.update(notes)
        if any(self.notes.get(name) != value for name, value in notes.items()):
            self._write({"notes": notes}, needed=False, flush=True)

    def note_for_keeping(self, name: str, about: object) -> None:
        """A restore does without it, so it need not be on the disk before the verdict."""
        self._write({"notes": {name: about}}, needed=False)

    def open(self, path: str, *, with_content: bool, needed: bool = True) -> None:
        """Raises if a `needed` way back cannot be saved."""
        self._condense(max(SLACK_BYTES, self._condensed_bytes))
        now = files.describe(path)
        if path in self._open:
            if not with_content or self._step(self._open[path]).holds_content:
                return
            self.close(path)
        self._notice_service(path)
        number = self._latest.get(path)
        if number is not None and _can_extend(self._step(number), now, with_content):
            self._write({"number": number, "step": self._step(number), "open": True}, needed)
            return
        number = len(self._steps)
        for _ in range(_TRIES_TO_COPY):
            if now and with_content:
                now = self._vault.save(path, now, needed=needed)
                self.before_overwriting(path, now)
            step = Step(path, now, None, self._author, self._fix, _folder_of(path))
            # Flushing each new file or mode would make an installation or `chmod -R` crawl.
            line = {"number": number, "step": step, "open": True}
            self._write(line, needed, flush=bool(now and with_content))
            saved, now = now, files.describe(path) if now and with_content else now
            if not (now and saved) or now.is_unwritten_since(saved):  # while it was being copied
                break

    def close(self, path: str, author: Author | None = None) -> None:
        """Never fails: where the state cannot be read, the restore will name the path."""
        if (number := self._open.pop(path, None)) is None:
            return
        step, after = self._step(number), None
        with contextlib.suppress(OSError):
            after = files.describe(path)
            if after and after.is_file and step.holds_content:
                after = self._with_content(path, after)
        step = step._replace(after=after, author=author or step.author)
        if after and after.has_other_names and not step.is_in_place and step.before:
            # A new name for a file must come after the steps on its older names.
            self._write({"number": number, "step": step._replace(after=None), "open": False}, False)
            number, step = len(self._steps), step._replace(before=None)
        self._write({"number": number, "step": step, "open": False}, needed=False)
        self._latest[path] = number

    def open_rename(self, source: str, path: str) -> int:
        self.close(path)
        if self._is_watched(source, path):
            self._compare_settings()
        moved, replaced = files.describe(source), files.describe(path)
        # Someone may delete what a fix has only moved aside.
        if moved and self.coverage.of(source) is Cover.ALL and moved.size <= files.LARGEST_TEXT:
            moved = self._vault.save(source, moved, needed=False)
        if replaced and self.coverage.of(path) is not Cover.ALL:
            replaced = None
        if replaced:
            replaced = self._vault.save(path, replaced)
            self.before_overwriting(path, replaced)
        step = Step(path, replaced, moved, self._author, self._fix, _folder_of(path))
        step = step._replace(source=source, source_folder=_folder_of(source))
        return self._append(step, needed=True, flush=True)

    def has_happened(self, rename: int) -> bool:
        step = self._step(rename)
        return step.after is not None and files.identity(step.source) != step.after.identity

    def close_rename(self, rename: int) -> bool:
        if not self.has_happened(rename):
            self._write({"number": rename, "step": None, "open": False}, needed=False)
            return False
        step, self._latest = self._step(rename), {}
        # A file that is still open may be written under its new path, so its step comes after.
        for old in [path for path in self._open if files.is_within(path, step.source)]:
            number, new = self._open[old], renamed(old, step.source, step.path)
            going_on = self._step(number)._replace(path=new, folder=_folder_of(new))
            self._write({"number": len(self._steps), "step": going_on, "open": True}, needed=False)
            self._write({"number": number, "step": None, "open": False}, needed=False)
        if self._is_watched(step.source, step.path):
            self._write({"settings": self._read_settings()}, needed=False)
        return True

    def _is_watched(self, *renamed_paths: str) -> bool:
        return self._settings is not None and any(map(self.coverage.meets_settings, renamed_paths))

    def watch_settings(self) -> None:
        """From now to the fix's end, a service may write for it, and we cannot see who writes."""
        if self._settings is None:
            tree = self._read_settings()
            store_dir.flush(self._file.folder)
            self._write({"settings": tree}, flush=True)

    def _read_settings(self) -> Tree:
        return self._snapshotter.take(covered_settings(self.coverage), needed=False)

    def _compare_settings(self) -> None:
        for step in list(steps.between(self._settings or {}, self._read_settings(), Author.UNSEEN)):
            if step.path not in self._open:
                self._append_unseen(step)

    def compare_settings_in(self, tops: Collection[str]) -> None:
        """Record what has changed in these files and folders, before `ENTRUSTED` changes."""
        if self._settings is None or not tops:
            return
        starts = tuple(f"{top}/" for top in tops)
        known = {p: entry for p, entry in self._settings.items() if f"{p}/".startswith(starts)}
        found = snapshot.walk(tops, lambda path: self.coverage.of(path) is Cover.ALL)
        now = self._snapshotter.take(found, needed=False)
        for step in list(steps.between(known, now, Author.UNSEEN)):
            if step.path not in self._open:
                self._append_unseen(step._replace(folder=step.folder or _folder_of(step.path)))

    def _notice_service(self, path: str) -> None:
        """What a service has done to a file comes before what the fix now does to it."""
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

        It is a step only if a service was working there for the fix. The journal of an older
        release has no such note, and counts them all.
        """
        self._latest, step = {}, step._replace(fix=self._fix)
        if any(files.is_within(step.path, top) for top in self.notes.get(ENTRUSTED, ["/"])):
            self._append(step, needed=False)
        else:
            self._write({"others": step}, needed=False)

    def _with_content(self, path: str, entry: Entry) -> Entry:
        """Text is saved, so that later lines of others can be told from the fix's."""
        with contextlib.suppress(OSError):
            if files.text(path) is not None:
                return self._vault.save(path, entry, flush=False)
        return entry._replace(content=files.digest(path))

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
        with contextlib.suppress(OSError):  # the longer journal is as good a way back
            self._file.replace(self._lines_of(fewer, still_open))
            self._steps = fewer
            self._latest = {path: n for path, n in self._latest.items() if fewer[n]}
            named = steps.contents([*filter(None, fewer), *self.others])
            named.update(entry.content for entry in (self._settings or {}).values())
            self._snapshotter.forget(self._vault.remove_new(but=named))
        self._condensed_bytes, self._was_condensed = self._used_bytes, True

    def _lines_of(self, listed: Sequence[Step | None], still_open: set[int]) -> Iterator[Line]:
        """Yield a whole journal with these steps. The settings, being up to date, come last."""
        yield {"notes": self.notes}
        yield from ({"others": step} for step in self.others)
        for number, step in enumerate(listed):
            if step:
                yield {"number": number, "step": step, "open": number in still_open}
        yield {"settings": self._settings}

    def _step(self, number: int) -> Step:
        step = self._steps[number]
        assert step
        return step

    def _append(self, step: Step, *, needed: bool, flush: bool = False) -> int:
        number = len(self._steps)
        self._write({"number": number, "step": step, "open": False}, needed, flush=flush)
        return number

    def _write(self, line: Line, needed: bool = True, *, flush: bool = False) -> None:
        try:
            self._file.append(line, flush=flush)
        except OSError:
            if needed:
                raise
        self._take_in(line)

    def _take_in(self, line: Line) -> None:
        self.notes |= line.get("notes", {})
        self._settings = line.get("settings", self._settings)
        if others := line.get("others"):
            self.others.append(others)
            _follow(self._settings or {}, others, self.coverage)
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
            _follow(self._settings, step, self.coverage)

    def _replay(self) -> None:
        """Read the journal of another process, and close the steps that it has left open."""
        for line in self._file.lines():
            self._take_in(line)
        self._fix = max((step.fix for step in self._steps if step), default=0)
        for path, number in list(self._open.items()):
            self.close(path, Author.UNSEEN if self._step(number).author is Author.FIX else None)
        self.end()


def covered_settings(coverage: Coverage) -> Iterator[snapshot.Found]:
    return snapshot.walk(coverage.settings, lambda path: coverage.of(path) is Cover.ALL)


def renamed(path: str, old: str, new: str) -> str:
    return new + path[len(old) :] if files.is_within(path, old) else path


def _folder_of(path: str) -> str:
    return files.identity(os.path.dirname(path))


def _can_extend(step: Step, now: Entry | None, with_content: bool) -> bool:
    """Unless someone else came in between. It spares the copies of a fix's temporary files."""
    if (with_content and not step.holds_content) or step.folder != _folder_of(step.path):
        return False
    if any(entry and entry.has_other_names for entry in (step.before, step.after, now)):
        return False
    if with_content and any(entry and entry.is_folder for entry in (step.before, now)):
        return False  # its steps must keep their order with those of its files
    if now and step.after:
        return now.is_unwritten_since(step.after) and now.same_access(step.after)
    return now is step.after


def _follow(tree: Tree, step: Step, coverage: Coverage) -> None:
    known = tree.pop(step.path, None)
    if step.after and coverage.is_setting(step.path):
        tree[step.path] = step.after._replace(
            content=step.after.content or (known.content if known else "")
        )
