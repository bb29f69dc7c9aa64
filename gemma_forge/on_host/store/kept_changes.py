"""Kept changes: what each one did to the host."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.store import legacy, store_dir
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Tree
from gemma_forge.on_host.tracing import coverage, steps
from gemma_forge.on_host.tracing.steps import Step

FOLDER = f"{store_dir.HOME}/kept"
_INDEX = f"{store_dir.HOME}/kept.json"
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
    by_fix: dict[str, Any] | None  # by its steps' number: its script's digest, and what it moved
    undecided: Sequence[str] = ()  # format 1: paths that the fix or someone else changed


def names() -> list[str]:
    """Oldest first."""
    return list(store_dir.load(_INDEX)["changes"]) if os.path.exists(_INDEX) else []


def set_names(listed: list[str]) -> None:
    if listed != names():
        store_dir.save(_INDEX, {"changes": listed})


def load(name: str) -> KeptChange:
    """Changes nothing."""
    return _load(name, None, Vault(store_dir.VAULT), to_undo=False)


def load_to_undo(
    touched: Mapping[str, Collection[str] | None], vault: Vault | None = None
) -> dict[str, KeptChange]:
    """Load the named changes, oldest first.

    With each name come the record's files under /etc, which format 1 has use for.
    """
    vault = vault or Vault(store_dir.VAULT)
    return {n: _load(n, touched[n], vault, to_undo=True) for n in names() if n in touched}


def is_format_1(name: str) -> bool:
    return bool(store_dir.load(f"{FOLDER}/{name}")["format"] == 1)


def _load(name: str, touched: Collection[str] | None, vault: Vault, *, to_undo: bool) -> KeptChange:
    saved = store_dir.load(f"{FOLDER}/{name}")
    label, delta, rpm = saved["label"], {part: saved[part] for part in _PARTS}, saved.get("rpm")
    if saved["format"] == store_dir.FORMAT:
        own = list(map(Step.from_json, saved["steps"]))
        return KeptChange(
            label, own, delta, rpm and RpmDatabase.from_json(rpm), saved.get("by_fix")
        )
    old = legacy.OldChange(saved, touched, vault)
    own, undecided = old.steps()
    own = list(map(old.sparing_added_lines, own)) if to_undo else own
    database = rpm and RpmDatabase(rpm["packages"], legacy.tree_from(rpm["database"]))
    return KeptChange(label, own, delta | {"packages": old.packages}, database, None, undecided)


def add(change: KeptChange) -> str:
    """It counts once `set_names` lists it."""
    name = f"{secrets.token_hex(8)}.json"
    parts = {part: change.delta[part] for part in _PARTS}
    saved = {"label": change.label, "steps": change.steps, "rpm": change.rpm, **parts}
    saved["by_fix"] = change.by_fix
    store_dir.save(f"{FOLDER}/{name}", saved)
    return name


def edited_paths(change: KeptChange) -> list[str]:
    """Without /var, where every installation writes to the same lists."""
    paths = steps.net_changes(change.steps)
    return [p for p in paths if not (coverage.is_generated(p) or p.startswith("/var/"))]


def contents_needed() -> set[str]:
    needed = set()
    for name in names():
        saved, change = store_dir.load(f"{FOLDER}/{name}"), load(name)
        needed |= legacy.contents(saved) if saved["format"] == 1 else steps.contents(change.steps)
        needed |= {entry.content for entry in (change.rpm.files if change.rpm else {}).values()}
    return needed
