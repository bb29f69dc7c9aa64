"""The change that awaits its verdict: where it began, and what its fixes have done since.

This module holds that record and answers questions about it. The work on it is done elsewhere:
`fix_runner` adds to it, and `keeping` or `change_restore` ends it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from gemma_forge.on_host.attribution.ledger import Ledger
from gemma_forge.on_host.attribution.runtime import TargetState
from gemma_forge.on_host.boot import entries, menu
from gemma_forge.on_host.checkpoint.claim import SessionConfig
from gemma_forge.on_host.checkpoint.manifest import Manifest
from gemma_forge.on_host.checkpoint.runtime_attribution import RuntimeAttribution
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.documents import FixNote, KeptChange
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files, mounts, units
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing import journal, steps
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.undo import split_change
from gemma_forge.protocol import codec
from gemma_forge.protocol.messages.changes import Differences
from gemma_forge.protocol.messages.undo import UndoSelection

_FIX_NOTE = "fix "  # with a fix's number, the name of its note in the journal


class OpenChange:
    """The open change, read from the manifest at `manifest_path` and from the journal."""

    def __init__(self, manifest_path: str, vault: Vault, snapshotter: Snapshotter) -> None:
        self.manifest = manifest = Manifest.load(manifest_path)
        self.vault = vault
        self.snapshotter = snapshotter
        self.journal = Journal(store_dir.JOURNAL, vault, snapshotter, manifest.config.coverage())
        self.ledger = Ledger(self.journal, manifest.start.runtime)
        self.runtime = RuntimeAttribution(manifest, self.journal, self.ledger, self.files_on_trial)

    @classmethod
    def begin(
        cls, config: SessionConfig, on_trial: Sequence[str], vault: Vault, snapshotter: Snapshotter
    ) -> OpenChange:
        """Save a manifest and an empty journal. The checkpoint is open once the manifest exists."""
        store_dir.remove(store_dir.JOURNAL)
        # Copy the settings now, while there is room. A service may overwrite them unseen.
        snapshotter.take(journal.covered_settings(config.coverage()))
        manifest = Manifest.of_host(config, on_trial, snapshotter)
        with open(store_dir.JOURNAL, "w"):
            manifest.save(store_dir.OPEN)
        return cls(store_dir.OPEN, vault, snapshotter)

    def note_fix(self, note: FixNote) -> None:
        """Save the note on the latest fix."""
        self.journal.note_without_flush(f"{_FIX_NOTE}{self.journal.fix}", note.to_json())

    def fix_notes(self) -> dict[int, FixNote]:
        """Return the note on each fix, by the fix's number."""
        return {
            int(name.removeprefix(_FIX_NOTE)): FixNote.from_json(note)
            for name, note in self.journal.notes.items()
            if name.startswith(_FIX_NOTE)
        }

    def changed_files(self) -> dict[str, FileState | None]:
        """Return the paths that the change has altered, each as it was at the checkpoint."""
        return steps.net_changes(self.journal.steps())

    def differences(self) -> Differences:
        """Name all that the fixes did. Whatever changes after this is someone else's work."""
        ended = self.runtime.end_fixes()
        without = TargetState(ended, [self.runtime.delta(self.manifest.start, ended)]).whole(ended)
        names = {"files": list(self.changed_files()), **without.differences(ended)}
        return codec.from_json(Differences, names)

    def lasting_units(self) -> list[str]:
        """List the units that ran at the checkpoint, and that are meant to run all the time."""
        steady = units.steady(self.manifest.start.runtime.units)
        return [name for name, unit in steady.items() if unit.running and not unit.is_on_demand]

    def changes_on_trial(self) -> list[KeptChange]:
        """Load the kept changes that this checkpoint's reboot is trying, if it is for a reboot."""
        whole = dict.fromkeys(self.manifest.on_trial, UndoSelection())
        return [divided.going for divided in split_change.load(whole, self.vault).values()]

    def files_on_trial(self) -> dict[str, FileState | None]:
        """Return the paths that the changes on trial altered, each as it was before them."""
        return steps.net_changes(step for kept in self.changes_on_trial() for step in kept.steps)

    def earlier_boot_files(self) -> dict[str, str]:
        """Return, by path, the vault's copy of each file in /boot from before those changes."""
        return {
            path: self.vault.path(state.content)
            for path, state in self.files_on_trial().items()
            if files.is_within(path, entries.BOOT) and state and self.vault.has(state.content)
        }

    def flush(self) -> None:
        """Flush the file systems that were written, so that the verdict survives a power cut."""
        folders = {os.path.dirname(step.path) for step in self.journal.steps()}
        points = [
            point for point in mounts.read() if any(files.is_within(f, point) for f in folders)
        ]
        store_dir.flush(store_dir.HOME, *points)
        if entries.BOOT in points:
            menu.flush()
