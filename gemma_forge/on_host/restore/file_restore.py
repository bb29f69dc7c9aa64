"""Take a change's steps back: plan, keep copies, write, and name what may be someone else's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from gemma_forge.on_host.restore import linked_files
from gemma_forge.on_host.restore.planner import Conflict, Reversal, Trouble
from gemma_forge.on_host.restore.writer import Writer
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import Finished
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing import coverage
from gemma_forge.on_host.tracing.coverage import Cover, Coverage
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.on_host.tracing.tracer import Tracer
from gemma_forge.on_host.undo.managers import Managers

_TRIES_ON_A_BUSY_FILE = 5
UNSEEN = "a service or a person may have written it beside the fix, and that is taken back too"
_UNIT_LINKS = ("/etc/systemd/", "/run/systemd/")  # what `systemctl enable` has systemd write


class FileRestore:
    """`earlier` are the steps of kept changes that go too. Only an undo has `managers`."""

    def __init__(
        self,
        journal: Journal,
        vault: Vault,
        copies: Copies,
        earlier: Sequence[Step] = (),
        managers: Managers | None = None,
    ) -> None:
        self.journal = journal
        self.vault = vault
        self.managers = managers
        self.may_be_reverted = managers is not None  # an undo runs under a checkpoint of its own
        self.spared: set[str] = set()  # paths that stay as they are
        self._copies = copies
        self._earlier = earlier
        self._unseen: set[str] = set()
        self._conflicts: dict[str, Conflict] = {}
        self._of_commands: list[Step] = []
        self._standing: dict[str, list[Step]] = {}  # by path: steps that are not taken back
        journal.before_overwriting = self._keep_copy

    @contextlib.contextmanager
    def guarding(self, path: str) -> Iterator[None]:
        """What is written to this file meanwhile is taken back."""
        first = self.journal.begin(Author.RESTORE)
        self.journal.open(path, with_content=True, needed=False)
        try:
            yield
        finally:
            self.journal.end()
            if steps := self.journal.steps(first):
                self.journal.begin(Author.RESTORE)
                self._take_back(steps, ())

    def run_command(self, argv: Sequence[str], seconds: float) -> Finished:
        """Run a manager such as dnf. What it does to files is taken back with the rest.

        Where that conflicts, as in its own lists after a later installation, its version stays.
        """
        first = self.journal.begin(Author.RESTORE)
        tracer = Tracer(self.journal, for_a_fix=False, needs_copies=self.may_be_reverted)
        try:
            return tracer.run(argv, seconds)
        finally:
            self.journal.end()
            self._of_commands += self.journal.steps(first)

    def let_commands_stand(self) -> None:
        """Keep what the managers have done so far, for the saved files are of other versions.

        A settings file that a fix removed with its package still comes back as the site had it.
        """
        gone = {step.source or step.path for step in self._earlier if step.source or not step.after}
        for step in self._of_commands:
            if not step.path.startswith("/etc/"):
                self.spared.add(step.path)
            elif step.path not in gone:
                self._standing.setdefault(step.path, []).append(step)
        self._of_commands = []

    def run(self, hidden: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """Returns the paths that it worked on, and those that are still wrong."""
        first = self.journal.begin(Author.RESTORE)
        self._conflicts = {}
        failed = set(self._take_back(self._steps(), hidden))
        # Alone, a file is read and written so quickly that its writer rarely comes between.
        for _ in range(_TRIES_ON_A_BUSY_FILE):
            if steps := _never_renamed(self._steps(), failed) if failed else []:
                failed -= {step.path for step in steps}
                failed.update(self._take_back(steps, hidden))
        done = {path for step in self.journal.steps(first) for path in (step.path, step.source)}
        return sorted(done - {""}), sorted(failed)

    def take_out(self, going: Sequence[Step]) -> bool:
        """Only these steps. False if that meets anyone's work, and `run` must follow."""
        reversal = self._plan(going, ())
        if reversal.conflicts or reversal.unseen or reversal.failed:
            return False
        first = self.journal.begin(Author.RESTORE)
        if Writer(reversal.draft, self.journal, self.vault, self._needs_copy).write():
            return False
        self.journal.strike(going, first)
        return True

    def stop_copying(self) -> None:
        self.journal.before_overwriting = lambda *_: None

    def tell(self) -> None:
        with contextlib.suppress(OSError):  # the host matters more than the notice
            for path, conflict in conflicts_to_name(self._conflicts, self.journal.coverage).items():
                before = conflict.before
                copy = before and self._copies.keep(path, before, suffix=".before-the-fix")
                self._copies.name(path, conflict.trouble.value, copy, is_left=True)
            own = (step for step in self.journal.steps() if step.author is Author.RESTORE)
            for path in unseen_to_name(self._unseen, own):
                self._copies.name(path, UNSEEN, self._copies.latest.get(path), is_left=False)

    def _steps(self) -> list[Step]:
        own = (step for step in self.journal.steps() if not self._stands(step))
        return [step for step in (*self._earlier, *own) if step.path not in self.spared]

    def _stands(self, step: Step) -> bool:
        is_rebuilt = self.managers is not None and self.managers.is_rebuilt(step.path)
        return is_rebuilt or step in self._standing.get(step.path, ())

    def _take_back(self, steps: Sequence[Step], hidden: Sequence[str]) -> list[str]:
        reversal = self._plan(steps, hidden)
        self._unseen |= reversal.unseen
        self._conflicts |= reversal.conflicts
        writer = Writer(reversal.draft, self.journal, self.vault, self._needs_copy)
        return reversal.failed + writer.write()

    def _plan(self, steps: Sequence[Step], hidden: Sequence[str]) -> Reversal:
        listed = {step.path for step in self._of_commands if not coverage.is_system(step.path)}
        return linked_files.plan(steps, lambda some: Reversal(some, self.vault, hidden), listed)

    def _needs_copy(self, path: str) -> bool:
        return self.may_be_reverted or self._may_be_others(path)

    def _may_be_others(self, path: str) -> bool:
        return path in self._unseen and not coverage.is_generated(path)

    def _keep_copy(self, path: str, entry: Entry) -> None:
        self._copies.keep(path, entry, needed=self._may_be_others(path))


def conflicts_to_name(conflicts: Mapping[str, Conflict], covered: Coverage) -> dict[str, Conflict]:
    """Select the conflicts that a person should hear of.

    Logs and cache files change as a matter of course, and a folder in use stands for those in it.
    """
    return {
        path: conflict
        for path, conflict in sorted(conflicts.items())
        if not (conflict.trouble is Trouble.IN_USE and os.path.dirname(path) in conflicts)
        if covered.of(path) is Cover.ALL or (conflict.before and conflict.before.is_folder)
    }


def unseen_to_name(unseen: Collection[str], steps: Iterable[Step]) -> list[str]:
    """Select the paths of these steps that are taken back, though someone else may have written."""
    return [
        step.path
        for step in steps
        if step.path in unseen and not coverage.is_generated(step.path) and _is_worth_naming(step)
    ]


def _is_worth_naming(step: Step) -> bool:
    entry = step.before or step.after
    if not entry or entry.is_folder:
        return False
    return entry.is_file or not step.path.startswith(_UNIT_LINKS)


def _never_renamed(steps: Sequence[Step], paths: Collection[str]) -> list[Step]:
    """The steps on these paths, where no rename ties them to others."""
    moved = {path for step in steps if step.source for path in (step.source, step.path)}
    plain = {path for path in paths if moved.isdisjoint([path, *files.parents(path)])}
    return [step for step in steps if step.path in plain]
