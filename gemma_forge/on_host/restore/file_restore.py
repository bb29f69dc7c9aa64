"""Restore the files of a change: plan, keep copies, write, and tell of what may be someone else's.

This module joins `planner`, `writer` and `store.copies`. `host_restore` calls it as one stage.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from gemma_forge.on_host.restore import linked_files
from gemma_forge.on_host.restore.planner import ConflictReason, FileConflict, RestorePlan
from gemma_forge.on_host.restore.writer import TreeWriter
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing import coverage
from gemma_forge.on_host.tracing.coverage import Coverage, CoverageLevel
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.on_host.tracing.tracer import Tracer
from gemma_forge.on_host.undo.managed_files import ManagedFiles
from gemma_forge.protocol.messages.changes import Notice

_TRIES_ON_A_BUSY_FILE = 5
# The notice for a path on which a step of `Author.UNSEEN` was reversed.
UNSEEN = "a service or a person may have written it beside the fix, and their write is reversed too"
_UNIT_LINKS = ("/etc/systemd/", "/run/systemd/")  # what `systemctl enable` has systemd write


class FileRestore:
    """Reverses the steps in the journal, and the `earlier` steps of kept changes that go too.

    The restore's own writes go into the same journal, so calling `run` again is safe: it reverses
    those too, and arrives at the same result. Only an undo has `managed_files`.
    """

    def __init__(
        self,
        journal: Journal,
        vault: Vault,
        copies: Copies,
        earlier: Sequence[Step] = (),
        managed_files: ManagedFiles | None = None,
    ) -> None:
        self.journal = journal
        self.vault = vault
        self.managed_files = managed_files
        # An undo runs under a checkpoint of its own, so each of its writes needs a saved copy.
        self._may_be_reverted = managed_files is not None
        self._spared: set[str] = set()  # paths that stay as they are
        self._copies = copies
        self._earlier = earlier
        self._unseen: set[str] = set()  # restored paths that someone else may have written
        self._conflicts: dict[str, FileConflict] = {}
        self._of_commands: list[Step] = []  # the steps that `run_command` has traced
        self._staying: dict[str, list[Step]] = {}  # by path: steps that are not reversed

    def spare(self, paths: Iterable[str]) -> None:
        """Leave these paths as they are."""
        self._spared.update(paths)

    @contextlib.contextmanager
    def guarding(self, path: str) -> Iterator[None]:
        """Reverse whatever is written to this file while the block runs."""
        first = self.journal.begin(Author.RESTORE, self._keep_copy)
        self.journal.open(path, with_content=True, needed=False)
        try:
            yield
        finally:
            self.journal.end()
            if steps := self.journal.steps(first):
                self.journal.begin(Author.RESTORE, self._keep_copy)
                self._plan_and_write(steps, ())

    def run_command(self, argv: Sequence[str], seconds: float) -> CommandOutput:
        """Run and trace a program such as dnf. The next `run` reverses its writes with the rest.

        Where that conflicts outside the system's folders, the program's version stays. An example
        is dnf's own history, after someone else has installed a package.
        """
        first = self.journal.begin(Author.RESTORE, self._keep_copy)
        tracer = Tracer(self.journal, for_a_fix=False, needs_copies=self._may_be_reverted)
        try:
            return tracer.run(argv, seconds)
        finally:
            self.journal.end()
            self._of_commands += self.journal.steps(first)

    def keep_work_of_commands(self) -> None:
        """Do not reverse the writes that `run_command` has traced so far.

        An undo calls this when it leaves the packages' files to dnf, because the saved files may be
        of other versions. A file under /etc that a fix removed with its package still comes back as
        the site had it.
        """
        gone = {step.source or step.path for step in self._earlier if step.source or not step.after}
        for step in self._of_commands:
            if not step.path.startswith("/etc/"):
                self._spared.add(step.path)
            elif step.path not in gone:
                self._staying.setdefault(step.path, []).append(step)
        self._of_commands = []

    def run(self, new_mounts: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """Restore the files. Return the paths that were written, and those that are still wrong.

        `new_mounts` are the mount points that the fixes made.
        """
        first = self.journal.begin(Author.RESTORE, self._keep_copy)
        self._conflicts = {}
        failed = set(self._plan_and_write(self._steps(), new_mounts))
        # A path fails if someone writes to it between the plan and the write. Planned alone, it is
        # read and written so quickly that this rarely happens again.
        for _ in range(_TRIES_ON_A_BUSY_FILE):
            if steps := _never_renamed(self._steps(), failed) if failed else []:
                failed -= {step.path for step in steps}
                failed.update(self._plan_and_write(steps, new_mounts))
        done = {path for step in self.journal.steps(first) for path in (step.path, step.source)}
        return sorted(done - {""}), sorted(failed)

    def restore_only(self, going: Sequence[Step]) -> bool:
        """Reverse only these steps, and drop them from the journal.

        Return False if that meets anyone else's work, or if a write fails. A whole `run` must then
        follow.
        """
        plan = self._plan(going, ())
        if plan.conflicts or plan.unseen or plan.failed:
            return False
        first = self.journal.begin(Author.RESTORE, self._keep_copy)
        if TreeWriter(plan.tree, self.journal, self.vault, self._needs_copy).write():
            return False
        self.journal.drop_steps(going, first)
        return True

    def write_notices(self) -> None:
        """Leave a notice for each conflict, and each restored path that others may have written."""
        with contextlib.suppress(OSError):  # a notice that cannot be saved must not fail a restore
            for path, conflict in conflicts_to_name(self._conflicts, self.journal.coverage).items():
                before = conflict.before
                copy = before and self._copies.keep(path, before, suffix=".before-the-fix")
                self._copies.add_notice(Notice(path, conflict.reason.value, copy, left=True))
            own = (step for step in self.journal.steps() if step.author is Author.RESTORE)
            for path in unseen_to_name(self._unseen, own):
                copy = self._copies.latest.get(path)
                self._copies.add_notice(Notice(path, UNSEEN, copy, left=False))

    def _steps(self) -> list[Step]:
        """List the steps to reverse, oldest first."""
        own = (step for step in self.journal.steps() if not self._stays(step))
        return [step for step in (*self._earlier, *own) if step.path not in self._spared]

    def _stays(self, step: Step) -> bool:
        is_rebuilt = self.managed_files is not None and self.managed_files.is_rebuilt(step.path)
        return is_rebuilt or step in self._staying.get(step.path, ())

    def _plan_and_write(self, steps: Sequence[Step], new_mounts: Sequence[str]) -> list[str]:
        """Reverse these steps, and return the paths that failed."""
        plan = self._plan(steps, new_mounts)
        self._unseen |= plan.unseen
        self._conflicts |= plan.conflicts
        writer = TreeWriter(plan.tree, self.journal, self.vault, self._needs_copy)
        return plan.failed + writer.write()

    def _plan(self, steps: Sequence[Step], new_mounts: Sequence[str]) -> RestorePlan:
        by_commands = {step.path for step in self._of_commands if not coverage.is_system(step.path)}
        return linked_files.plan(
            steps, lambda some: RestorePlan(some, self.vault, new_mounts), by_commands
        )

    def _needs_copy(self, path: str) -> bool:
        """Tell whether the path may be overwritten only if the vault can save it first."""
        return self._may_be_reverted or self._may_be_others(path)

    def _may_be_others(self, path: str) -> bool:
        return path in self._unseen and not coverage.is_generated(path)

    def _keep_copy(self, path: str, state: FileState) -> None:
        """Keep a copy for a person. The journal calls this just before a file is overwritten."""
        self._copies.keep(path, state, needed=self._may_be_others(path))


def conflicts_to_name(
    conflicts: Mapping[str, FileConflict], covered: Coverage
) -> dict[str, FileConflict]:
    """Select the conflicts that a person should hear of.

    Logs and cache files are left out, because they change all the time. Of nested folders that stay
    because they are in use, only the outermost is named.
    """
    return {
        path: conflict
        for path, conflict in sorted(conflicts.items())
        if not (conflict.reason is ConflictReason.IN_USE and os.path.dirname(path) in conflicts)
        if covered.of(path) is CoverageLevel.ALL or (conflict.before and conflict.before.is_folder)
    }


def unseen_to_name(unseen: Collection[str], steps: Iterable[Step]) -> list[str]:
    """Select the paths of these steps that are restored, although others may have written them."""
    return [
        step.path
        for step in steps
        if step.path in unseen and not coverage.is_generated(step.path) and _is_worth_naming(step)
    ]


def _is_worth_naming(step: Step) -> bool:
    state = step.before or step.after
    if not state or state.is_folder:
        return False
    return state.is_file or not step.path.startswith(_UNIT_LINKS)


def _never_renamed(steps: Sequence[Step], paths: Collection[str]) -> list[Step]:
    """Select the steps on these paths, except where a rename ties a path to other paths."""
    moved = {path for step in steps if step.source for path in (step.source, step.path)}
    plain = {path for path in paths if moved.isdisjoint([path, *files.parents(path)])}
    return [step for step in steps if step.path in plain]
