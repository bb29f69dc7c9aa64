"""The one open checkpoint: take it, run fixes under it, then keep the change or restore."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gemma_forge.on_host.boot import guard
from gemma_forge.on_host.checkpoint import confine, readiness, watchdog
from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.open_change import OpenChange, SessionConfig
from gemma_forge.on_host.restore.lift_exec_blocks import ExecBlocks
from gemma_forge.on_host.store import copies, kept_changes, store_dir
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import current_boot
from gemma_forge.on_host.system.commands import run


class Checkpoints:
    def __init__(self, claim: Claim) -> None:
        self.terms = SessionConfig()
        self.denials = ExecBlocks()
        self._claim = claim
        self._vault = Vault(store_dir.VAULT)
        self._snapshotter = Snapshotter(self._vault)
        self._change: OpenChange | None = None
        self._undecided = False
        self._is_first = True

    def take(self, reboot_after: Sequence[str] = ()) -> None:
        """Before a reboot, the way back leads to the state without the changes it will activate."""
        if not self._claim.held or store_dir.manifest():
            raise OSError("the host is not claimed, or a checkpoint is already open")
        os.makedirs(store_dir.HOME, 0o700, exist_ok=True)
        readiness.check(self.terms, is_first=self._is_first)
        self._is_first = False
        store_dir.write_atomically(store_dir.HELPER, Path(sys.argv[0]).read_bytes())
        watchdog.arm(self.terms.lease)
        store_dir.hold_reserve()
        self._change = OpenChange.begin(self.terms, reboot_after, self._vault, self._snapshotter)
        self._undecided = not reboot_after
        self._change.make_boot_files()

    @property
    def change(self) -> OpenChange:
        if store_dir.manifest() != store_dir.OPEN:
            raise OSError("no checkpoint is open")
        return self._loaded(store_dir.OPEN)

    def keep(self, labels: Sequence[dict[str, Any]]) -> None:
        """The fixes that a label lists can be taken back later."""
        change, kept = self.change, []
        guard.disarm()
        for name in kept_changes.names():
            if name not in change.rewritten:
                kept.append(name)
            elif rest := change.rewritten[name]:
                kept.append(kept_changes.add(rest))
        kept += map(kept_changes.add, change.as_kept(labels))
        kept_changes.set_names(kept)
        change.flush()
        os.unlink(store_dir.OPEN)  # the commit: it fails if a restore has renamed the manifest
        change.tell_of_undo()
        self._forget()

    def hand_over(self) -> None:
        """Another process will give the verdict. Unless it comes in time, the watchdog restores."""
        self._undecided = False

    def accept(self) -> None:
        """A person takes the host as it is."""
        store_dir.remove(store_dir.manifest() or store_dir.OPEN)

    def restore(self) -> list[str]:
        """Returns what could not be put back. Unless that is nothing, the checkpoint stays."""
        if not (manifest := store_dir.manifest()):
            return []
        with renewing(self._claim):
            self.denials.lift()
            if self.denials.has_lifted_any:  # the journal may have been denied its last steps
                self._change = None
            confine.end_survivors()
            store_dir.spend_reserve()
            change = self._loaded(manifest)
            change.restore_mounts()
            store_dir.spend_reserve()  # a fix may have made the disk read-only
            os.rename(manifest, store_dir.RESTORING)
            self._undecided = False
            guard.lift_deadline()
            left = change.restore()
            self.denials.reenable(was_enforcing=change.was_enforcing)
            # Probes of a broken PAM stack count as wrong passwords.
            run(["faillock", "--user", change.terms.account, "--reset"])
            kept_changes.set_names(change.kept)
            if not left:
                change.flush()
                guard.disarm()
                os.unlink(store_dir.RESTORING)
                self._forget()
            elif not current_boot.is_shutting_down():  # else the watchdog goes on after the boot
                os.rename(store_dir.RESTORING, store_dir.UNRESTORED)
        return left

    def fall_back(self) -> None:
        """Leave a trial boot: take the files back, and boot the last good entry.

        Its kernel may keep what the fixes did, such as an argument or locked audit rules.
        The checkpoint stays, for `restore` to finish after that boot.
        """
        self.prepare_fall_back()
        with renewing(self._claim):
            run(["systemctl", "reboot", "--no-block"])

    def prepare_fall_back(self) -> None:
        """Do all of `fall_back` but the reboot. Unless that comes in time, the watchdog reboots."""
        with renewing(self._claim):
            self.denials.lift()
            if manifest := store_dir.manifest():
                store_dir.spend_reserve()
                os.rename(manifest, store_dir.RESTORING)
                self._undecided = False
                self._loaded(store_dir.RESTORING).restore_files()
            guard.choose_good_entry()

    def close(self) -> None:
        """Undo the change that this process left without a verdict, and leave the host tidy."""
        if not self._claim.held or current_boot.is_shutting_down():
            return
        self._claim.announce(0)
        if self._undecided:
            self.restore()
        if store_dir.manifest() in (None, store_dir.UNRESTORED):
            with renewing(self._claim):
                if not store_dir.manifest():
                    _tidy()
                guard.disarm()
                watchdog.disarm()

    def _loaded(self, manifest: str) -> OpenChange:
        self._change = self._change or OpenChange.load(manifest, self._vault, self._snapshotter)
        return self._change

    def _forget(self) -> None:
        self._change, self._undecided = None, False
        store_dir.flush(store_dir.HOME)


@contextlib.contextmanager
def renewing(claim: Claim) -> Iterator[None]:
    """For work that no controller waits for. The watchdog would only cut it short."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(1):
            claim.renew()

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _tidy() -> None:
    """Only what `undo` needs stays on the host, and the copies."""
    store_dir.remove_orphaned_scratch()
    copies.remove_old(store_dir.COPIES)
    if kept := kept_changes.names():
        store_dir.prune(store_dir.VAULT, kept_changes.contents_needed())
        store_dir.prune(kept_changes.FOLDER, set(kept))
        store_dir.spend_reserve()
        store_dir.remove(store_dir.JOURNAL)
    else:
        shutil.rmtree(store_dir.HOME, ignore_errors=True)
