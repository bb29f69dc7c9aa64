"""The one open checkpoint: take it, compare with it, restore it, or let it go."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import sys
from typing import NamedTuple

from . import files, runtime, state
from .commands import run
from .coverage import Coverage
from .files import Entry, Reader, Tree
from .state import Unit
from .vault import Vault

FORMAT = 1
HOME = "/var/lib/gemma-forge"
MANIFEST = f"{HOME}/checkpoint.json"
HELPER_COPY = f"{HOME}/helper.pyz"
_LOCK = "/run/gemma-forge.lock"
_RPM_DATABASE = "/var/lib/rpm"


class Snapshot(NamedTuple):
    files: Tree
    rpm_database: Tree
    packages: dict[str, str]
    units: dict[str, Unit]
    sysctls: dict[str, str]
    mounts: dict[str, str]


class Checkpoints:
    def __init__(self) -> None:
        self._vault = Vault(f"{HOME}/vault")
        self._files = Reader()
        self._rpm = Reader(lambda: Coverage((os.path.realpath(_RPM_DATABASE),), (), ()))
        self._open: Snapshot | None = None
        self._claimed = False
        self._undecided = False

    def claim(self) -> bool:
        """Only one process may hold checkpoints here. Its claim ends when it does."""
        lock = os.open(_LOCK, os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._claimed = True
        except BlockingIOError:
            os.close(lock)
        return self._claimed

    def is_open(self) -> bool:
        return self._open is not None or os.path.exists(MANIFEST)

    def take(self) -> None:
        if self.is_open():
            raise OSError("a checkpoint is already open")
        os.makedirs(HOME, 0o700, exist_ok=True)
        snapshot = Snapshot(
            packages=state.packages(),
            units=state.units(),
            sysctls=state.sysctls(),
            mounts=state.mounts(),
            files=self._files.read(),
            rpm_database=self._rpm.read(),
        )
        self._vault.save(snapshot.files)
        self._vault.save(snapshot.rpm_database)
        shutil.copyfile(sys.argv[0], HELPER_COPY)
        with open(f"{MANIFEST}.new", "w") as file:
            file.write(json.dumps({"format": FORMAT, **snapshot._asdict()}))
        run(["sync", "--file-system", HOME])
        os.rename(f"{MANIFEST}.new", MANIFEST)
        self._open, self._undecided = snapshot, True

    def differences(self) -> dict[str, list[str]]:
        before = self._snapshot()
        changed_files = files.changed(before.files, self._files.read(before.files))
        return {"files": changed_files, **_runtime_differences(before)}

    def restore(self) -> list[str]:
        """Returns what could not be put back. Unless that is nothing, the checkpoint stays."""
        before = self._snapshot()
        self._undecided = False
        # The first pass may have to bring back the very programs that the second one needs.
        for _ in range(2):
            try:
                left = self._restore_once(before)
            except OSError as error:
                left = [str(error)]
            if not left:
                self.release()
                break
        return left

    def release(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(MANIFEST)
        self._open, self._undecided = None, False

    def close(self) -> None:
        """Undo the change that this process left without a verdict, and free the disk space."""
        if self._undecided:
            self.restore()
        if self._claimed and not self.is_open():
            shutil.rmtree(HOME, ignore_errors=True)

    def _snapshot(self) -> Snapshot:
        self._open = self._open or _load()
        return self._open

    def _restore_once(self, before: Snapshot) -> list[str]:
        with contextlib.suppress(OSError):
            runtime.stop_new_units(before.units)
            runtime.restore_packages(before.packages)
        runtime.restore_mounts(before.mounts)
        now = self._files.read(before.files)
        self._vault.restore(before.files, now)
        # Read before services start again, since some write under /etc when they do.
        left = files.changed(before.files, self._files.read(before.files))
        if _packages_or_none() != before.packages:
            # No repository had the old version. Its files are back, so its record follows.
            self._vault.restore(before.rpm_database, self._rpm.read())
        runtime.restore_sysctls(before.sysctls)
        runtime.stop_new_units(before.units)
        runtime.restore_units(before.units, files.changed(before.files, now))
        return left + [item for items in _runtime_differences(before).values() for item in items]


def _packages_or_none() -> dict[str, str] | None:
    try:
        return state.packages()
    except OSError:
        return None


def _runtime_differences(before: Snapshot) -> dict[str, list[str]]:
    packages, units = state.packages(), state.units()
    return {
        "installed": sorted(packages[key] for key in packages.keys() - before.packages.keys()),
        "removed": sorted(before.packages[key] for key in before.packages.keys() - packages.keys()),
        "started": state.started(before.units, units),
        "stopped": state.stopped(before.units, units),
        "sysctls": [k.replace("/", ".") for k in state.altered(before.sysctls, state.sysctls())],
        "mounts": state.altered(before.mounts, state.mounts()),
    }


def _load() -> Snapshot:
    with open(MANIFEST) as file:
        saved = json.load(file)
    if saved.pop("format") != FORMAT:
        raise OSError(f"{MANIFEST} is from a newer release; use: python3 {HELPER_COPY} restore")
    for tree in ("files", "rpm_database"):
        saved[tree] = {path: Entry(*entry) for path, entry in saved[tree].items()}
    saved["units"] = {name: Unit(*unit) for name, unit in saved["units"].items()}
    return Snapshot(**saved)
