"""Where one rule stands in this run, and why."""

from dataclasses import dataclass, field
from enum import StrEnum

from gemma_forge.record.events import Actor
from gemma_forge.remediation.change import Change, ReadyFix, State
from gemma_forge.remediation.waivers import Waiver
from gemma_forge.scap.content import Rule
from gemma_forge.scap.results import Result


class Outcome(StrEnum):
    FIXED = "fixed"
    PENDING_REBOOT = "pending_reboot"
    REVERTED = "reverted"
    DEFERRED = "deferred"
    WAIVED = "waived"
    NOT_ATTEMPTED = "not_attempted"


@dataclass
class Standing:
    rule: Rule
    result: Result
    in_scope: bool
    fixes: list[ReadyFix]  # in the order to try them
    spent: set[str] = field(default_factory=set)  # the scripts of those that have had their try
    was_finding: bool = False
    earlier: list[Change] = field(default_factory=list)  # failures in earlier runs on this host
    attempts: list[Change] = field(default_factory=list)
    own_failures: int = 0  # attempts that failed for this rule itself, not for its batch
    kept_by: Change | None = None
    undone_by: Change | None = None  # a later change that made it fail again
    remains_of: Change | None = None  # not kept, yet what is left of it may make the rule pass
    pending_reboot: bool = False
    deferred: str | None = None
    waiver: Waiver | None = None
    blocked: str | None = None  # why its fix could lock the automation account out
    lacks: str | None = None  # a rule that it builds on, and that was given up
    needs_person: str | None = None

    @property
    def is_open(self) -> bool:
        settled = self.deferred is not None or self.pending_reboot or self.waiver
        return self.in_scope and self.result is Result.FAIL and not settled

    @property
    def ready_fix(self) -> ReadyFix | None:
        unspent = (fix for fix in self.fixes if fix.script not in self.spent)
        return None if self.blocked else next(unspent, None)

    @property
    def is_ready(self) -> bool:
        return bool(self.ready_fix and not self.lacks)

    @property
    def obstacle(self) -> str | None:
        """Why no script is likely to help."""
        lack = self.lacks and f"needs {self.lacks}, which stays open"
        return self.blocked or lack or self.needs_person

    @property
    def handed_back(self) -> int:
        """How often the Worker applied nothing."""
        return sum(c.state is State.ABANDONED and c.actor is Actor.INTERLOCK for c in self.attempts)

    @property
    def history(self) -> list[Change]:
        return [*self.earlier, *self.attempts]

    @property
    def touched(self) -> tuple[str, ...]:
        """The files that its kept fix wrote."""
        run = self.kept_by and self.kept_by.run_for(self.rule.id)
        return run.touched if run else ()

    def last_failure(self) -> str | None:
        if not self.history:
            return None
        last = self.history[-1]
        if last.state is not State.KEPT or self.rule.id not in last.effective:
            return last.why_not(self.rule.id)
        if self.rule.id in last.pending_reboot:
            return f"the fix of change {last.number} is in place; a reboot did not help"
        if (undoer := self.undone_by) and undoer.number > last.number:
            return f"passed until change {undoer.number} ({undoer.rule_names(2)}) undid its fix"
        return f"passed after change {last.number}, but the scanner now says {self.result}"

    def known_cause(self) -> str | None:
        """Why it is open, from knowledge and evidence alone. Harm counts for most."""
        failed = [c for c in reversed(self.history) if c.observed_failure(self.rule.id)]
        telling = min(failed, key=lambda c: (not c.harm, bool(c.script)), default=None)
        return self.obstacle or (telling.observed_failure(self.rule.id) if telling else None)

    def outcome(self) -> tuple[Outcome, str]:
        """The latest scan overrules every earlier claim."""
        if self.result is Result.PASS and self.remains_of:
            return Outcome.REVERTED, self.remains_of.why_it_remains()
        if self.result is Result.PASS:
            kept = self.kept_by
            return Outcome.FIXED, kept.reason if kept else "passes since another rule's fix"
        if self.waiver:
            return Outcome.WAIVED, str(self.waiver)
        if self.pending_reboot:
            return Outcome.PENDING_REBOOT, "the fix is in place and needs a reboot"
        if self.blocked:
            return Outcome.DEFERRED, self.blocked
        outcome, said = self._given_up()
        cause = self.known_cause()
        return outcome, f"{cause}; {said}" if cause and cause not in said else said

    def _given_up(self) -> tuple[Outcome, str]:
        if self.deferred is not None:
            return Outcome.DEFERRED, self.deferred
        failure = self.last_failure() if self.attempts else None
        if failure:
            if self.attempts[-1] is self.kept_by or self.attempts[-1].state is State.UNRESTORED:
                return Outcome.DEFERRED, failure
            if any(attempt.state is not State.ABANDONED for attempt in self.attempts):
                return Outcome.REVERTED, failure
        if self.result is not Result.FAIL:
            return Outcome.NOT_ATTEMPTED, f"the scanner now says {self.result}"
        return Outcome.NOT_ATTEMPTED, failure or "the run ended first"
