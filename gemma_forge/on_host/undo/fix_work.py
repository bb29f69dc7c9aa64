"""Divide the kept changes of an undo into the work of each fix.

That lets the undo say which fix an obstacle or an effect belongs to.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.store.documents import KeptChange
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.protocol.fix import digest_of
from gemma_forge.protocol.messages.undo import Obstacle, ObstacleKind


class FixWork(NamedTuple):
    """The work of one fix, or with no `digest` the work that no single fix accounts for."""

    change: str  # the name of its kept change
    digest: str  # of its script
    script: str
    steps: Sequence[Step]
    delta: Delta

    def obstacle(self, kind: ObstacleKind, subject: str, *detail: str) -> Obstacle:
        """Make an obstacle that keeps this fix from being undone."""
        return Obstacle(self.change, self.digest, kind, subject, detail)


def of(changes: Mapping[str, KeptChange]) -> list[FixWork]:
    """List the work of each fix of these changes, oldest first."""
    return [work for name, change in changes.items() for work in _divide(name, change)]


def _divide(name: str, change: KeptChange) -> Iterator[FixWork]:
    scripts = {digest_of(fix.script): fix.script for fix in change.label.fixes}
    rest = {part: dict(keys) for part, keys in change.delta.items()}
    for number, note in change.by_fix.items():
        delta = {
            part: {key: keys[key] for key in note.moved.get(part, ()) if key in keys}
            for part, keys in change.delta.items()
        }
        for part, keys in delta.items():
            rest[part] = {key: pair for key, pair in rest[part].items() if key not in keys}
        steps = [step for step in change.steps if step.fix == number]
        yield FixWork(name, note.digest, scripts.get(note.digest, ""), steps, delta)
    steps = [step for step in change.steps if step.fix not in change.by_fix]
    if steps or any(rest.values()):
        yield FixWork(name, "", "\n".join(scripts.values()), steps, rest)
