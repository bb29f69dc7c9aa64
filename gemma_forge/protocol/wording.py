"""Wording that the controller and the host both need."""

from __future__ import annotations

from collections.abc import Sequence


def some(names: Sequence[str], limit: int) -> str:
    """List at most `limit` of the names, and count the rest."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
