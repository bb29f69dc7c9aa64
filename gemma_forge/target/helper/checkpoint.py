"""The one open checkpoint: take it, compare with it, then keep the change or restore."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import confine, edits, files, history, restore, state, store, watchdog
from .claim import Claim
from .commands import meanwhile, run
from .snapshot import Camera, Runtime, Snapshot
from .vault import Vault

# Where a kept change starts from, when that is not the state that a restore goes back to.
_BASE = f"{store.HOME}/base.json"
_NEVER = 2**31 - 1


class Terms(NamedTuple):
    lease: float = 0
    account: str = "root"
    app_data: Sequence[str] = ()
    content: Sequence[str] = ()  # the scanner's, which is covered wherever it lies


class _Open(NamedTuple):
    snapshot: Snapshot
    kept: list[str]  # the kept changes that this state holds
    terms: Terms


class Checkpoints:
    def __init__(self, claim: Claim) -> None:
        self.terms = Terms()
        self._claim = claim
        self._vault = Vault(store.VAULT)
        self._camera = Camera()
        self._open: _Open | None = None
        self._taken_back: Sequence[str] = ()
        self._undecided = False

    def take(self, reboot_after: Sequence[str] = ()) -> None:
        """Before a reboot, the way back leads to the state without the changes it will activate."""
        if not self._claim.held or store.manifest():
            raise OSError("the host is not claimed, or a checkpoint is already open")
        self._prepare_store()
        self._camera.aim(self.terms.app_data, self.terms.content)
        snapshot = self._camera.snapshot()
        self._vault.save(snapshot.files)
        self._vault.save(snapshot.rpm_database)
        store.hold_reserve()
        if reboot_after:
            store.save(_BASE, snapshot.to_json())
            snapshot, _ = history.rewind(snapshot, reboot_after)
        kept = [name for name in history.names() if name not in reboot_after]
        terms = self.terms._asdict()
        store.save(store.OPEN, {"kept": kept, "terms": terms, **snapshot.to_json()})
        self._open, self._taken_back = _Open(snapshot, kept, self.terms), ()
        self._undecided = not reboot_after

    def _prepare_store(self) -> None:
        os.makedirs(store.HOME, 0o700, exist_ok=True)
        store.remove(_BASE)
        shutil.copyfile(sys.argv[0], f"{store.HELPER}.new")
        os.rename(f"{store.HELPER}.new", store.HELPER)
        watchdog.arm(self.terms.lease)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """The manifest's timestamp says when the last fix ended; see `written_by_others`."""
        self._still_open()
        os.utime(store.OPEN, (_NEVER, _NEVER))
        try:
            yield
        finally:
            state.forget_units()
            with contextlib.suppress(OSError):
                os.utime(store.OPEN, ns=(time.time_ns(),) * 2)

    def differences(self) -> dict[str, list[str]]:
        before, runtime = self._loaded().snapshot, meanwhile(Runtime.read)
        changed = files.changed(before.files, self._camera.files(before.files))
        return {"files": changed, **before.runtime.differences(runtime())}

    def edits(self, paths: Sequence[str]) -> list[dict[str, Any]]:
        return edits.of(paths, self._loaded().snapshot.files)

    def take_back(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Undo kept changes, as the first step of the open one."""
        target, edited = history.rewind(self._loaded().snapshot, names)
        if edited:
            return {"edited": edited, "left": []}
        with self.changing():
            self._loaded()
            left = restore.bring_back(target, self._camera, self._vault)
        base = self._camera.snapshot()
        self._vault.save(base.files)
        self._vault.save(base.rpm_database)
        store.save(_BASE, base.to_json())
        self._taken_back = names
        return {"edited": [], "left": left}

    def keep(self, label: object) -> None:
        """With a label, the change can be taken back later."""
        self._still_open()
        base = self._loaded().snapshot
        if os.path.exists(_BASE):
            base = Snapshot.from_json(store.load(_BASE))
        kept = [name for name in history.names() if name not in self._taken_back]
        if label:
            kept.append(history.add(base, self._camera.snapshot(base.files), label))
        history.set_names(kept)
        os.unlink(store.OPEN)  # the commit: it fails if a restore has renamed the manifest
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
            confine.end_survivors()
            store.make_writable()
            opened = self._loaded()
            restore.restore_mounts(opened.snapshot.runtime.mounts)
            store.spend_reserve()
            os.rename(manifest, store.RESTORING)
            self._undecided = False
            left = restore.bring_back(opened.snapshot, self._camera, self._vault)
            # Probes of a broken PAM stack count as wrong passwords.
            run(["faillock", "--user", opened.terms.account, "--reset"])
            history.set_names(opened.kept)
            if not left:
                store.flush()
                os.unlink(store.RESTORING)
                self._forget()
            elif not state.is_shutting_down():  # else the watchdog goes on after the boot
                os.rename(store.RESTORING, store.UNRESTORED)
        return left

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
                watchdog.disarm()

    def _still_open(self) -> None:
        if store.manifest() != store.OPEN:
            raise OSError("no checkpoint is open")

    def _loaded(self) -> _Open:
        manifest = store.manifest() or store.OPEN
        if not self._open:
            saved = store.load(manifest)
            self._open = _Open(Snapshot.from_json(saved), saved["kept"], Terms(**saved["terms"]))
        self._camera.aim(self._open.terms.app_data, self._open.terms.content)
        self._camera.quiet_since = os.stat(manifest).st_mtime
        return self._open

    def _forget(self) -> None:
        self._open, self._undecided = None, False
        store.flush()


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
    """Only what `undo` needs stays on the host."""
    store.remove_orphaned_scratch()
    if kept := history.names():
        store.prune(store.VAULT, history.contents_needed())
        store.prune(history.FOLDER, set(kept))
        store.spend_reserve()
        store.remove(_BASE)
    else:
        shutil.rmtree(store.HOME, ignore_errors=True)
