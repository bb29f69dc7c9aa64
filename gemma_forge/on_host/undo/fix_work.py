"""Divide the kept changes that an undo takes back into the work of each fix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.store.kept_changes import KeptChange
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.on_host.undo import split_change
from gemma_forge.protocol.undo_obstacles import Kind, Obstacle


class FixWork(NamedTuple):
    """The work of one fix, or with no `digest` the work that no single fix accounts for."""

    change: str
    digest: str
    script: str
    steps: Sequence[Step]
    delta: Delta

    def obstacle(self, kind: Kind, subject: str, *detail: str) -> Obstacle:
        return Obstacle(self.change, self.digest, kind, subject, detail)


def of(changes: Mapping[str, KeptChange]) -> list[FixWork]:
    """List the work of each fix of these changes, oldest first."""
    return [work for name, change in changes.items() for work in _divide(name, change)]


def _divide(name: str, change: KeptChange) -> Iterator[FixWork]:
    scripts = {
        split_change.digest_of(fix["script"]): fix["script"] for fix in change.label["fixes"]
    }
    by_fix, rest = change.by_fix or {}, {part: dict(keys) for part, keys in change.delta.items()}
    for number, notes in by_fix.items():
        delta = {
            part: {key: keys[key] for key in notes["moved"].get(part, ()) if key in keys}
            for part, keys in change.delta.items()
        }
        for part, keys in delta.items():
            rest[part] = {key: pair for key, pair in rest[part].items() if key not in keys}
        steps = [step for step in change.steps if str(step.fix) == number]
        yield FixWork(name, notes["script"], scripts.get(notes["script"], ""), steps, delta)
    steps = [step for step in change.steps if str(step.fix) not in by_fix]
    if steps or any(rest.values()):
        yield FixWork(name, "", "\n".join(scripts.values()), steps, rest)
