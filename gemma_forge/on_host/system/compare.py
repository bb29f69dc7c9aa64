"""Compare two readings of one fact, each a mapping by name."""

from __future__ import annotations

from collections.abc import Mapping


def altered(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(key for key in before.keys() & after.keys() if before[key] != after[key])


def different(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted([*altered(before, after), *before.keys() ^ after.keys()])
