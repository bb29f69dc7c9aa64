"""The whole covered state of the host at one moment."""

from __future__ import annotations

import glob
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import files, firewall, state
from .commands import meanwhile
from .coverage import AREAS, SETTINGS_AMONG_DATA, Cover, Coverage
from .files import Entry, Reader, Tree
from .state import Unit


class Runtime(NamedTuple):
    packages: dict[str, str]
    units: dict[str, Unit]
    sysctls: dict[str, str]
    mounts: dict[str, list[str]]
    firewall: dict[str, str]
    network: dict[str, str]
    shutdown: bool

    @classmethod
    def read(cls) -> Runtime:
        return cls(
            state.packages(),
            state.units(),
            state.sysctls(),
            state.mounts(),
            firewall.read(),
            state.network(),
            state.shutdown_is_scheduled(),
        )

    def differences(self, now: Runtime) -> dict[str, list[str]]:
        sysctls = state.altered(self.sysctls, now.sysctls)
        shutdown = ["a scheduled shutdown"] if now.shutdown > self.shutdown else []
        return {
            "installed": sorted(now.packages[key] for key in now.packages.keys() - self.packages),
            "removed": sorted(self.packages[key] for key in self.packages.keys() - now.packages),
            "started": state.started(self.units, state.steady(now.units)) + shutdown,
            "stopped": state.stopped(state.steady(self.units), now.units),
            "sysctls": [path.partition("/sys/")[2].replace("/", ".") for path in sysctls],
            "mounts": state.different(self.mounts, now.mounts),
            "firewall": firewall.different(self.firewall, now.firewall),
            "network": state.rerouted(self.network, now.network),
        }


class Snapshot(NamedTuple):
    files: Tree
    rpm_database: Tree
    runtime: Runtime

    def to_json(self) -> dict[str, Any]:
        return {"files": self.files, "rpm_database": self.rpm_database, **self.runtime._asdict()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Snapshot:
        parts = {name: saved[name] for name in Runtime._fields}
        parts["units"] = {name: Unit(*unit) for name, unit in parts["units"].items()}
        return cls(tree_from(saved["files"]), tree_from(saved["rpm_database"]), Runtime(**parts))


def tree_from(saved: dict[str, list[Any]]) -> Tree:
    return {path: Entry(*entry) for path, entry in saved.items()}


class Camera:
    """Takes snapshots. It remembers files, so every one after the first is quick."""

    def __init__(self) -> None:
        self.quiet_since = math.inf
        self._named: dict[str, Cover] = {}
        self._files = Reader()
        self._rpm = Reader()

    def aim(self, data: Sequence[str], whole: Sequence[str]) -> None:
        named = {**dict.fromkeys(data, Cover.DATA), **dict.fromkeys(whole, Cover.WHOLE)}
        self._named = {os.path.realpath(path): cover for path, cover in named.items()}

    def snapshot(self, before: Tree | None = None) -> Snapshot:
        runtime = meanwhile(Runtime.read)
        tree, now = self.files(before), runtime()
        return Snapshot(tree, self.rpm_database(), now)  # last, since rpm writes as it reads

    def files(self, before: Tree | None = None) -> Tree:
        settings = [path for pattern in SETTINGS_AMONG_DATA for path in glob.glob(pattern)]
        areas = {
            **AREAS,
            _rpm_folder(): Cover.NONE,
            **dict.fromkeys(settings, Cover.WHOLE),
            **self._named,
        }
        return self._files.read(Coverage(areas, self.quiet_since), before)

    def rpm_database(self) -> Tree:
        return self._rpm.read(Coverage({_rpm_folder(): Cover.WHOLE}))


def _rpm_folder() -> str:
    return os.path.realpath("/var/lib/rpm")


def etc_signatures() -> set[tuple[str, str]]:
    """A glance at /etc, to learn what one fix of a batch touched."""
    return {
        (path, files.signature(os.lstat(path)))
        for folder, _, names in os.walk("/etc")
        for name in names
        if os.path.lexists(path := f"{folder}/{name}")
    }
