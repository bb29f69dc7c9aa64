"""Compare two readings of one fact, each of which maps names to values."""

from __future__ import annotations

from collections.abc import Mapping


def altered(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    """List the names that both readings have, with different values."""
    return sorted(key for key in before.keys() & after.keys() if before[key] != after[key])


def different(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    """List the names that were altered, added or removed."""
    return sorted([*altered(before, after), *before.keys() ^ after.keys()])
