"""The rules whose fixes a person has undone on this host, for roles and other controllers.

The list lies beside the store, since it must outlast the host's last kept change.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from pathlib import Path

PATH = "/var/lib/gemma-forge-taken-back.json"
FORMAT = 1


class DamagedListError(RuntimeError):
    """Someone has edited the list so that it cannot be read."""


def read() -> set[str]:
    path = Path(PATH)
    try:
        return set(json.loads(path.read_text())["rules"]) if path.exists() else set()
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedListError(f"{PATH} is damaged. Mend it, or delete it.") from error


def update(undone: Collection[str], fixed: Collection[str]) -> None:
    """Add the rules that were undone, and take off those that have a fix again."""
    try:
        before = read()
    except DamagedListError:  # the change is kept already, and the next run will say so
        return
    rules = before.union(undone).difference(fixed)
    if rules == before:
        return
    if not rules:
        os.unlink(PATH)
        return
    written = Path(f"{PATH}.new")
    written.write_text(json.dumps({"format": FORMAT, "rules": sorted(rules)}, indent=1))
    written.replace(PATH)
