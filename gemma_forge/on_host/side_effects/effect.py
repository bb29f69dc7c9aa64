"""A side effect, and which kinds keep a fix from being kept."""

from __future__ import annotations

import enum
from typing import NamedTuple

from gemma_forge.on_host.daemons.common.reader import Line
from gemma_forge.on_host.inspection import privacy
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.privacy import SECRET_PATH

_LONGEST_LINE = 160


class EffectKind(enum.Enum):
    """How bad a side effect is, worst first."""

    LOSS = "it costs the site a setting, or someone's access"
    WIDENING = "it gives more access"
    OUT_OF_SCOPE = "the rule is not about it"
    NOTE = "it is only reported"

    def forbids(self, *, by_model: bool) -> bool:
        """Tell whether such an effect rules a fix out. A model's fix is held to more."""
        return self is EffectKind.LOSS or (by_model and self is not EffectKind.NOTE)


class Effect(NamedTuple):
    kind: EffectKind
    text: str  # goes on from "the fix"
    where: str = ""  # a path or a name, with nothing of a file's text
    places: tuple[Place, ...] = ()  # the lines that the text names


def is_shown(path: str) -> bool:
    """Tell whether a file's lines may be quoted. Jobs and an app's settings may hold any secret."""
    may_hold_secrets = SECRET_PATH.search(path) or privacy.is_job_or_private_script(path)
    return path.startswith(("/etc/", "/usr/lib/")) and not may_hold_secrets


def quoted(line: Line) -> str:
    """Name a line by its place, and quote its text unless the file may hold secrets."""
    if not (line.text and is_shown(line.path)):
        return line.where
    return f"`{' '.join(line.text.split())[:_LONGEST_LINE]}` ({line.where})"
