"""Lead the one open change from its checkpoint to its verdict.

The name of the manifest's file is the checkpoint's state:

    take()     writes   checkpoint.json
    keep()     deletes  checkpoint.json
    restore()  renames it to restoring.json, and deletes that when all is back,
               or renames it to unrestored.json, which waits for a person
    accept()   deletes  whichever of the three is there

Each of these is atomic. So if the controller keeps a change just as the watchdog restores it, only
one of the two succeeds.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gemma_forge.on_host.boot import guard
from gemma_forge.on_host.checkpoint import change_restore, confine, keeping, readiness, watchdog
from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.fix_runner import FixRunner
from gemma_forge.on_host.checkpoint.open_change import OpenChange
from gemma_forge.on_host.restore.lift_exec_blocks import ExecBlocks
from gemma_forge.on_host.store import copies, kept_changes, store_dir
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import current_boot, sysctls
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.undo import carry_out
from gemma_forge.on_host.undo.carry_out import CompletedUndo
from gemma_forge.on_host.undo.host_plan import HostUndoPlan
from gemma_forge.protocol.messages.changes import ChangeMetadata
from gemma_forge.protocol.messages.undo import UndoResult, UndoSelection


class _Loaded(NamedTuple):
    """The open change as this process has it in memory."""

    change: OpenChange
    fixes: FixRunner
    undo: CompletedUndo | None = None  # if the change began with one


class Checkpoints:
    """Takes, keeps and restores checkpoints for the process that has the `claim`."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._exec_blocks = ExecBlocks()
        self._vault = Vault(store_dir.VAULT)
        self._snapshotter = Snapshotter(self._vault)
        self._loaded: _Loaded | None = None
        self._owes_verdict = False  # if so, `close` restores the change
        self._is_first = True  # this process has taken no checkpoint yet

    def take(self, reboot_after: Sequence[str] = ()) -> None:
        """Open a change, with the watchdog armed.

        A checkpoint for a reboot names in `reboot_after` the kept changes that the reboot will try.
        A restore then removes those too.
        """
        if not self._claim.held or store_dir.manifest():
            raise OSError("the host is not claimed, or a checkpoint is already open")
        config = self._claim.config
        os.makedirs(store_dir.HOME, 0o700, exist_ok=True)
        readiness.check(config, is_first=self._is_first)
        self._is_first = False
        # The watchdog runs this copy, so a checkpoint is restored by the code that took it.
        store_dir.write_atomically(store_dir.HELPER, Path(sys.argv[0]).read_bytes())
        watchdog.arm(config.lease)
        store_dir.hold_reserve()
        change = OpenChange.begin(config, reboot_after, self._vault, self._snapshotter)
        self._loaded = _Loaded(change, FixRunner(change))
        self._owes_verdict = not reboot_after  # a reboot ends this process before the verdict
        self._loaded.fixes.run_tmpfiles_on_trial()

    @property
    def change(self) -> OpenChange:
        """The open change. Raises OSError if there is none."""
        return self._open().change

    @property
    def fixes(self) -> FixRunner:
        """The runner of the open change's fixes. Raises OSError if no change is open."""
        return self._open().fixes

    def undo(self, selections: Mapping[str, UndoSelection]) -> UndoResult:
        """Undo kept fixes as the first step of the open change, unless anything is in their way."""
        change = self.change
        plan = HostUndoPlan(selections, self._vault)
        if obstacles := plan.obstacles():
            return UndoResult(conflicts=tuple(sorted({one.subject for one in obstacles})))
        completed = carry_out.run(change, plan)
        self._loaded = _Loaded(change, FixRunner(change), completed)
        return UndoResult(left=tuple(completed.left), errors=plan.managed_files.rebuild_errors)

    def keep(self, labels: Sequence[ChangeMetadata]) -> None:
        """Keep the open change, and store a kept change for each label, for a later undo.

        A label names a run and its fixes. An undo that applies no fix again passes none.
        """
        change, _, undo = self._open()
        guard.disarm()
        keeping.save(change, labels, undo)
        change.flush()
        os.unlink(store_dir.OPEN)  # the commit: it fails if a restore has renamed the manifest
        if undo:
            undo.write_notices()
        self._forget()

    def hand_over(self) -> None:
        """Leave the verdict to a later process. If that is late, the watchdog restores the host."""
        self._owes_verdict = False

    def accept(self) -> None:
        """Drop the checkpoint with no restore, because a person accepts the host as it is."""
        store_dir.remove(store_dir.manifest() or store_dir.OPEN)

    def lift_exec_blocks(self) -> None:
        """Make sure that root can run programs. The next restore turns the protections on again."""
        self._exec_blocks.lift()

    def restore(self) -> list[str]:
        """Restore the host to the checkpoint, if one is open, and return what is still different.

        If anything is, the checkpoint stays on the host. A file that keeps someone else's edit is
        not in that list: it gets a notice (`store.copies`).
        """
        if not (manifest_path := store_dir.manifest()):
            return []
        with renewing(self._claim):
            self._exec_blocks.lift()
            if self._exec_blocks.has_lifted_any:
                self._loaded = None  # read the journal again: its last writes may have been denied
            confine.end_survivors()
            store_dir.spend_reserve()
            change = self._load(manifest_path).change
            mounts_delta = change_restore.restore_mounts(change)
            store_dir.spend_reserve()  # again, since a fix may have made the disk read-only
            os.rename(manifest_path, store_dir.RESTORING)
            self._owes_verdict = False
            guard.lift_deadline()

            left = change_restore.restore(change, mounts_delta)

            manifest = change.manifest
            was_enforcing = manifest.start.runtime.sysctls.get(sysctls.ENFORCE) == "1"
            self._exec_blocks.reenable(was_enforcing=was_enforcing)
            # Probes of a broken PAM stack count as wrong passwords, and may have locked us out.
            run(["faillock", "--user", manifest.config.account, "--reset"])
            kept_changes.set_names(manifest.kept)
            if not left:
                change.flush()
                guard.disarm()
                os.unlink(store_dir.RESTORING)
                self._forget()
            elif not current_boot.is_shutting_down():  # else the watchdog goes on after the boot
                os.rename(store_dir.RESTORING, store_dir.UNRESTORED)
        return left

    def reboot_to_good_entry(self) -> None:
        """Leave a trial boot that has failed: restore the files, and boot the last good entry.

        The running kernel may keep what the fixes did, such as an argument or locked audit rules.
        So the checkpoint stays, and `restore` finishes the work after that boot.
        """
        self.prepare_good_boot()
        with renewing(self._claim):
            run(["systemctl", "reboot", "--no-block"])

    def prepare_good_boot(self) -> None:
        """Do all of `reboot_to_good_entry` but the reboot. If none comes, the watchdog reboots."""
        with renewing(self._claim):
            self._exec_blocks.lift()
            if manifest_path := store_dir.manifest():
                store_dir.spend_reserve()
                os.rename(manifest_path, store_dir.RESTORING)
                self._owes_verdict = False
                change_restore.restore_files(self._load(store_dir.RESTORING).change)
            guard.choose_good_entry()

    def close(self) -> None:
        """Restore a change that this process has left with no verdict, and leave the host tidy."""
        if not self._claim.held or current_boot.is_shutting_down():
            return
        self._claim.announce(0)
        if self._owes_verdict:
            self.restore()
        if store_dir.manifest() in (None, store_dir.UNRESTORED):
            with renewing(self._claim):
                if not store_dir.manifest():
                    _tidy()
                guard.disarm()
                watchdog.disarm()

    def _open(self) -> _Loaded:
        if store_dir.manifest() != store_dir.OPEN:
            raise OSError("no checkpoint is open")
        return self._load(store_dir.OPEN)

    def _load(self, manifest_path: str) -> _Loaded:
        """Return the change in memory. If another process took it, read it from the disk first."""
        if self._loaded is None:
            change = OpenChange(manifest_path, self._vault, self._snapshotter)
            self._loaded = _Loaded(change, FixRunner(change))
        return self._loaded

    def _forget(self) -> None:
        self._loaded, self._owes_verdict = None, False
        store_dir.flush(store_dir.HOME)


@contextlib.contextmanager
def renewing(claim: Claim) -> Iterator[None]:
    """Renew the claim every second while the block runs.

    This is for work during which no controller renews it. The watchdog would cut that work short.
    """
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
    """Delete all from the store that no undo needs, and the copies that have expired."""
    store_dir.remove_orphaned_scratch()
    copies.remove_old(store_dir.COPIES)
    if kept := kept_changes.names():
        store_dir.prune(store_dir.VAULT, kept_changes.contents_needed())
        store_dir.prune(kept_changes.FOLDER, set(kept))
        store_dir.spend_reserve()
        store_dir.remove(store_dir.JOURNAL)
    else:
        shutil.rmtree(store_dir.HOME, ignore_errors=True)
