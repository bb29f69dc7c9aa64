"""Carry out an undo, as the first step of the open change.

The undo's writes go into that change's journal. So if the probes then fail, a restore of the change
brings the fixes back. Only when the change is kept do the undone fixes leave the store.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemma_forge.on_host.attribution import scopes
from gemma_forge.on_host.attribution.runtime import Runtime, TargetState
from gemma_forge.on_host.checkpoint import change_restore
from gemma_forge.on_host.checkpoint.manifest import StartingPoint
from gemma_forge.on_host.checkpoint.open_change import OpenChange
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.documents import KeptChange
from gemma_forge.on_host.tracing.journal import CONTACTED_SERVICE
from gemma_forge.on_host.tracing.steps import Author
from gemma_forge.on_host.undo import in_doubt, rebase_later_changes
from gemma_forge.on_host.undo.host_plan import HostUndoPlan


@dataclass(frozen=True)
class CompletedUndo:
    """An undo that has been carried out, and waits for the verdict on the open change."""

    left: Sequence[str]  # what is still different from before the fixes
    end: StartingPoint  # the host just after the undo, for fixes that are then applied again
    # By the name of a kept change: its new version, or None if it is gone.
    rewritten: Mapping[str, KeptChange | None]
    plan: HostUndoPlan
    file_restore: FileRestore
    copies: Copies
    doubtful: Sequence[str]  # the names that get a notice from `in_doubt`

    def write_notices(self) -> None:
        """Name what the undo has left, or may have taken from others. Call it once it is kept."""
        self.file_restore.write_notices()
        for notice in self.plan.notices():
            self.copies.add_notice(notice)
        # A new `Copies`, because one gives each path a single notice, and these come in addition.
        in_doubt.write_notices(self.doubtful, Copies(store_dir.COPIES, self.file_restore.vault))


def run(change: OpenChange, plan: HostUndoPlan) -> CompletedUndo:
    """Restore the host to its state without the plan's fixes. The plan must have no obstacles."""
    going = list(plan.going.values())
    deltas = [kept.delta for kept in going]
    copies = Copies(store_dir.COPIES, change.vault)
    file_restore = FileRestore(change.journal, change.vault, copies, plan.steps, plan.managed_files)
    host_restore = change_restore.host_restore_for(
        change, lambda: TargetState(Runtime.read(), deltas), file_restore, going, deltas
    )

    # The ledger records the undo like a fix's order, so that it can be restored in turn. dnf runs
    # scriptlets, so the scope is wider than what the kept changes list.
    scope = dict.fromkeys(("packages", "units", "network"), scopes.ALL)
    scope = scopes.joined([scope, *map(scopes.of_keys, deltas)])
    change.journal.note(**{"ended": None, CONTACTED_SERVICE: True})
    change.ledger.begin(scope)
    try:
        left = host_restore.run()
    finally:
        change.ledger.end(scope)
    change.runtime.end_fixes()

    # No restore follows. `begin` only gives the number of the first step after the undo's own.
    first_step = change.journal.begin(Author.RESTORE)
    end = StartingPoint.read(change.snapshotter, first_step, len(change.ledger))
    rewritten = plan.staying | rebase_later_changes.rebase(plan.going, plan.staying, change.vault)
    doubtful = [name for name in in_doubt.names_in(going) if name not in host_restore.ended_units]
    return CompletedUndo(left, end, rewritten, plan, file_restore, copies, doubtful)
