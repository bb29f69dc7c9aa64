"""Kept changes: what each one did to the host."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from . import coverage, files, format1, steps, store
from .files import Tree
from .runtime import Delta
from .steps import Step

FOLDER = f"{store.HOME}/kept"
_INDEX = f"{store.HOME}/kept.json"
_PARTS = ("packages", "units", "sysctls", "mounts", "firewall")


class RpmDatabase(NamedTuple):
    packages: dict[str, str]  # that it lists
    files: Tree

    @classmethod
    def from_json(cls, saved: list[Any]) -> RpmDatabase:
        return cls(saved[0], files.tree_from(saved[1]))


class KeptChange(NamedTuple):
    label: Any
    steps: list[Step]
    delta: Delta
    rpm: RpmDatabase | None  # from before, if it removed packages that no repository may have
    undecided: Sequence[str] = ()  # format 1: paths that the fix or someone else changed


def names() -> list[str]:
    """Oldest first."""
    return list(store.load(_INDEX)["changes"]) if os.path.exists(_INDEX) else []


def set_names(listed: list[str]) -> None:
    if listed != names():
        store.save(_INDEX, {"changes": listed})


def load(name: str, touched: Collection[str] | None = None) -> KeptChange:
    """`touched`, from the record, are the files under /etc that a change of format 1 wrote."""
    saved = store.load(f"{FOLDER}/{name}")
    delta = {part: saved[part] for part in _PARTS}
    if saved["format"] == 1:
        own, undecided = format1.steps_of(saved, touched)
        rpm = saved.get("rpm")
        database = rpm and RpmDatabase(rpm["packages"], format1.tree_from(rpm["database"]))
        return KeptChange(saved["label"], own, delta, database, undecided)
    own = list(map(Step.from_json, saved["steps"]))
    return KeptChange(
        saved["label"], own, delta, saved["rpm"] and RpmDatabase.from_json(saved["rpm"])
    )


def load_some(wanted: Mapping[str, Collection[str] | None]) -> list[KeptChange]:
    """Oldest first."""
    return [load(name, wanted[name]) for name in names() if name in wanted]


def add(change: KeptChange) -> str:
    """It counts once `set_names` lists it."""
    name = f"{secrets.token_hex(8)}.json"
    parts = {part: change.delta[part] for part in _PARTS}
    saved = {"label": change.label, "steps": change.steps, "rpm": change.rpm, **parts}
    store.save(f"{FOLDER}/{name}", saved)
    return name


def edited_paths(change: KeptChange) -> list[str]:
    """Without /var, where every installation writes to the same lists."""
    paths = steps.net(change.steps)
    return [p for p in paths if not (coverage.is_generated(p) or p.startswith("/var/"))]


def contents_needed() -> set[str]:
    needed = set()
    for name in names():
        saved, change = store.load(f"{FOLDER}/{name}"), load(name)
        needed |= format1.contents(saved) if saved["format"] == 1 else steps.contents(change.steps)
        needed |= {entry.content for entry in (change.rpm.files if change.rpm else {}).values()}
    return needed
