"""What one process of the role leaves for the next ones of the same rollout."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemma_forge.engine.baseline import ProbeBaselines
from gemma_forge.engine.rollout_plan import ContentChoice
from gemma_forge.on_host.role.rehearsed import Rehearsed
from gemma_forge.protocol import codec
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.messages.inspection import Enforcement
from gemma_forge.protocol.results import Result, Results


@dataclass(frozen=True)
class KnownResults:
    """How the rules stand on this host. It is to the role what the worklist is to a run."""

    boot: str  # a reboot may change any result
    setup: ContentChoice
    results: Mapping[str, Result]  # FAIL also where a setting is not in force
    enforcement: Mapping[str, Enforcement]  # of the rules that the scanner passes

    def updated(self, results: Results, enforcement: Mapping[str, Enforcement]) -> KnownResults:
        """Return a copy in which the rules of a newer scan have their new results."""
        others = {r: one for r, one in self.enforcement.items() if r not in results}
        return replace(
            self, results={**self.results, **results}, enforcement={**others, **enforcement}
        )


@dataclass(frozen=True)
class ChangeToKeep:
    """A change that has passed its trial, and waits for the role's probes from outside."""

    fixes: tuple[KeptFix, ...]
    known_after: KnownResults


@dataclass(frozen=True)
class Progress:
    """All that is carried from one process to the next."""

    rollout: str  # see `RoleRequest.rollout`
    baselines: ProbeBaselines = field(default_factory=ProbeBaselines)  # of the prober
    known: KnownResults | None = None
    to_keep: ChangeToKeep | None = None
    rehearsed: Rehearsed = field(default_factory=Rehearsed)


def load(path: Path, rollout: str) -> Progress:
    """Read this rollout's progress. What an earlier, interrupted one has left is out of date."""
    try:
        progress = codec.from_json(Progress, json.loads(path.read_text()))
    except (FileNotFoundError, ValueError):  # a crash during a reboot may have cut it short
        return Progress(rollout)
    return progress if progress.rollout == rollout else Progress(rollout)


def save(path: Path, progress: Progress) -> None:
    """Write the file for root alone, since the prober's baselines may quote the host's files."""
    path.touch(0o600)
    path.write_text(json.dumps(codec.to_json(progress)))
