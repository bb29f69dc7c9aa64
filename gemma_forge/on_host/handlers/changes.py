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
from gemma_forge.on_host.inspection import script_output
from gemma_forge.on_host.probes.service_start import RestartedServices
from gemma_forge.on_host.side_effects.watch import Watch
from gemma_forge.on_host.store import copies, store_dir
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.changes import (
    ChangedFile,
    Differences,
    FixResult,
    ForgetNotices,
    KeepChange,
    ListNotices,
    Notice,
    ReadChangedFiles,
    ReadDifferences,
    RestoreCheckpoint,
    RestoreFixes,
    RunFix,
    SideEffect,
    TakeCheckpoint,
)


class ChangeHandlers:
    def __init__(
        self,
        checkpoints: Checkpoints,
        readings: Readings,
        restarted: RestartedServices,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._checkpoints = checkpoints
        self._readings = readings
        self._restarted = restarted
        self._is_cancelled = is_cancelled

    def routes(self) -> list[Route]:
        checkpoints = self._checkpoints
        return [
            TakeCheckpoint.answered_by(lambda request: checkpoints.take(request.reboot_after)),
            RunFix.answered_by(self._run_fix),
            ReadDifferences.answered_by(self._differences),
            ReadChangedFiles.answered_by(self._changed_files),
            RestoreFixes.answered_by(lambda request: checkpoints.change.take_out(request.scripts)),
            RestoreCheckpoint.answered_by(lambda _: tuple(checkpoints.restore())),
            KeepChange.answered_by(self._keep),
            ListNotices.answered_by(_list_notices),
            ForgetNotices.answered_by(_forget_notices),
        ]

    def _run_fix(self, request: RunFix) -> FixResult:
        change, script, spec = self._checkpoints.change, request.script.encode(), request.spec
        watch = None
        if spec:
            watch = Watch(self._readings, spec, request.script, by_model=request.source.is_by_model)
        with store_dir.scratch_folder() as folder, self._restarted.during_a_fix():
            Path(folder, "fix.sh").write_bytes(script)
            for name, secret in request.secret_files.items():
                Path(folder, name).write_text(secret)
            done, before = change.run_fix(
                ["bash", "fix.sh"], request.script_seconds, folder, self._is_cancelled, watch
            )
        moved = change.note_fix(script)
        if not request.source.is_packaged:
            done = script_output.screened(done, script, spec.words if spec else ())
        try:
            watchdog.arm(self._checkpoints.terms.lease)  # the fix may have stopped it
        except OSError as error:
            done = done._replace(status=done.status or 1, stderr=f"{done.stderr}\n{error}")
        # Packaged fixes come in batches, and `ReadDifferences` ends the batch after the last one.
        if not request.source.is_packaged:
            with contextlib.suppress(OSError):  # the probes will say what is broken
                change.end_fixes()
        result = FixResult(
            done.status,
            done.stdout[-SHOWN_CHARACTERS:],
            done.stderr[-SHOWN_CHARACTERS:],
            touched=tuple(p for p in before if p.startswith("/etc/") and not os.path.isdir(p)),
            changed_files=tuple(
                codec.from_json(ChangedFile, one) for one in change.edits_of_fix(before)
            ),
        )
        if not watch:
            return result
        try:
            found = change.side_effects(watch, before, moved)
        except OSError as error:
            unknown = f"leaves a host on which its side effects cannot be read ({error})"
            return replace(result, side_effects=(SideEffect(unknown, is_forbidden=True),))
        effects = tuple(SideEffect(**one) for one in found["side_effects"])
        return replace(result, side_effects=effects, unloaded=tuple(found["unloaded"]))

    def _differences(self, _: ReadDifferences) -> Differences:
        return codec.from_json(Differences, self._checkpoints.change.differences())

    def _changed_files(self, request: ReadChangedFiles) -> tuple[ChangedFile, ...]:
        edits = self._checkpoints.change.edits(request.paths)
        return tuple(codec.from_json(ChangedFile, one) for one in edits)

    def _keep(self, request: KeepChange) -> None:
        self._checkpoints.keep([codec.to_json(label) for label in request.labels])


def _list_notices(_: ListNotices) -> tuple[Notice, ...]:
    untold = copies.untold(store_dir.COPIES, forget=False)
    return tuple(codec.from_json(Notice, one) for one in untold)


def _forget_notices(_: ForgetNotices) -> None:
    copies.untold(store_dir.COPIES, forget=True)
