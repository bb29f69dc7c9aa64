"""Save, list and load the kept changes.

Each is one file in `FOLDER`, which is never edited. An index lists them in order, and a change
counts only once the index lists it. So several changes are added or replaced in one atomic write.
"""

from __future__ import annotations

import os
import secrets

from gemma_forge.on_host.store import legacy, store_dir
from gemma_forge.on_host.store.documents import Json, KeptChange
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.tracing import coverage, steps
from gemma_forge.protocol.messages.undo import Kept

FOLDER = f"{store_dir.HOME}/kept"
_INDEX = f"{store_dir.HOME}/kept.json"


def names() -> list[str]:
    """List the names of the kept changes, oldest first."""
    return list(store_dir.load(_INDEX)["changes"]) if os.path.exists(_INDEX) else []


def set_names(listed: list[str]) -> None:
    """Replace the index. The files that it no longer lists are deleted at the end of the run."""
    if listed != names():
        store_dir.save(_INDEX, {"changes": listed})


def add(change: KeptChange, in_place_of: str | None = None) -> str:
    """Save a change under a new name, and return that name for `set_names`.

    `in_place_of` names the kept change that it is a new version of, if any.
    """
    name, saved = f"{secrets.token_hex(8)}.json", change.to_json()
    if in_place_of:
        saved = legacy.as_successor_of(document(in_place_of), saved)
    store_dir.save(f"{FOLDER}/{name}", saved)
    return name


def document(name: str) -> Json:
    """Read a kept change's file as it is, in whichever format it has."""
    return store_dir.load(f"{FOLDER}/{name}")


def load(name: str) -> KeptChange:
    return _from_json(document(name))


def load_to_rewrite(name: str) -> KeptChange | None:
    """Load a change that an undo may want to rewrite. Return None if it must stay as it is."""
    saved = document(name)
    return None if legacy.is_format_1(saved) else KeptChange.from_json(saved)


def summary(name: str) -> Kept:
    """Describe a kept change for the controller.

    Its paths leave out generated files, and /var, where every installation writes the same lists.
    """
    saved = document(name)
    change = _from_json(saved)
    edited = frozenset(
        path
        for path in steps.net_changes(change.steps)
        if not (coverage.is_generated(path) or path.startswith("/var/"))
    )
    return Kept(name, change.label, edited, legacy.knows_each_fix(saved))


def contents_needed() -> set[str]:
    """Return the digests of the contents that the vault must hold for the kept changes."""
    needed = set()
    for saved in map(document, names()):
        change = _from_json(saved)
        is_old = legacy.is_format_1(saved)
        needed |= legacy.contents(saved) if is_old else steps.contents(change.steps)
        if change.rpm:
            needed |= {state.content for state in change.rpm.files.values()}
    return needed


def _from_json(saved: Json) -> KeptChange:
    if legacy.is_format_1(saved):
        return legacy.load(saved, Vault(store_dir.VAULT))
    return KeptChange.from_json(saved)
