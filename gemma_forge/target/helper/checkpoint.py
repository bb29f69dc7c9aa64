"""The one open checkpoint: take it, run fixes under it, then keep the change or restore."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from . import confine, copies, history, readiness, state, store, watchdog
from .boot import guard
from .claim import Claim
from .commands import run
from .denials import Denials
from .open_change import OpenChange, Terms
from .snapshot import Snapshotter
from .vault import Vault


class Checkpoints:
    def __init__(self, claim: Claim) -> None:
        self.terms = Terms()
        self.denials = Denials()
        self._claim = claim
        self._vault = Vault(store.VAULT)
        self._snapshotter = Snapshotter(self._vault)
        self._change: OpenChange | None = None
        self._undecided = False
        self._is_first = True

    def take(self, reboot_after: Sequence[str] = ()) -> None:
        """Before a reboot, the way back leads to the state without the changes it will activate."""
        if not self._claim.held or store.manifest():
            raise OSError("the host is not claimed, or a checkpoint is already open")
        os.makedirs(store.HOME, 0o700, exist_ok=True)
        readiness.check(self.terms, is_first=self._is_first)
        self._is_first = False
        shutil.copyfile(sys.argv[0], f"{store.HELPER}.new")
        os.rename(f"{store.HELPER}.new", store.HELPER)
        watchdog.arm(self.terms.lease)
        store.hold_reserve()
        self._change = OpenChange.begin(self.terms, reboot_after, self._vault, self._snapshotter)
        self._undecided = not reboot_after
        self._change.make_boot_files()

    @property
    def change(self) -> OpenChange:
        if store.manifest() != store.OPEN:
            raise OSError("no checkpoint is open")
        return self._loaded(store.OPEN)

    def keep(self, labels: Sequence[dict[str, Any]]) -> None:
        """The fixes that a label lists can be taken back later."""
        change, kept = self.change, []
        guard.disarm()
        for name in history.names():
            if name not in change.rewritten:
                kept.append(name)
            elif rest := change.rewritten[name]:
                kept.append(history.add(rest))
        kept += map(history.add, change.as_kept(labels))
        history.set_names(kept)
        change.flush()
        os.unlink(store.OPEN)  # the commit: it fails if a restore has renamed the manifest
        change.tell_of_undo()
        self._forget()

    def hand_over(self) -> None:
        """Another process will give the verdict. Unless it comes in time, the watchdog restores."""
        self._undecided = False

    def accept(self) -> None:
        """A person takes the host as it is."""
        store.remove(store.manifest() or store.OPEN)

    def restore(self) -> list[str]:
        """Returns what could not be put back. Unless that is nothing, the checkpoint stays."""
        if not (manifest := store.manifest()):
            return []
        with renewing(self._claim):
            self.denials.lift()
            if self.denials.were_found:  # the journal may have been denied its last steps
                self._change = None
            confine.end_survivors()
            store.spend_reserve()
            change = self._loaded(manifest)
            change.restore_mounts()
            store.spend_reserve()  # a fix may have made the disk read-only
            os.rename(manifest, store.RESTORING)
            self._undecided = False
            guard.lift_deadline()
            left = change.restore()
            self.denials.put_back(was_enforcing=change.was_enforcing)
            # Probes of a broken PAM stack count as wrong passwords.
            run(["faillock", "--user", change.terms.account, "--reset"])
            history.set_names(change.kept)
            if not left:
                change.flush()
                guard.disarm()
                os.unlink(store.RESTORING)
                self._forget()
            elif not state.is_shutting_down():  # else the watchdog goes on after the boot
                os.rename(store.RESTORING, store.UNRESTORED)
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
            if manifest := store.manifest():
                store.spend_reserve()
                os.rename(manifest, store.RESTORING)
                self._undecided = False
                self._loaded(store.RESTORING).restore_files()
            guard.choose_good_entry()

    def close(self) -> None:
        """Undo the change that this process left without a verdict, and leave the host tidy."""
        if not self._claim.held or state.is_shutting_down():
            return
        self._claim.announce(0)
        if self._undecided:
            self.restore()
        if store.manifest() in (None, store.UNRESTORED):
            with renewing(self._claim):
                if not store.manifest():
                    _tidy()
                guard.disarm()
                watchdog.disarm()

    def _loaded(self, manifest: str) -> OpenChange:
        self._change = self._change or OpenChange.load(manifest, self._vault, self._snapshotter)
        return self._change

    def _forget(self) -> None:
        self._change, self._undecided = None, False
        store.flush(store.HOME)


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
    store.remove_orphaned_scratch()
    copies.remove_old(store.COPIES)
    if kept := history.names():
        store.prune(store.VAULT, history.contents_needed())
        store.prune(history.FOLDER, set(kept))
        store.spend_reserve()
        store.remove(store.JOURNAL)
    else:
        shutil.rmtree(store.HOME, ignore_errors=True)
