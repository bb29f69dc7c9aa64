"""Read what `order.toml` knows of rules: their order, prerequisites, risks and subjects.

The comments in that file explain each table and field.
"""

import re
import tomllib
from enum import StrEnum
from importlib import resources

from pydantic import BaseModel, Field

from gemma_forge.protocol.messages.forecast import Exposure
from gemma_forge.protocol.workloads import WorkloadKind
from gemma_forge.scap.content.names import matches
from gemma_forge.scap.content.rules import Rule


class RuleGroup(BaseModel, frozen=True, extra="forbid"):
    """An entry of `order.toml`: some rules, named by globs, and the reason for the entry."""

    reason: str
    rules: tuple[str, ...] = ()
    excepted: tuple[str, ...] = Field((), alias="except")

    def names(self, rule_id: str) -> bool:
        return matches(rule_id, self.rules) and not matches(rule_id, self.excepted)


class Stage(RuleGroup, frozen=True):
    """Rules whose fixes run at the same point of a run."""

    name: str
    alone: bool = False
    rest: bool = False
    scripts: bool = False
    rewrites: bool = False


class Prerequisite(RuleGroup, frozen=True):
    """Rules that wait for the rules in `needs`."""

    needs: tuple[str, ...]
    strict: bool = False


class ManualRules(RuleGroup, frozen=True):
    """Rules that only a person can close."""

    output: re.Pattern[str] | None = None
    lists_offenders: bool = False


class Proof(StrEnum):
    """What shows that gemma-forge's account can still work after a fix."""

    SUDO_PASSWORD = "sudo password"
    NOT_ROOT = "not root"
    YOUNG_PASSWORD = "young password"


class LockoutRisk(RuleGroup, frozen=True):
    """Rules whose fixes could lock gemma-forge's account out, unless the proof holds."""

    proof: Proof


class KnownRisk(RuleGroup, frozen=True):
    """What fixes of one kind are known to break. `reason` says what that is."""

    sets: re.Pattern[str] | None = None
    exposure: Exposure | None = None
    workloads: tuple[WorkloadKind, ...] = ()
    searched: bool = False

    def setting_of(self, rule: Rule) -> str | None:
        """Return the setting by which the rule has this risk, as `name=value`, if it has one."""
        pairs = [(wanted.name, wanted.value) for wanted in rule.spec.wanted]
        pairs += [*rule.assigned.items(), *rule.values.items()]
        settings = (f"{name}={value}" for name, value in pairs)
        return next((one for one in settings if self.sets and self.sets.search(one)), None)


class Subject(BaseModel, frozen=True, extra="forbid"):
    """What some rules are about, in the words by which a plan names its changes."""

    name: str
    rules: tuple[str, ...]


class Order(BaseModel, frozen=True, extra="forbid"):
    """All of `order.toml`. Each field is one of its tables."""

    stage: tuple[Stage, ...]
    prerequisite: tuple[Prerequisite, ...]
    access: tuple[LockoutRisk, ...]
    needs_person: tuple[ManualRules, ...]
    risk: tuple[KnownRisk, ...]
    subject: tuple[Subject, ...]

    @classmethod
    def load(cls) -> "Order":
        return cls(**tomllib.loads((resources.files(__package__) / "order.toml").read_text()))

    def position(self, rule_id: str, *, needs_script: bool = False) -> int:
        """Return the index of the rule's stage."""
        named = next((s for s in self.stage if s.names(rule_id)), None)
        stages = [named or next(stage for stage in self.stage if stage.rest)]
        stages += [stage for stage in self.stage if stage.scripts and needs_script]
        return max(map(self.stage.index, stages))

    def needs(self, rule_id: str, *, strict: bool = False) -> list[str]:
        """Return globs for the rules that must be fixed before this one."""
        entries = (entry for entry in self.prerequisite if entry.strict or not strict)
        return [glob for entry in entries if entry.names(rule_id) for glob in entry.needs]

    def known_risk(self, rule: Rule) -> KnownRisk | None:
        """Find the first risk that names the rule, or one of the settings that it makes."""
        return next((one for one in self.risk if one.names(rule.id) or one.setting_of(rule)), None)

    def subject_of(self, rule_id: str) -> str | None:
        return next((one.name for one in self.subject if matches(rule_id, one.rules)), None)

    def manual_entry(self, rule_id: str, fix_output: str = "") -> ManualRules | None:
        """Find the entry that leaves the rule to a person, given what its fixes have printed."""
        named = (entry for entry in self.needs_person if entry.names(rule_id))
        return next((e for e in named if not e.output or e.output.search(fix_output)), None)
