"""Take a change's steps back: plan, keep copies, write, and name what may be someone else's."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

from . import coverage, files
from .copies import Copies
from .coverage import Cover
from .files import Entry
from .journal import Journal
from .put_back import Writer
from .reversal import Conflict, Reversal
from .steps import Author, Step
from .tracer import Tracer
from .vault import Vault

_TRIES_ON_A_BUSY_FILE = 5
_UNSEEN = "a service or a person may have written it beside the fix, and that is taken back too"
_UNIT_LINKS = ("/etc/systemd/", "/run/systemd/")  # what `systemctl enable` has systemd write


class FileRestore:
    """`earlier` are the steps of kept changes that go too. An undo `may_be_reverted` in turn."""

    def __init__(
        self,
        journal: Journal,
        vault: Vault,
        copies: Copies,
        earlier: Sequence[Step] = (),
        *,
        may_be_reverted: bool = False,
    ) -> None:
        self.journal = journal
        self.vault = vault
        self.may_be_reverted = may_be_reverted
        self.spared: Collection[str] = ()  # paths that stay as they are
        self._copies = copies
        self._earlier = earlier
        self._unseen: set[str] = set()
        self._conflicts: dict[str, Conflict] = {}
        self._by_commands: set[str] = set()
        journal.before_overwriting = self._keep_copy

    def settings_in_conflict(self) -> list[str]:
        """Those in which someone has since edited a fix's own lines. Changes nothing."""
        conflicts = Reversal(self._steps(), self.vault).conflicts
        return sorted(
            p for p, found in conflicts.items() if found.is_certain and coverage.is_system(p)
        )

    def run_command(self, argv: Sequence[str], seconds: float) -> None:
        """For the package manager. What it does to files is taken back with the rest.

        Where that conflicts, as in its own lists after a later installation, its version stays.
        """
        first = self.journal.begin(Author.RESTORE)
        try:
            Tracer(self.journal, for_a_fix=False, needs_copies=self.may_be_reverted).run(
                argv, seconds
            )
        finally:
            self.journal.end()
            self._by_commands |= {step.path for step in self.journal.steps(first)}

    def run(self, hidden: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """Returns the paths that it worked on, and those that are still wrong."""
        first = self.journal.begin(Author.RESTORE)
        self._conflicts = {}
        failed = set(self._take_back(self._steps(), hidden))
        for _ in range(_TRIES_ON_A_BUSY_FILE):
            # Alone, a file is read and written so quickly that its writer rarely comes between.
            steps = self._steps()
            moved = {path for step in steps if step.source for path in (step.source, step.path)}
            plain = {
                s.path
                for s in steps
                if s.path in failed and moved.isdisjoint([s.path, *files.parents(s.path)])
            }
            if plain:
                again = self._take_back([step for step in steps if step.path in plain], hidden)
                failed = failed - plain | set(again)
        done = {path for step in self.journal.steps(first) for path in (step.path, step.source)}
        return sorted(done - {""}), sorted(failed)

    def end(self, *, tell: bool = True) -> None:
        self.journal.before_overwriting = lambda *_: None
        with contextlib.suppress(OSError):  # the host matters more than the notice
            if tell:
                self._tell()

    def _steps(self) -> list[Step]:
        return [s for s in (*self._earlier, *self.journal.steps()) if s.path not in self.spared]

    def _take_back(self, steps: Sequence[Step], hidden: Sequence[str]) -> list[str]:
        reversal = Reversal(steps, self.vault, hidden)
        if theirs := {
            p for p in reversal.conflicts if p in self._by_commands and not coverage.is_system(p)
        }:
            reversal = Reversal([s for s in steps if s.path not in theirs], self.vault, hidden)
        self._unseen |= reversal.unseen
        self._conflicts |= reversal.conflicts
        writer = Writer(reversal.draft, self.journal, self.vault, self._needs_copy)
        return reversal.failed + writer.write()

    def _needs_copy(self, path: str) -> bool:
        return self.may_be_reverted or self._may_be_others(path)

    def _may_be_others(self, path: str) -> bool:
        return path in self._unseen and not coverage.is_generated(path)

    def _keep_copy(self, path: str, entry: Entry) -> None:
        self._copies.keep(path, entry, needed=self._may_be_others(path))

    def _tell(self) -> None:
        restores = [step for step in self.journal.steps() if step.author is Author.RESTORE]
        for path, (trouble, before, _) in sorted(self._conflicts.items()):
            if self.journal.coverage.of(path) is not Cover.ALL and not (
                before and before.is_folder
            ):
                continue  # logs and caches are renamed as a matter of course
            copy = before and self._copies.keep(path, before, suffix=".before-the-fix")
            self._copies.name(path, trouble.value, copy, is_left=True)
        for step in restores:
            entry = step.before or step.after
            is_routine = entry and (
                entry.is_folder or (not entry.is_file and step.path.startswith(_UNIT_LINKS))
            )
            if self._may_be_others(step.path) and not is_routine:
                self._copies.name(
                    step.path, _UNSEEN, self._copies.latest.get(step.path), is_left=False
                )
