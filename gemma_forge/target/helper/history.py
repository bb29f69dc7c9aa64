"""Kept changes: what each one did to the host, and the state with some of them taken back."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from . import files, firewall, state, store
from .files import Entry, Tree
from .snapshot import Snapshot, tree_from
from .state import Unit

FOLDER = f"{store.HOME}/kept"
_INDEX = f"{store.HOME}/kept.json"
# Programs rewrite these by themselves, so a new version is nobody's edit.
_GENERATED = re.compile(
    r"(\.pyc|/__pycache__|\.cache|/\.updated|/(passwd|g?shadow|group|sub[ug]id)-"
    r"|/audit/audit\.rules(\.prev)?|/aliases\.db)$"
)


def names() -> list[str]:
    """Oldest first."""
    return list(store.load(_INDEX)["changes"]) if os.path.exists(_INDEX) else []


def set_names(listed: list[str]) -> None:
    if listed != names():
        store.save(_INDEX, {"changes": listed})


def load(name: str) -> dict[str, Any]:
    return store.load(f"{FOLDER}/{name}")


def add(before: Snapshot, after: Snapshot, label: object) -> str:
    """Writes the difference down. It counts once `set_names` lists it."""
    was, now = before.runtime, after.runtime
    units = state.started(was.units, now.units) + state.stopped(was.units, now.units)
    units += [name for name, unit in now.units.items() if unit.state == "failed"]
    delta: dict[str, Any] = {
        "label": label,
        "files": _pairs(before.files, after.files, files.changed(before.files, after.files)),
        "packages": _pairs(was.packages, now.packages, state.different(was.packages, now.packages)),
        "units": _pairs(was.units, now.units, units),
        "sysctls": _pairs(was.sysctls, now.sysctls, state.altered(was.sysctls, now.sysctls)),
        "mounts": _pairs(was.mounts, now.mounts, state.different(was.mounts, now.mounts)),
        "firewall": _pairs(
            was.firewall, now.firewall, firewall.different(was.firewall, now.firewall)
        ),
    }
    if was.packages.keys() - now.packages.keys():  # a repository may no longer have them
        delta["rpm"] = {"packages": was.packages, "database": before.rpm_database}
    name = f"{secrets.token_hex(8)}.json"
    store.save(f"{FOLDER}/{name}", delta)
    return name


def _pairs(before: Mapping[str, Any], after: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    return {key: [before.get(key), after.get(key)] for key in keys}


def edited_paths(delta: dict[str, Any]) -> list[str]:
    return [path for path in delta["files"] if not _GENERATED.search(path)]


def contents_needed() -> set[str]:
    needed = set()
    for delta in map(load, names()):
        saved = [before for before, _ in delta["files"].values() if before]
        saved += delta.get("rpm", {}).get("database", {}).values()
        needed |= {Entry(*entry).content for entry in saved}
    return needed


def rewind(now: Snapshot, taken_back: Sequence[str]) -> tuple[Snapshot, list[str]]:
    """The state without these changes, and the files in them that someone has edited since."""
    target = Snapshot.from_json(now.to_json() | _copies(now))
    edited: set[str] = set()
    for delta in (load(name) for name in reversed(names()) if name in taken_back):
        edited |= _rewind_files(target.files, delta["files"])
        _rewind_runtime(target, delta)
        if "rpm" in delta and delta["rpm"]["packages"] == target.runtime.packages:
            target = target._replace(rpm_database=tree_from(delta["rpm"]["database"]))
    for path in sorted(target.files, reverse=True):
        lost = [p for p in files.parents(path) if p not in target.files and p in now.files]
        if lost and _GENERATED.search(path):
            del target.files[path]
        else:  # a folder stays for what someone has put in it
            target.files.update({parent: now.files[parent] for parent in lost})
    return target, sorted(edited)


def _copies(snapshot: Snapshot) -> dict[str, Any]:
    parts = snapshot.runtime._asdict()
    return {name: dict(part) for name, part in parts.items() if isinstance(part, dict)}


def _rewind_files(tree: Tree, pairs: dict[str, Any]) -> set[str]:
    edited = set()
    for path, pair in pairs.items():
        before, after = (entry and Entry(*entry) for entry in pair)
        now = tree.get(path)
        if before and before.is_data:
            if now and now.is_data and _same(now, after):
                tree[path] = before
        elif _same(now, after) or _same(now, before):
            _put(tree, path, before)
        elif not _GENERATED.search(path):
            edited.add(path)
    return edited


def _same(one: Entry | None, other: Entry | None) -> bool:
    return one.same_as(other) if one and other else one is other


def _rewind_runtime(target: Snapshot, delta: dict[str, Any]) -> None:
    for name, (before, _) in delta["units"].items():
        _put(target.runtime.units, name, before and Unit(*before))
    for part in ("packages", "sysctls", "mounts", "firewall"):
        values = getattr(target.runtime, part)
        for key, (before, after) in delta[part].items():
            # What has a third value now was set by someone else, and stays. A firewall that the
            # change started goes with whatever was added to it.
            if values.get(key) == after or (part == "firewall" and before is None):
                _put(values, key, before)


def _put(values: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
