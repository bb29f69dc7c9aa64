"""Where each rule stands in this run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from gemma_forge.remediation.change import Change, State
from gemma_forge.remediation.order import Order, matches
from gemma_forge.scap.content import Rule
from gemma_forge.scap.results import Result, Results


class Outcome(StrEnum):
    FIXED = "fixed"
    PENDING_REBOOT = "pending_reboot"
    REVERTED = "reverted"
    DEFERRED = "deferred"
    NOT_ATTEMPTED = "not_attempted"


@dataclass
class Standing:
    rule: Rule
    result: Result
    in_scope: bool
    was_finding: bool = False
    attempts: list[Change] = field(default_factory=list)
    own_failures: int = 0  # attempts that failed for this rule itself, not for its batch
    vendor_fix_spent: bool = False
    kept_by: Change | None = None
    pending_reboot: bool = False
    deferred: str | None = None
    blocked: str | None = None  # why its fix could lock the automation account out

    @property
    def is_open(self) -> bool:
        settled = self.deferred is not None or self.pending_reboot
        return self.in_scope and self.result is Result.FAIL and not settled

    @property
    def has_vendor_fix(self) -> bool:
        return self.rule.vendor_fix is not None and not (self.vendor_fix_spent or self.blocked)

    def last_failure(self) -> str | None:
        if not self.attempts:
            return None
        if self.attempts[-1] is self.kept_by:
            if self.rule.id in self.kept_by.pending_reboot:
                return f"the fix of change {self.kept_by.number} is in place; a reboot did not help"
            return (
                f"passed after change {self.kept_by.number}, but the scanner now says {self.result}"
            )
        return self.attempts[-1].why_not(self.rule.id)

    def outcome(self) -> tuple[Outcome, str]:
        """The latest scan overrules every earlier claim."""
        if self.result is Result.PASS:
            kept = self.kept_by
            return Outcome.FIXED, kept.reason if kept else "passes since another rule's fix"
        if self.pending_reboot:
            return Outcome.PENDING_REBOOT, "the fix is in place and needs a reboot"
        if self.blocked:
            return Outcome.DEFERRED, self.blocked
        if self.deferred is not None:
            return Outcome.DEFERRED, self.deferred
        if failure := self.last_failure():
            if self.attempts[-1] is self.kept_by or self.attempts[-1].state is State.UNRESTORED:
                return Outcome.DEFERRED, failure
            if any(attempt.state is not State.ABANDONED for attempt in self.attempts):
                return Outcome.REVERTED, failure
        if self.result is not Result.FAIL:
            return Outcome.NOT_ATTEMPTED, f"the scanner now says {self.result}"
        return Outcome.NOT_ATTEMPTED, failure or "the run ended first"


class Ledger:
    def __init__(self, rules: Mapping[str, Rule], results: Results, scope: Sequence[str]) -> None:
        self.order = Order.load()
        self.standings = {
            rule_id: Standing(rules[rule_id], results[rule_id], matches(rule_id, scope or ["*"]))
            for rule_id in sorted(rules, key=self.order.position)
        }
        self.changes: list[Change] = []
        self.parts: dict[str, list[str]] = {}  # the halves of reverted batches, by name
        self.observe(results)

    def __getitem__(self, rule_id: str) -> Standing:
        return self.standings[rule_id]

    def results(self) -> Results:
        return {rule_id: standing.result for rule_id, standing in self.standings.items()}

    def findings(self) -> int:
        return sum(s.in_scope and s.result is Result.FAIL for s in self.standings.values())

    def open_rules(self) -> list[str]:
        """In the order that their fixes run."""
        return [rule_id for rule_id, standing in self.standings.items() if standing.is_open]

    def waits_for(self, rule_id: str, selected: Collection[str] = ()) -> list[str]:
        needs = self.order.needs(rule_id)
        return [
            other
            for other in (self.open_rules() if needs else ())
            if matches(other, needs)
            and other not in (rule_id, *selected)
            and not (self[other].own_failures or self[other].blocked)
            and not matches(rule_id, self.order.needs(other))  # peers do not wait for each other
        ]

    def needs_person(self, rule_id: str) -> str | None:
        return self[rule_id].blocked or self.order.why_a_person(rule_id)

    def observe(self, results: Results) -> None:
        for rule_id in results.keys() & self.standings.keys():
            standing = self[rule_id]
            standing.result = results[rule_id]
            standing.was_finding |= standing.in_scope and standing.result is Result.FAIL

    def settle(self, change: Change) -> None:
        """Take in a change that has its verdict."""
        self.changes.append(change)
        for rule_id in change.rule_ids:
            self[rule_id].attempts.append(change)
        if not change.was_judged:
            return
        suspects = _suspects(change)
        self._split(change, suspects)
        kept = change.effective if change.state is State.KEPT else []
        if kept:
            self.observe(change.results)
        for rule_id in (r for r in change.rule_ids if r not in suspects):
            standing = self[rule_id]
            # Also once kept: two fixes that undo each other must not take turns for ever.
            standing.vendor_fix_spent |= rule_id in change.runs
            if rule_id in kept:
                standing.kept_by = change
                standing.pending_reboot = rule_id in change.pending_reboot
            else:
                standing.own_failures += 1

    def rebooted(self, boot: str) -> None:
        """Nothing that was kept before this boot still waits for one."""
        for standing in self.standings.values():
            standing.pending_reboot &= (
                standing.kept_by is not None and standing.kept_by.boot == boot
            )

    def wants_reboot(self, boot: str) -> bool:
        """Also for a rule that passes on its files alone, while the kernel has yet to read them."""
        return any(
            s.kept_by and s.kept_by.boot == boot and s.rule.fix_needs_reboot
            for s in self.standings.values()
        )

    def take_back(self, change: Change) -> None:
        for standing in (self[rule_id] for rule_id in change.rule_ids):
            if standing.kept_by is change:
                standing.kept_by, standing.pending_reboot = None, False

    def _split(self, change: Change, suspects: list[str]) -> None:
        older = {n: [r for r in part if r not in change.rule_ids] for n, part in self.parts.items()}
        middle = len(suspects) // 2
        halves = {"a": suspects[:middle], "b": suspects[middle:]}
        parts = {f"change{change.number}_part_{name}": half for name, half in halves.items()}
        self.parts = {name: part for name, part in (parts | older).items() if part}


def _suspects(change: Change) -> list[str]:
    """The vendor fixes of a reverted batch that may each be sound on their own."""
    if change.state is State.KEPT or change.script:
        return []
    suspects = change.applied if change.harm else change.effective
    return suspects if len(suspects) > 1 else []
