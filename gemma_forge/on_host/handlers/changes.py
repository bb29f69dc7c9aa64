"""Handlers for the open change: its checkpoint, its fixes, and keeping or restoring it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gemma_forge.on_host.checkpoint import watchdog
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.handlers.session import SHOWN_CHARACTERS
from gemma_forge.on_host.in_use.guard import UseGuard
from gemma_forge.on_host.inspection import file_versions, script_output
from gemma_forge.on_host.probes.service_start import RestartedServices
from gemma_forge.on_host.side_effects.of_files import is_transient
from gemma_forge.on_host.side_effects.site_lines import SiteLines
from gemma_forge.on_host.side_effects.watch import SideEffectWatch
from gemma_forge.on_host.store import copies, store_dir, taken_back
from gemma_forge.on_host.tracing.guard import CallGuard, SecretsGuard
from gemma_forge.on_host.tracing.sandbox import Sandbox
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.changes import (
    ChangedFile,
    FixResult,
    ForgetNotices,
    KeepChange,
    ListNotices,
    ReadChangedFiles,
    ReadDifferences,
    ReadProposedFiles,
    RestoreCheckpoint,
    RestoreFixes,
    RunFix,
    SideEffect,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.undo import ListTakenBack


class ChangeHandlers:
    """Answers the requests of `messages/changes`."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        readings: Readings,
        restarted: RestartedServices,
        uses: UseGuard,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._checkpoints = checkpoints
        self._readings = readings
        self._site_lines = SiteLines()
        self._restarted = restarted
        self._uses = uses
        self._is_cancelled = is_cancelled

    def routes(self) -> list[Route]:
        checkpoints = self._checkpoints
        return [
            TakeCheckpoint.answered_by(lambda request: checkpoints.take(request.reboot_after)),
            RunFix.answered_by(self._run_fix),
            ReadDifferences.answered_by(lambda _: checkpoints.change.differences()),
            ReadChangedFiles.answered_by(self._changed_files),
            ReadProposedFiles.answered_by(self._proposed_files),
            RestoreFixes.answered_by(
                lambda request: checkpoints.fixes.restore_only(request.scripts)
            ),
            RestoreCheckpoint.answered_by(lambda _: tuple(checkpoints.restore())),
            KeepChange.answered_by(self._keep),
            ListTakenBack.answered_by(lambda _: tuple(sorted(taken_back.read()))),
            ListNotices.answered_by(lambda _: tuple(copies.pending_notices(store_dir.COPIES))),
            ForgetNotices.answered_by(lambda _: copies.forget_notices(store_dir.COPIES)),
        ]

    def _keep(self, request: KeepChange) -> None:
        self._checkpoints.keep(request.labels)
        fixed = [r for label in request.labels for fix in label.fixes for r in fix.rule_ids]
        taken_back.update(request.undone, fixed)

    def _run_fix(self, request: RunFix) -> FixResult:
        """Run the script unless it plainly ends a use. A use that it ends is a side effect."""
        if not request.guards_uses:
            return self._run_guarded(request)
        watch = self._uses.watch()
        if objections := watch.objections_to(request.script):
            return FixResult(0, side_effects=objections, has_run=False)
        result = self._run_guarded(request)
        return replace(result, side_effects=(*watch.ended_uses(), *result.side_effects))

    def _run_guarded(self, request: RunFix) -> FixResult:
        """Run the script under the guard that it needs. A violation is its first side effect."""
        guard = SecretsGuard() if request.hides_secrets else CallGuard()
        if request.is_sandboxed:
            guard = Sandbox(self._checkpoints.change.journal.coverage)
        result = self._trace_fix(request, guard)
        if not guard.violation:
            return result
        return replace(
            result,
            status=result.status or 1,
            stderr=f"gemma-forge ended the script, because it {guard.violation}.",
            side_effects=(SideEffect(guard.violation, is_forbidden=True), *result.side_effects),
        )

    def _trace_fix(self, request: RunFix, guard: CallGuard) -> FixResult:
        """Run the script under the tracer, and then describe what it did."""
        change, script, spec = self._checkpoints.change, request.script.encode(), request.spec
        watch = None
        if spec:
            watch = SideEffectWatch(
                self._readings,
                self._site_lines,
                spec,
                request.script,
                by_model=request.source.is_by_model,
            )
        with store_dir.scratch_folder() as folder, self._restarted.during_a_fix():
            for name, secret in request.secret_files.items():
                Path(folder, name).write_text(secret)
            done, before, moved = self._checkpoints.fixes.run(
                request.script,
                folder,
                request.script_seconds,
                self._is_cancelled,
                watch.before_contact if watch else None,
                guard,
            )
        if not request.source.is_packaged:
            done = script_output.screened(done, script, spec.words if spec else ())
        try:
            watchdog.arm(change.manifest.config.lease)  # the fix may have stopped it
        except OSError as error:
            done = done._replace(status=done.status or 1, stderr=f"{done.stderr}\n{error}")
        # Packaged fixes come in batches, and `ReadDifferences` ends the batch after the last one.
        if not request.source.is_packaged:
            with contextlib.suppress(OSError):  # the probes will say what is broken
                change.runtime.end_fixes()
        versions = file_versions.of(
            list(before), before, change.vault, file_versions.MOST_FILES_OF_A_FIX
        )
        result = FixResult(
            done.status,
            done.stdout[-SHOWN_CHARACTERS:],
            done.stderr[-SHOWN_CHARACTERS:],
            touched=tuple(p for p in before if p.startswith("/etc/") and not os.path.isdir(p)),
            changed_files=versions,
            moves_packages=bool(moved.get("packages")),
        )
        if not watch:
            return result
        try:
            effects, unloaded = watch.end(before, moved, change.lasting_units(), change.vault)
        except OSError as error:
            unknown = f"leaves a host on which its side effects cannot be read ({error})"
            return replace(result, side_effects=(SideEffect(unknown, is_forbidden=True),))
        return replace(result, side_effects=effects, unloaded=unloaded)

    def _changed_files(self, request: ReadChangedFiles) -> tuple[ChangedFile, ...]:
        change = self._checkpoints.change
        return file_versions.of(request.paths, change.changed_files(), change.vault)

    def _proposed_files(self, request: ReadProposedFiles) -> tuple[ChangedFile, ...]:
        change = self._checkpoints.change
        before = {p: was for p, was in change.changed_files().items() if not is_transient(p)}
        paths = sorted(before, key=lambda path: (path not in request.first, path))
        return file_versions.of_proposal(paths, before, change.vault, request.script)
