"""Record which changes of the host's running state the fixes caused.

When a fix gives an order, the state in that order's scope is read. It is read again when the order
has been carried out. The difference is the fix's, and whatever changes at other times is not. The
entries are stored as notes in the journal, so that the watchdog has them too.
"""

from __future__ import annotations

import functools
import glob
from collections.abc import Collection, Mapping
from typing import Any

from gemma_forge.on_host.attribution import runtime, scopes
from gemma_forge.on_host.attribution.runtime import Delta, Runtime
from gemma_forge.on_host.attribution.scopes import ALL, Scope
from gemma_forge.on_host.system import (
    compare,
    current_boot,
    files,
    firewall,
    mounts,
    network,
    packages,
    sysctls,
    units,
)
from gemma_forge.on_host.tracing.journal import ENTRUSTED, Journal

_ENTRY, _SCOPE, _AUDIT = "ledger ", "scope", "ordered_audit"


class Ledger:
    """The changes of running state during one open change, each marked as a fix's or as others'."""

    def __init__(self, journal: Journal, start: Runtime) -> None:
        self._journal = journal
        self._seen = {part: dict(values) for part, values in start.parts().items()}
        self._entries: list[dict[str, Any]] = []
        # If the helper died during an order, that order's scope stays open until `settle`.
        self._open: list[Scope] = [journal.notes.get(_SCOPE, {})]
        self._unit_versions: Mapping[str, object] = {}  # for orders that may change any unit
        for name, entry in journal.notes.items():
            if name.startswith(_ENTRY):
                self._take_in(entry)

    def __len__(self) -> int:
        return len(self._entries)

    def moves(self, since: int = 0) -> list[Delta]:
        """List what the fixes changed, oldest first, beginning at entry number `since`."""
        return [entry["own"] for entry in self._entries[since:] if "own" in entry]

    def named_units(self, since: int = 0) -> set[str]:
        """Return the units that the fixes gave orders about. "*" stands for any."""
        return {name for entry in self._entries[since:] for name in entry.get("units", ())}

    @property
    def has_ordered_audit(self) -> bool:
        """Tell whether a fix has done anything that loads audit rules."""
        return bool(self._journal.notes.get(_AUDIT))

    def name_units(self, names: Collection[str]) -> None:
        """Record that a fix gave an order about these units."""
        if names:
            self._add({"units": sorted(names)})

    def begin(self, scope: Scope) -> None:
        """From now on, attribute the changes in this scope to the fix."""
        self.look(scope)
        self._open.append(scope)
        self._note_scope()

    def end(self, scope: Scope) -> None:
        """Close a scope that `begin` opened. An unreadable part stays open until `settle`."""
        unread = self.look(scope)
        self._open.remove(scope)
        if unread:
            self._open.append(unread)
        self._note_scope()

    def look(self, scope: Scope) -> Scope:
        """Record what changed in a scope since it was last read. Return the unreadable parts."""
        unread = {}
        for part, patterns in scope.items():
            try:
                self._look_at(part, patterns)
            except (OSError, ValueError):  # the fix may have broken the program that reads it
                unread[part] = patterns
        return unread

    def settle(self, ended: Runtime) -> None:
        """Record the state after the last fix, and close the scopes that are still open."""
        for part, values in ended.parts().items():
            self._enter(part, self._seen[part], values)
        self.name_units(self._scope().get("units", ()))
        self._open = []
        self._note_scope()

    def _look_at(self, part: str, patterns: list[str]) -> None:
        if part == "files":
            self._journal.compare_settings_in(self._settings_within(patterns))
        elif part == "units":
            before, self._unit_versions = self._unit_versions, units.versions()
            if part in self._scope():
                self.name_units(compare.different(before, self._unit_versions))
        elif part in self._seen:
            now = _read(part, patterns)
            # `now` may hold only some kernel settings. That is safe: a missing one is no change.
            self._enter(part, self._seen[part], now)

    def _enter(self, part: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Add an entry for what differs. What lies in an open scope is the fix's."""
        if moved := runtime.pairs(before, now, runtime.moved_keys(part, before, now)):
            scope = self._scope()
            own = {key: pair for key, pair in moved.items() if scopes.includes(scope, part, key)}
            others = {key: pair for key, pair in moved.items() if key not in own}
            self._add({"own": {part: own}, "others": {part: others}})
        self._seen[part].update(now)  # also new keys, such as a new device's settings

    def _add(self, entry: dict[str, Any]) -> None:
        self._journal.note_without_flush(f"{_ENTRY}{len(self._entries)}", entry)
        self._take_in(entry)

    def _take_in(self, entry: dict[str, Any]) -> None:
        """Append an entry, and bring the last known state up to date with it."""
        self._entries.append(entry)
        for whose in ("own", "others"):
            for part, moved in entry.get(whose, {}).items():
                after = {key: pair[1] for key, pair in moved.items()}
                self._seen[part] = runtime.overlaid(self._seen[part], after)

    def _scope(self) -> Scope:
        """Return the union of the open scopes."""
        return scopes.joined(self._open)

    def _note_scope(self) -> None:
        """Write the open scopes to the journal.

        The note is flushed to disk only for files and packages, since a power cut resets the rest.
        """
        scope, notes = self._scope(), self._journal.notes
        if scope == notes.get(_SCOPE, {}):
            return
        if "audit" in scope:
            self._journal.note(**{_AUDIT: True})
        if {"files", "packages"} & {*scope, *notes.get(_SCOPE, ())}:
            self._journal.note(**{_SCOPE: scope, ENTRUSTED: scope.get("files", [])})
        else:
            self._journal.note_without_flush(_SCOPE, scope)

    def _settings_within(self, paths: Collection[str]) -> set[str]:
        """Narrow these paths to the places where services write settings."""
        coverage = self._journal.coverage
        inner = {top for top in coverage.settings if any(files.is_within(top, p) for p in paths)}
        return inner | set(filter(coverage.is_setting, paths))


def _read(part: str, patterns: list[str]) -> Mapping[str, Any]:
    """Read one part of the state. Of the kernel's settings, only what `patterns` match."""
    if part == "packages":
        return _packages(tuple(packages.database_version()))
    if part == "sysctls" and ALL[0] not in patterns:
        return sysctls.read([path for pattern in patterns for path in glob.glob(pattern)])
    readers: dict[str, Any] = {
        "sysctls": sysctls.read,
        "mounts": mounts.read,
        "firewall": firewall.read,
        "network": network.read,
        "shutdown": lambda: runtime.as_part(current_boot.shutdown_is_scheduled()),
    }
    return dict(readers[part]())


@functools.lru_cache(maxsize=1)
def _packages(database_version: object) -> dict[str, str]:
    """List the packages once for each version of the database, since that takes a while."""
    return packages.installed()
