"""Build the report's table: each rule that is or was a finding on the host, with its attempts."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.protocol.results import Result
from gemma_forge.record.blame import culprit_of, failed_for, unblamed_rules
from gemma_forge.record.change import Change, FixRun, State
from gemma_forge.record.change_text import observed_failure, why_not_closed
from gemma_forge.record.enums import Standard
from gemma_forge.record.outcome import NO_VERDICT, Outcome, RuleVerdict, verdict_on
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.reports import next_step
from gemma_forge.reports.next_step import NextStep
from gemma_forge.scap.content.manual import Manual, Requirement

SEVERITIES = ("high", "medium", "low", "unknown")
# Every figure on the page is the number of rows with one of these tags.
GROUPS = {
    "first": "Failed at the first scan",
    "later": "Began to fail later",
    "fixed": "Fixed",
    "failing": "Fails now",
    "other": "Neither fixed nor failing",
    "open": "Open",
    "excused": "Fails, with a waiver",
    "errors": "Could not be checked",
    "manual": "No automatic check",
    "comeback": "Failed, then fixed",
    "left_out": "A fix was left out",
    "unrehearsed": "Kept, but not rehearsed",
    "selected": "In this run's selection",
}


@dataclass(frozen=True)
class Attempt:
    """What one change did about one of its rules."""

    rule: RuleState
    change: Change

    @property
    def worked(self) -> bool:
        return self.rule.has_fix_in(self.change)

    @property
    def failed(self) -> bool:
        return failed_for(self.change, self.rule.id)

    @property
    def is_in_batch(self) -> bool:
        return len(self.change.rule_ids) > 1 and not self.change.script

    @property
    def had_no_effect(self) -> bool:
        change = self.change
        return self.rule.id in change.evidence.dropped or (
            self.failed and change.state is State.KEPT
        )

    @property
    def was_reverted_with_batch(self) -> bool:
        """Tell whether this fix was reverted only because its batch was."""
        is_unblamed = self.rule.id in unblamed_rules(self.change) and not self.had_no_effect
        return is_unblamed and self.change.state is State.REVERTED

    @property
    def verdict(self) -> str:
        change = self.change
        if self.had_no_effect:
            return "reverted alone" if self.run and self.run.overreach else "no effect"
        if change.key in self.rule.undone:
            return "kept, and gone since"
        if self.was_reverted_with_batch:
            return "reverted with its batch"
        if change.verdict.left_out:
            return "left out"
        if change.proposal:
            return "proposed"
        return "declined" if change.was_declined else change.state

    @property
    def own_reason(self) -> str | None:
        """Return a reason about this fix, if the change's own reason does not speak of it."""
        change, rule_id = self.change, self.rule.id
        if self.had_no_effect:
            return observed_failure(change, rule_id) or why_not_closed(change, rule_id)
        if self.was_reverted_with_batch:
            culprit = culprit_of(change)
            blame = (
                f"the harm began after the fix of {culprit}" if culprit else change.verdict.reason
            )
            return f"nothing is known against this fix itself: {blame}"
        return None

    @property
    def run(self) -> FixRun | None:
        return self.change.run_for(self.rule.id)

    @property
    def own_diffs(self) -> Sequence[FileDiff] | None:
        """Return the diffs of this fix alone, or None if only the whole batch's are known."""
        if not self.is_in_batch:
            return self.change.evidence.diffs or (self.run and self.run.diffs) or ()
        return self.run.diffs if self.run else ()

    @property
    def batch_diffs(self) -> list[FileDiff]:
        """Return the whole batch's diffs of the files that this fix touched."""
        own = self.run.touched if self.run and not self.had_no_effect else ()
        return [diff for diff in self.change.evidence.diffs if diff.path in own]


@dataclass(frozen=True)
class Row:
    """One rule in the table."""

    rule: RuleState
    verdict: RuleVerdict
    attempts: Sequence[Attempt]
    tags: Sequence[str]
    next_step: NextStep | None
    requirements: Sequence[Requirement]  # DISA's
    names: Sequence[str]  # STIG IDs and V-numbers, or numbers in the CIS benchmark

    @property
    def title(self) -> str:
        return self.rule.facts.title or self.rule.id

    @property
    def severity(self) -> str:
        severity = self.rule.facts.severity
        return severity if severity in SEVERITIES else "unknown"

    @property
    def files(self) -> list[str]:
        runs = filter(None, (attempt.run for attempt in self.attempts))
        return list(dict.fromkeys(path for run in runs for path in run.touched))


def of_host(state: HostState, run: RunState, manual: Manual | None) -> list[Row]:
    """Return the table's rows, the most pressing first."""
    rows, is_of_cis = [], state.standard is Standard.CIS
    for rule in state.rules.values():
        if rule.has_failed or rule.result in NO_VERDICT:
            verdict, attempts = verdict_on(rule), [Attempt(rule, c) for c in rule.changes.values()]
            own = manual.checked_by(rule.facts.stig_ids, rule.facts.rule_numbers) if manual else []
            tags = _tags(rule, verdict.outcome, attempts, run)
            advice = next_step.for_rule(rule, state.host_name)
            names = rule.facts.cis_numbers if is_of_cis else rule.facts.other_names
            rows.append(Row(rule, verdict, attempts, tags, advice, own, names))
    return sorted(rows, key=_most_pressing)


def _tags(
    rule: RuleState, outcome: Outcome, attempts: Sequence[Attempt], run: RunState
) -> list[str]:
    """Return the names of the page's filters that show this rule."""
    is_fixed, fails = outcome is Outcome.FIXED, rule.result is Result.FAIL
    holds = {
        "first": rule.failed_at_first,
        "later": rule.has_failed and not rule.failed_at_first,
        "fixed": is_fixed,
        "failing": fails,
        "other": rule.has_failed and not (is_fixed or fails),
        "open": fails and not rule.waiver,
        "excused": fails and bool(rule.waiver),
        "errors": rule.result.is_check_error,
        "manual": rule.result is Result.NOT_CHECKED,
        "comeback": is_fixed and any(attempt.failed for attempt in attempts),
        "left_out": bool(rule.left_out),
        "unrehearsed": bool(rule.not_rehearsed),
        "selected": rule.id in run.selected and not run.options.scope.is_whole_profile,
    }
    return list(dict.fromkeys([outcome.value, *(tag for tag in GROUPS if holds[tag])]))


def _most_pressing(row: Row) -> tuple[int, bool, int, str]:
    order = ("open", "errors", "manual", "excused", "other", "fixed")
    place = next(n for n, tag in enumerate(order) if tag in row.tags)
    was_tried = row.verdict.outcome is not Outcome.NOT_ATTEMPTED
    return place, not was_tried, SEVERITIES.index(row.severity), row.rule.id
