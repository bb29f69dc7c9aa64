"""Turn the open change into kept changes, so that its fixes can be undone later."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.attribution.runtime import Runtime
from gemma_forge.on_host.checkpoint.manifest import StartingPoint
from gemma_forge.on_host.checkpoint.open_change import OpenChange
from gemma_forge.on_host.store import kept_changes
from gemma_forge.on_host.store.documents import KeptChange
from gemma_forge.on_host.undo import split_change
from gemma_forge.on_host.undo.carry_out import CompletedUndo
from gemma_forge.protocol.messages.changes import ChangeMetadata


def save(change: OpenChange, labels: Sequence[ChangeMetadata], undo: CompletedUndo | None) -> None:
    """Add a kept change for each label to the store.

    If the change began with an `undo`, the kept changes that it touched are dropped or replaced.
    The undo's own work is never kept as a change: only the fixes that ran after it are.
    """
    rewritten = undo.rewritten if undo else {}
    names = []
    for name in kept_changes.names():
        if name not in rewritten:
            names.append(name)
        elif new_version := rewritten[name]:
            names.append(kept_changes.add(new_version, in_place_of=name))
    if labels:
        start = undo.end if undo else change.manifest.start
        names += map(kept_changes.add, _as_kept(change, start, labels))
    kept_changes.set_names(names)


def _as_kept(
    change: OpenChange, start: StartingPoint, labels: Sequence[ChangeMetadata]
) -> Iterator[KeptChange]:
    """Yield what the fixes have done since `start`, as one kept change for each label.

    There are several labels only after an undo that applied the fixes of several changes again.
    """
    delta = change.runtime.delta(start, Runtime.read())
    has_removed_packages = any(after is None for _, after in delta["packages"].values())
    in_doubt = change.runtime.in_doubt(start, delta)
    by_fix = {
        number: note._replace(in_doubt=in_doubt) if note.contacted_service else note
        for number, note in change.fix_notes().items()
    }
    every_fix = tuple(fix for label in labels for fix in label.fixes)
    rest = KeptChange(
        dataclasses.replace(labels[-1], fixes=every_fix),
        change.journal.steps(start.first_step),
        delta,
        start.rpm if has_removed_packages else None,
        by_fix,
    )
    for label in labels[:-1]:
        part, rest = split_change.split(rest, range(len(label.fixes)))
        yield part._replace(label=label)
    yield rest._replace(label=labels[-1])
