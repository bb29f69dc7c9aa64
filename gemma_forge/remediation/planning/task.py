"""What this run can still do about one rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from gemma_forge.engine.rehearsal.results import Candidate
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.results import Result
from gemma_forge.record.blame import counts_as_try, failed_for, is_spared, was_cut_short_before
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Actor
from gemma_forge.record.rule import RuleState
from gemma_forge.scap.content.rules import Rule

MOST_ATTEMPTS = 12


@dataclass(frozen=True)
class Task:
    """One rule in a run, with its ready fixes.

    It stores nothing that changes: each answer comes from the rule's state in the record.
    """

    rule: Rule
    state: RuleState
    is_selected: bool
    fixes: Sequence[Fix]  # in the order to try them
    may_ask_again: bool  # a person wants to be asked about refused fixes, or applies a proposal

    @property
    def result(self) -> Result:
        return self.state.result

    @property
    def attempts(self) -> list[Change]:
        return self.state.attempts

    @property
    def blocked(self) -> str | None:
        return self.state.selection.blocked

    @property
    def refusal(self) -> Change | None:
        """Return the change that a person declined in an earlier run. It bars every fix."""
        earlier = (c for c in self.state.refusals if c.run_id != self.state.selection.run_id)
        return None if self.may_ask_again else next(earlier, None)

    @property
    def stays_open(self) -> bool:
        """Tell whether the rule fails, and was deferred, waived, undone or declined."""
        is_given_up = (
            self.state.selection.deferred is not None or self.state.is_held or self.refusal
        )
        return self.result is Result.FAIL and bool(is_given_up)

    def candidate(self, fixes: Sequence[Fix]) -> Candidate:
        """Return the rule as a rehearsal of these fixes takes it."""
        has_exceptions = bool(self.state.exceptions)
        return Candidate(self.rule.id, fixes, spec=self.rule.spec, has_exceptions=has_exceptions)

    @property
    def is_open(self) -> bool:
        """Tell whether this run still has work to do on the rule."""
        if not (self.is_selected and self.result is Result.FAIL):
            return False
        return not (self.stays_open or self.state.selection.pending_reboot)

    @property
    def ready_fix(self) -> Fix | None:
        """Return the next ready fix to try, if one is left and may be tried."""
        return next(iter(self.ready_fixes), None)

    @property
    def ready_fixes(self) -> list[Fix]:
        """List the ready fixes that are left and may be tried, in order."""
        is_declined = any(change.was_declined and not change.script for change in self.attempts)
        if self.blocked or is_declined or not self.has_attempts_left:
            return []
        spent, left_out = self._spent_scripts(), self.state.selection.left_out
        unspent = [fix for fix in self._edited_fix() or self.fixes if fix.script not in spent]
        return [fix for fix in unspent if not (left_out and fix.digest in left_out)]

    @property
    def left_out(self) -> list[str]:
        """List why a rehearsal has kept ready fixes of the rule from the host."""
        found = self.state.selection.left_out
        return [found[fix.digest].reason for fix in self.fixes if fix.digest in found]

    @property
    def is_ready(self) -> bool:
        """Tell whether it has a ready fix, and builds on no rule that stays open."""
        return bool(self.ready_fix and not self.state.selection.lacks)

    @property
    def own_failures(self) -> int:
        """Count the tries that failed for this rule itself, and not only for its batch."""
        failed = sum(failed_for(change, self.rule.id) for change in self.attempts)
        failed += sum(change.key in self.state.harmful_at_boot for change in self.attempts)
        return failed + len(self.state.selection.recalled)

    @property
    def own_tries(self) -> list[Change]:
        """List the changes in which a script or an edit of the Worker's ran, even on a twin."""
        return [change for change in self._counted_attempts if change.is_workers_try]

    @property
    def _counted_attempts(self) -> list[Change]:
        """List the attempts that count against the budgets, which a larger model gets anew."""
        return [c for c in self.attempts if c.number > (self.state.selection.escalated_after or 0)]

    @property
    def was_escalated(self) -> bool:
        return self.state.selection.escalated_after is not None

    @property
    def is_worth_a_larger_model(self) -> bool:
        """Tell whether the agents gave it up, although it needs no person and no site's value."""
        selection = self.state.selection
        if selection.deferred_by not in (Actor.ARCHITECT, Actor.WORKER, Actor.INTERLOCK):
            return False
        needs = (
            selection.needs_person,
            selection.blocked_for_worker,
            selection.wants_key,
            self.state.proposed,
        )
        is_declined = any(change.was_declined for change in self.attempts)
        return self.result is Result.FAIL and not (any(needs) or is_declined or self.was_escalated)

    @property
    def failures_in_a_row(self) -> int:
        """Count the Worker's tries since its last edit that helped."""
        return sum(1 for _ in takewhile(lambda c: not c.verdict.helped, reversed(self.own_tries)))

    @property
    def fix_for_a_reboot(self) -> Change | None:
        """Return the rule's kept change if it calls for a reboot.

        Either only a reboot activates the fix, or an earlier fix of the rule broke a reboot, and
        only another one can show that this fix does not.
        """
        if not (kept := self.state.kept_by):
            return None
        is_inactive = self.rule.fix_needs_reboot or self.rule.id in kept.evidence.pending_reboot
        return kept if is_inactive or self.state.harmful_at_boot else None

    @property
    def has_attempts_left(self) -> bool:
        """Tell whether the rule may be selected again.

        A batch that was reverted for other rules costs no attempt. Nor does a script of the
        Worker's, which counts against the budget of tries.
        """
        own = (c for c in self._counted_attempts if not c.is_workers_try)
        return sum(not is_spared(change, self.rule.id) for change in own) < MOST_ATTEMPTS

    @property
    def is_untried(self) -> bool:
        """Tell whether it was never selected, or only in batches that ended before its turn.

        A script that failed on the twin is no try of a ready fix that the rule still has.
        """
        tries = (c for c in self._counted_attempts if not (c.verdict.left_out and self.ready_fix))
        return all(was_cut_short_before(change, self.rule.id) for change in tries)

    def _edited_fix(self) -> list[Fix]:
        """Return the fix that a person last edited. It replaces the others for this run."""
        fixes = (c.fix_for(self.rule.id) for c in self.attempts if c.run_for(self.rule.id))
        return [fix for fix in fixes if fix and fix.source is FixSource.EDITED][-1:]

    def _spent_scripts(self) -> set[str]:
        """Return the scripts that have had their one try.

        A script whose work a later fix undid gets a second try, since their order may matter.
        """
        rule_id, breakers = self.rule.id, self.state.selection.broken_by
        tries = [c for c in self.state.tries if counts_as_try(c, rule_id)]
        is_first_break = len(breakers) == 1 and tries and tries[-1].number < breakers[0].number
        if is_first_break and tries[-1] in self.attempts and tries[-1].worked_for(rule_id):
            tries.pop()
        gone = self.state.undone.keys() - self.state.harmful_at_boot.keys()
        runs = (c.run_for(rule_id) for c in tries if c.key not in gone)
        return {run.script for run in runs if run}
