"""Work out what an undo takes back of the kept changes. Changes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import groups, history, shares, store
from .copies import Copies
from .coverage import is_system
from .file_restore import FileRestore
from .history import KeptChange
from .journal import Journal
from .reversal import Reversal
from .vault import Vault

_UNDECIDED = (
    "it changed under an older release, which did not record who wrote it, so it stays as it is"
)


class Undoing:
    """`wanted` has a share for each kept change that goes, whole or in part, by its name."""

    def __init__(self, wanted: Mapping[str, Mapping[str, Any]], vault: Vault) -> None:
        self.going: dict[str, KeptChange] = {}  # oldest first
        self.rests: dict[str, KeptChange | None] = {}  # what stays of each; None: nothing
        self._vault = vault
        self._copies = Copies(store.COPIES, vault)
        for name, kept in history.load_to_undo({n: wanted[n]["touched"] for n in wanted}).items():
            places, paths = wanted[name]["fixes"], wanted[name]["paths"]
            self.going[name], self.rests[name] = (
                (kept, None) if places is None else shares.split(kept, places, paths)
            )
        self._steps = [step for change in self.going.values() for step in change.steps]

    def edited(self) -> list[str]:
        """List the settings files in which someone has since edited a fix's own lines."""
        plan = groups.plan(self._steps, lambda some: Reversal(some, self._vault), set())
        return sorted(p for p, found in plan.conflicts.items() if found.is_certain and is_system(p))

    def file_restore(self, journal: Journal) -> FileRestore:
        return FileRestore(journal, self._vault, self._copies, self._steps, may_be_reverted=True)

    def tell(self) -> None:
        """Name what the undo has left as it is."""
        for path in (path for change in self.going.values() for path in change.undecided):
            self._copies.name(path, _UNDECIDED, None, is_left=True)
