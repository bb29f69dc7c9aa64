"""What a rehearsal is given, and what it finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.messages.changes import ChangedFile, Differences
from gemma_forge.protocol.messages.twin import HOST_STATE
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.workloads import Workload

NO_EFFECT = "the fix showed no effect on the twin"  # of the rules in `Findings.without_effect`


@dataclass(frozen=True)
class Candidate:
    """A rule that the run may fix."""

    rule_id: str
    fixes: Sequence[Fix]  # in the order in which the run would try them
    is_failing: bool = True  # if not, its fix runs only if another fix makes the rule fail
    needs: Sequence[str] = ()  # rules without which it is not fixed
    spec: RuleSpec = field(default_factory=RuleSpec)  # by which to tell if its setting is in force
    has_exceptions: bool = False  # a waiver excepts some of its accounts or paths

    @property
    def spec_on_twin(self) -> RuleSpec:
        """Return what must be in force on the twin. With exceptions, only the offenders tell."""
        return RuleSpec() if self.has_exceptions else self.spec


@dataclass(frozen=True)
class Effect:
    """What one fix did on the twin."""

    changed_files: tuple[ChangedFile, ...] = ()
    differences: Differences = field(default_factory=Differences)


@dataclass(frozen=True)
class LeftOut:
    """A fix that must not reach the host."""

    fix: Fix
    broken: tuple[Workload, ...]  # if empty, a boot takes it back
    effect: Effect


@dataclass(frozen=True)
class Findings:
    """How a rehearsal has ended."""

    workloads: tuple[Workload, ...]  # one with a fault is uncovered
    passed: tuple[Fix, ...] = ()  # they ran together, and no workload broke
    left_out: tuple[LeftOut, ...] = ()
    closed: tuple[str, ...] = ()  # the rules that the fixes made pass, also after the twin's reboot
    state: int = HOST_STATE  # the twin's saved state that has the fixes that passed

    @property
    def without_effect(self) -> list[str]:
        """List the rules whose fixes broke nothing, but did not close them on the twin."""
        ran = dict.fromkeys(rule_id for fix in self.passed for rule_id in fix.rule_ids)
        return [rule_id for rule_id in ran if rule_id not in self.closed]
