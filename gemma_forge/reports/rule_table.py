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
from gemma_forge.reports.change_list import TAKEN_BACK, ending_of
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
    "taken_back": "A fix was taken back after the reboot",
    "left_out": "A fix was left out",
    "unrehearsed": "Kept, but not rehearsed",
    "selected": "In this run's selection",
}


@dataclass(frozen=True)
class Attempt:
    """What one change did about one of its rules."""

    rule: RuleState
    change: Change
    was_lost_at_reboot: bool  # its fix was kept, and taken back when the host failed a reboot

    @classmethod
    def of(cls, rule: RuleState, change: Change, state: HostState) -> "Attempt":
        lost = state.runs[change.run_id].lost_at_reboot
        return cls(rule, change, rule.id in lost.get(change.number, ()))

    @property
    def fix_name(self) -> str:
        """Name the fix that the change had for this rule. It is empty if the change had none."""
        script, fix = self.change.script, self.change.fix_for(self.rule.id)
        if script and script.is_edited:
            return "the Worker's script as a person edited it"
        if script:
            return "the Worker's edit" if script.is_typed else "the Worker's script"
        if fix and fix.proved_in:
            return f"the script proved in run {fix.proved_in}"
        return f"the {fix.source.label}" if fix else ""

    @property
    def script(self) -> str:
        """Return what ran on the host, or else what ran only on the twin."""
        found = self.run or self.change.fix_for(self.rule.id)
        return found.script if found else ""

    @property
    def failure(self) -> str:
        """Say why an attempt failed."""
        change, rule = self.change, self.rule
        at_reboot = rule.undone.get(change.key) if change.key in rule.harmful_at_boot else None
        return at_reboot or observed_failure(change, rule.id) or change.verdict.reason

    @property
    def worked(self) -> bool:
        return self.rule.has_fix_in(self.change)

    @property
    def failed(self) -> bool:
        return self.change.key in self.rule.harmful_at_boot or failed_for(self.change, self.rule.id)

    @property
    def is_in_batch(self) -> bool:
        return len(self.change.rule_ids) > 1 and not self.change.script

    @property
    def had_no_effect(self) -> bool:
        change = self.change
        return self.rule.id in change.evidence.dropped or (
            failed_for(change, self.rule.id) and change.state is State.KEPT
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
        if self.was_lost_at_reboot:
            return TAKEN_BACK
        if change.key in self.rule.undone:
            return "kept, and gone since"
        if self.was_reverted_with_batch:
            return "reverted with its batch"
        return ending_of(change)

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
    def fixing(self) -> Attempt | None:
        """Return the attempt whose fix makes the rule pass, if one of its own does."""
        return next((one for one in self.attempts if one.change is self.rule.fixed_by), None)

    @property
    def files(self) -> list[str]:
        runs = filter(None, (attempt.run for attempt in self.attempts))
        return list(dict.fromkeys(path for run in runs for path in run.touched))


def of_host(state: HostState, run: RunState, manual: Manual | None) -> list[Row]:
    """Return the table's rows, the most pressing first."""
    rows, is_of_cis = [], state.standard is Standard.CIS
    for rule in state.rules.values():
        if rule.has_failed or rule.result in NO_VERDICT:
            verdict = verdict_on(rule)
            attempts = [Attempt.of(rule, change, state) for change in rule.changes.values()]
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
        "taken_back": any(attempt.was_lost_at_reboot for attempt in attempts),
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
