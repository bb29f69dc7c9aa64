"""A side effect, and which of them keep a fix from being kept."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from gemma_forge.on_host.daemons.common.reader import Line
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.privacy import JOBS, SECRET_PATH

_LONGEST_LINE = 160


class Kind(enum.Enum):
    """Worst first."""

    LOSS = "it costs the site a setting, or someone's access"
    WIDENING = "it gives more access"
    STRAY = "the rule has no bearing on it"
    NOTE = "it is only told"

    def forbids(self, *, by_model: bool) -> bool:
        return self is Kind.LOSS or (by_model and self is not Kind.NOTE)


class Effect(NamedTuple):
    kind: Kind
    text: str  # goes on from "the fix"
    where: str = ""  # a path or a name, with nothing of a file's text
    places: tuple[Place, ...] = ()  # the lines that the text names


def is_shown(path: str) -> bool:
    """Tell whether a file's lines may be quoted. Jobs and an app's settings may hold any secret."""
    may_hold_secrets = SECRET_PATH.search(path) or JOBS.match(path)
    return path.startswith(("/etc/", "/usr/lib/")) and not may_hold_secrets


def quoted(line: Line) -> str:
    if not (line.text and is_shown(line.path)):
        return line.where
    return f"`{' '.join(line.text.split())[:_LONGEST_LINE]}` ({line.where})"


def some(names: Sequence[str], limit: int = 4) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
