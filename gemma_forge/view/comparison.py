"""Set two runs side by side: their instructions, the outcome of each rule, and their tokens."""

import difflib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gemma_forge.record.change import State
from gemma_forge.record.events import Instructions
from gemma_forge.record.outcome import RuleVerdict, verdict_on
from gemma_forge.reports import conversation_page
from gemma_forge.reports.conversation_page import Judged, RoleUsage, ShownIteration
from gemma_forge.reports.overview import Overview
from gemma_forge.site.answers import Status
from gemma_forge.view.playback import Moment


@dataclass(frozen=True)
class RuleInRun:
    """How one run has fared with one rule."""

    verdict: RuleVerdict
    iterations: Sequence[ShownIteration]

    @property
    def failures(self) -> int:
        return sum(iteration.failures for iteration in self.iterations)

    @property
    def turns(self) -> int:
        """Count the turns of its iterations. A batch's turns count for each of its rules."""
        return sum(len(iteration.turns) for iteration in self.iterations)


@dataclass(frozen=True)
class Side:
    """One of the two runs, at its last step."""

    moment: Moment
    iterations: Sequence[ShownIteration]

    @property
    def overview(self) -> Overview:
        return Overview.of(self.moment.run)

    @property
    def kept(self) -> int:
        """Count the changes that were kept, and of which no reboot has taken a fix back."""
        run = self.moment.run
        return sum(Judged.of(run, number).ending == State.KEPT for number in run.changes)

    @functools.cached_property
    def usage(self) -> dict[str, RoleUsage]:
        entries = [entry for one in self.iterations for entry in one.iteration.entries]
        return {used.role: used for used in conversation_page.usage(entries)}

    @functools.cached_property
    def rules(self) -> dict[str, RuleInRun]:
        """Return the rules that were findings of the run's selection."""
        selected = (self.moment.state.rules[rule_id] for rule_id in self.moment.run.selected)
        iterations_of: dict[str, list[ShownIteration]] = {}
        for one in self.iterations:
            for rule_id in one.iteration.rules:
                iterations_of.setdefault(rule_id, []).append(one)
        return {
            rule.id: RuleInRun(verdict_on(rule), iterations_of.get(rule.id, ()))
            for rule in selected
            if rule.selection.was_finding
        }


@dataclass(frozen=True)
class ComparedRule:
    """A rule that was a finding in at least one of the runs."""

    id: str
    sides: Sequence[RuleInRun | None]

    @property
    def is_in_both(self) -> bool:
        return all(self.sides)

    @property
    def differs(self) -> bool:
        """Tell whether both runs had the rule, and left it with different outcomes."""
        return len({side.verdict.outcome for side in self.sides if side}) > 1

    @property
    def failures(self) -> int:
        return sum(side.failures for side in self.sides if side)


@dataclass(frozen=True)
class InstructionLine:
    """A line of one run's instructions."""

    text: str
    is_shared: bool  # the other run has it too


@dataclass(frozen=True)
class ComparedInstructions:
    """One role's instructions in each run. A run without a model has none."""

    role: str
    sides: Sequence[Instructions | None]

    @property
    def differ(self) -> bool:
        return len({side and side.text for side in self.sides}) > 1

    @property
    def lines(self) -> tuple[list[InstructionLine], list[InstructionLine]]:
        first, second = (side.text.splitlines() if side else [] for side in self.sides)
        left: list[InstructionLine] = []
        right: list[InstructionLine] = []
        matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
        for kind, a_start, a_end, b_start, b_end in matcher.get_opcodes():
            left += [InstructionLine(line, kind == "equal") for line in first[a_start:a_end]]
            right += [InstructionLine(line, kind == "equal") for line in second[b_start:b_end]]
        return left, right


@dataclass(frozen=True)
class ComparedRequirement:
    """A requirement whose status differs between the ends of the two runs."""

    name: str
    title: str
    statuses: Sequence[Status]


def requirements(sides: Sequence[Side]) -> list[ComparedRequirement]:
    """List the requirements of both runs whose statuses differ."""
    first, second = (side.moment.assessment for side in sides)
    if not (first and second):
        return []
    return [
        ComparedRequirement(name, first.title(name), (first.status(name), second.status(name)))
        for name in sorted(first.verdicts.keys() & second.verdicts.keys())
        if first.status(name) is not second.status(name)
    ]


def rules(sides: Sequence[Side]) -> list[ComparedRule]:
    """List the rules of both runs: first those whose outcomes differ, then those with failures."""
    names = {rule_id for side in sides for rule_id in side.rules}
    found = (ComparedRule(name, [side.rules.get(name) for side in sides]) for name in names)
    return sorted(found, key=lambda r: (not r.differs, not r.is_in_both, not r.failures, r.id))


def instructions(sides: Sequence[Side]) -> Iterator[ComparedInstructions]:
    given = [side.moment.run.instructions for side in sides]
    for role in dict.fromkeys(role for own in given for role in own):
        yield ComparedInstructions(role, [own.get(role) for own in given])
