"""Run fixes under the open checkpoint, and note what each one did.

The notes let one fix of a batch be restored alone before the verdict, or undone alone after it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gemma_forge.on_host.attribution import fix_effects, runtime
from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.checkpoint import confine, separability
from gemma_forge.on_host.checkpoint.open_change import OpenChange
from gemma_forge.on_host.daemons.common import reloads
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.documents import FixNote
from gemma_forge.on_host.system import units
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.system.loaded_audit import LoadedAudit
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.guard import CallGuard
from gemma_forge.on_host.tracing.journal import CONTACTED_SERVICE, ENTRUSTED
from gemma_forge.on_host.tracing.order_tracker import OrderTracker
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.on_host.tracing.tracer import Tracer
from gemma_forge.protocol.fix import as_run, digest_of

_TMPFILES = re.compile(r"/etc/tmpfiles\.d/[^/]+\.conf")
_TMPFILES_SECONDS = 120
_NOTED_PARTS = ("packages", "sysctls", "mounts")  # of the ledger; units are found otherwise


class TracedFix(NamedTuple):
    """How a fix's script ended, and what it changed."""

    finished: CommandOutput
    before: dict[str, FileState | None]  # the paths that it changed, each as it was before
    moved: dict[str, list[str]]  # by part: the packages, units, sysctls and mounts that it changed


class FixRunner:
    """Runs the fixes of one open change, one after another."""

    def __init__(self, change: OpenChange) -> None:
        self._change = change
        self._journal = change.journal
        # How things stood after the previous fix: the ledger's length, and the running units.
        self._first_entry = len(change.ledger)
        self._invocations = units.invocations()
        # The state of all units when the running fix first contacted a service.
        self._unit_versions: object = None
        # By the digest of its script: a fix's number, or None if it cannot be restored alone.
        self._separable: dict[str, int | None] = {}

    def run(
        self,
        script: str,
        folder: str,
        seconds: float,
        is_cancelled: Callable[[], bool],
        before_contact: Callable[[], object] | None = None,
        guard: CallGuard | None = None,
    ) -> TracedFix:
        """Write the script into `folder`, run it there under the tracer, and save its `FixNote`.

        `before_contact` is called each time the fix is about to contact a service.
        """
        with open(f"{folder}/fix.sh", "wb") as file:
            file.write(as_run(script))
        finished, own_steps = self._trace(
            ["bash", "fix.sh"], folder, seconds, is_cancelled, before_contact, guard
        )
        moved, is_separable = {}, False
        with contextlib.suppress(OSError):  # the probes will say what the fix has broken
            moved = self._collect_moved()
            is_separable = self._may_be_restored_alone(own_steps, moved)
        digest = digest_of(script)
        self._change.note_fix(FixNote(digest, moved, self._has_just_contacted_service()))
        self._separable[digest] = self._journal.fix if is_separable else None
        return TracedFix(finished, steps.net_changes(own_steps), moved)

    def run_tmpfiles_on_trial(self) -> None:
        """Carry out, before a reboot, the tmpfiles.d rules that the fixes on trial wrote.

        The boot would do it anyway. Done now, it is traced, so a restore or an undo knows of it.
        """
        paths = self._change.files_on_trial()
        if rules := [path for path in paths if _TMPFILES.fullmatch(path) and os.path.isfile(path)]:
            self._trace(["systemd-tmpfiles", "--create", *rules], "/", _TMPFILES_SECONDS)

    def restore_only(self, scripts: Sequence[str]) -> bool:
        """Restore what these fixes wrote, and leave the change's other fixes in place.

        Return False if they cannot be separated. The whole change must then be restored.
        """
        change = self._change
        numbers = [self._separable.get(digest_of(script)) for script in scripts]
        if not all(numbers) or change.manifest.audit != LoadedAudit.read():
            return False
        delta = change.runtime.delta(change.manifest.start, change.runtime.end_fixes())
        going = separability.steps_of(set(filter(None, numbers)), self._journal.steps())
        if not separability.is_separate(going, self._journal.steps(), delta, change.vault):
            return False
        copies = Copies(store_dir.COPIES, change.vault)
        return FileRestore(self._journal, change.vault, copies).restore_only(going)

    def _trace(
        self,
        argv: Sequence[str],
        cwd: str,
        seconds: float,
        is_cancelled: Callable[[], bool] = lambda: False,
        before_contact: Callable[[], object] | None = None,
        guard: CallGuard | None = None,
    ) -> tuple[CommandOutput, list[Step]]:
        """Run a command as the change's next fix. Return how it ended, and its steps."""

        def prepare_for_contact() -> None:
            with contextlib.suppress(OSError):  # the fix may have broken systemctl
                self._unit_versions = self._unit_versions or units.versions()
            if before_contact:
                before_contact()

        self._unit_versions = None
        # Clear what `RuntimeAttribution.end_fixes` has noted. No service works for this fix yet.
        self._journal.note(**{"ended": None, ENTRUSTED: []})
        first = self._journal.begin(Author.FIX)
        order_tracker = OrderTracker(self._change.ledger, self._journal)
        try:
            tracer = Tracer(
                self._journal, prepare_for_contact, order_tracker=order_tracker, guard=guard
            )
            confined = confine.command(argv)
            finished = tracer.run(confined, seconds, cwd, is_cancelled, confine.end_survivors)
        finally:
            order_tracker.finish()
            self._journal.end()
            written = (f"{step.source} {step.path}" for step in self._journal.steps(first))
            if self._has_just_contacted_service() or any(map(reloads.is_of_units, written)):
                units.note_change_by_fix()
        return finished, self._journal.steps(first)

    def _collect_moved(self) -> dict[str, list[str]]:
        """List by part what has been changed since the previous call, which is one fix's work."""
        ledger = self._change.ledger
        since, self._first_entry = self._first_entry, len(ledger)
        before, self._invocations = self._invocations, units.invocations()
        moves = ledger.moves(since)
        moved = {part: _changed_keys(part, moves) for part in _NOTED_PARTS}
        named = {*ledger.named_units(since), *moved["mounts"]}
        return moved | {"units": fix_effects.units_of_one_fix(before, self._invocations, named)}

    def _may_be_restored_alone(
        self, own_steps: Sequence[Step], moved: Mapping[str, Sequence[str]]
    ) -> bool:
        """Tell whether the latest fix only wrote files, or only contacted services to no effect."""
        if self._has_just_contacted_service() and (
            self._unit_versions != units.versions() or own_steps
        ):
            return False
        return not any(moved[part] for part in _NOTED_PARTS)

    def _has_just_contacted_service(self) -> bool:
        """Tell whether the latest fix has contacted a service."""
        return CONTACTED_SERVICE in self._journal.lately_noted


def _changed_keys(part: str, moves: Sequence[Delta]) -> list[str]:
    """List the keys of one part whose values differ after all these moves."""
    ended = {key: pair[1] for move in moves for key, pair in move.get(part, {}).items()}
    return sorted(runtime.net(part, ended, moves))
