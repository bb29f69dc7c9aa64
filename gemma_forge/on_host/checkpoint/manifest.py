"""The manifest: the checkpoint's record of the host at the moment when a change was opened.

It is written once. Together with the journal, it is all that another process needs for a restore.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from gemma_forge.on_host.attribution.runtime import Runtime
from gemma_forge.on_host.checkpoint.claim import SessionConfig
from gemma_forge.on_host.store import kept_changes, legacy, snapshot, store_dir
from gemma_forge.on_host.store.documents import RpmDatabase
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.system import current_boot, packages, units
from gemma_forge.on_host.system.loaded_audit import LoadedAudit


class StartingPoint(NamedTuple):
    """The host's running state at one moment, from which the work of later fixes is measured.

    That moment is the checkpoint, or the end of an undo that the change began with.
    """

    runtime: Runtime
    rpm: RpmDatabase
    first_step: int = 0  # the number of the journal's first step after that moment
    first_entry: int = 0  # the same for the ledger

    @classmethod
    def read(
        cls, snapshotter: Snapshotter, first_step: int = 0, first_entry: int = 0
    ) -> StartingPoint:
        now = Runtime.read()  # before the database is copied, because rpm writes to it as it reads
        database = snapshotter.take(snapshot.walk([packages.database_folder()]))
        return cls(now, RpmDatabase(now.packages, database), first_step, first_entry)


class Manifest(NamedTuple):
    """The manifest in memory. Several of its fields are stored under other keys: see `save`."""

    config: SessionConfig
    kept: list[str]  # the names of the kept changes that a restore leaves in place
    on_trial: Sequence[str]  # before a reboot: the kept changes that a restore removes too
    boot: str  # the id of the boot in which the checkpoint was taken
    began_ns: int | None  # when it was taken; None for one with no ledger (see `store.legacy`)
    reloaded: int  # when systemd had last read its unit files
    start: StartingPoint
    audit: LoadedAudit

    @classmethod
    def of_host(
        cls, config: SessionConfig, on_trial: Sequence[str], snapshotter: Snapshotter
    ) -> Manifest:
        """Read the host's present state, and copy its RPM database into the vault."""
        start = StartingPoint.read(snapshotter)
        return cls(
            config,
            [name for name in kept_changes.names() if name not in on_trial],
            on_trial,
            current_boot.boot_id(),
            time.time_ns(),
            units.reload_time(),
            start,
            LoadedAudit.read(),
        )

    @classmethod
    def load(cls, path: str) -> Manifest:
        saved = legacy.upgrade_manifest(store_dir.load(path))
        return cls(
            SessionConfig(**saved["terms"]),
            saved["kept"],
            saved["reboot_after"],
            saved["boot"],
            saved["began"],
            saved["reloaded"],
            StartingPoint(Runtime.from_json(saved["runtime"]), RpmDatabase.from_json(saved["rpm"])),
            LoadedAudit(*saved["audit"]),
        )

    def save(self, path: str) -> None:
        saved = {
            "terms": self.config._asdict(),
            "kept": self.kept,
            "reboot_after": self.on_trial,
            "boot": self.boot,
            "began": self.began_ns,
            "reloaded": self.reloaded,
            "runtime": self.start.runtime._asdict(),
            "rpm": self.start.rpm,
            "audit": self.audit,
        }
        store_dir.save(path, saved)

    def has_rebooted(self) -> bool:
        """Tell whether the host has booted since the checkpoint was taken."""
        return self.boot != current_boot.boot_id()
