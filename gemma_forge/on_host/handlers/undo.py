"""Handlers for listing and undoing kept changes."""

from __future__ import annotations

from gemma_forge.on_host.checkpoint.claim import SessionConfig
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.store import kept_changes, store_dir
from gemma_forge.on_host.undo import host_plan
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.undo import (
    ListKept,
    PreviewUndo,
    UndoFixes,
    UndoPreview,
)


def routes(checkpoints: Checkpoints) -> list[Route]:
    return [
        ListKept.answered_by(lambda _: tuple(map(kept_changes.summary, kept_changes.names()))),
        PreviewUndo.answered_by(_preview),
        UndoFixes.answered_by(lambda request: checkpoints.undo(request.selections)),
    ]


def _preview(request: PreviewUndo) -> UndoPreview:
    if store_dir.manifest():
        raise OSError("a run has a change open, so what an undo would do is not known yet")
    covered = SessionConfig(app_data=request.app_data, content=request.content).coverage()
    return host_plan.preview(request.selections, request.held, covered)
