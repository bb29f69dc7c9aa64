"""Decide each rule's outcome, and give the reason in words. No other module does that."""

from dataclasses import dataclass, replace
from enum import StrEnum

from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.blame import was_cut_short_before
from gemma_forge.record.change import State
from gemma_forge.record.change_text import observed_failure, passes_by_remains, why_not_closed
from gemma_forge.record.rule import RuleState


class Outcome(StrEnum):
    """How a rule stands in the end, as reports and a run's JSON show it."""

    FIXED = "fixed"
    PENDING_REBOOT = "pending_reboot"
    REVERTED = "reverted"
    DEFERRED = "deferred"
    WAIVED = "waived"
    NOT_ATTEMPTED = "not_attempted"
    UNDONE = "undone"  # only until a run selects the rule again, so no run's JSON has it
    UNCHECKED = "unchecked"  # the JSON has a key of its own for these


@dataclass(frozen=True)
class RuleVerdict:
    """A rule's outcome, with the reason."""

    outcome: Outcome
    reason: str
    is_informed: bool = True  # False where the reason only says that nothing was tried


NO_VERDICT = (Result.NOT_CHECKED, Result.ERROR, Result.UNKNOWN)
PROPOSED = "a proposal waits for a person"
TO_LIFT = "To have one back, name its rule with --rule, or give --retry."
_LEFT_OUT = "the profile or the tailoring of the last scan leaves it out"


def verdict_on(rule: RuleState) -> RuleVerdict:
    """Decide the rule's outcome. Its latest result overrules every earlier claim."""
    selection = rule.selection
    if rule.result is Result.PASS and rule.remains_of:
        return RuleVerdict(Outcome.REVERTED, passes_by_remains(rule.remains_of, rule.facts))
    if rule.result is Result.PASS:
        return RuleVerdict(Outcome.FIXED, _why_it_passes(rule))
    if rule.result is Result.NOT_SELECTED:
        return RuleVerdict(Outcome.UNCHECKED, _LEFT_OUT, is_informed=False)
    if rule.waiver:
        return RuleVerdict(Outcome.WAIVED, str(rule.waiver), is_informed=False)
    if rule.result in NO_VERDICT and not selection.was_finding:
        return RuleVerdict(Outcome.UNCHECKED, why_no_verdict(rule), is_informed=False)
    if rule.check_error:
        return RuleVerdict(_why_it_is_open(rule).outcome, why_no_verdict(rule), is_informed=False)
    if selection.just_undone:
        return RuleVerdict(Outcome.UNDONE, selection.just_undone)
    if rule.taken_back and rule.result is Result.FAIL:
        by = f"the undo {run_id}" if (run_id := rule.taken_back.run_id) else "an undo on the host"
        why = f"its fix was taken back by {by}, and stays away until a person asks for it"
        return RuleVerdict(Outcome.DEFERRED, why, is_informed=False)
    if (worse := rule.worsened) and rule.has_drifted and worse.awaits_a_run:
        since = f"{worse.since:%Y-%m-%d %H:%M} UTC"
        return RuleVerdict(
            Outcome.NOT_ATTEMPTED, f"it has drifted since the scan of {since}", is_informed=False
        )
    if selection.pending_reboot:
        why = f": {rule.enforcement.reason}" if rule.enforcement else ""
        return RuleVerdict(Outcome.PENDING_REBOOT, f"the fix is in place and needs a reboot{why}")
    if (change := rule.proposed) and change.proposal:
        return RuleVerdict(Outcome.DEFERRED, f"{PROPOSED}, since {change.proposal.conflict}")
    found, cause = _why_it_is_open(rule), known_cause(rule)
    if selection.blocked:
        found = RuleVerdict(Outcome.DEFERRED, selection.blocked)
    if cause and found.reason in cause:  # the cause says that and more, such as the offenders
        found = replace(found, reason=cause)
    elif cause and not selection.run_id:  # that no run has selected it is then beside the point
        found = RuleVerdict(found.outcome, cause)
    elif cause and cause not in found.reason:
        found = RuleVerdict(found.outcome, f"{cause}; {found.reason}")
    if selection.wants_key and f"`{selection.wants_key}`" not in found.reason:
        found = replace(
            found, reason=f"{found.reason}; set `{selection.wants_key}` in the site file"
        )
    if rule.enforcement and rule.enforcement.reason not in found.reason:
        return RuleVerdict(found.outcome, f"{rule.not_in_force}; {found.reason}")
    return found


def why_no_verdict(rule: RuleState) -> str:
    """Say why the scanner neither passes nor fails a rule, and what a person can do."""
    return str(rule.check_error or "has no automatic check, so a person must review it")


def _why_it_passes(rule: RuleState) -> str:
    if rule.fixed_by:
        return rule.fixed_by.verdict.reason
    if closer := rule.closed_by:
        whose = "one of the fixes" if closer.rule_ids[1:] else "the fix"
        return f"passes since another rule's fix: {whose} of {some(closer.rule_ids, 3)}"
    return "passes now, and no recorded fix accounts for that"


def _why_it_is_open(rule: RuleState) -> RuleVerdict:
    selection, attempts = rule.selection, rule.attempts
    if selection.deferred is not None:
        return RuleVerdict(Outcome.DEFERRED, selection.deferred)
    if attempts and (failure := last_failure(rule)):
        if rule.has_fix_in(attempts[-1]) or attempts[-1].state is State.UNRESTORED:
            return RuleVerdict(Outcome.DEFERRED, failure)
        if attempts[-1].verdict.left_out:
            return RuleVerdict(Outcome.DEFERRED, failure)
        made = (attempt for attempt in attempts if attempt.state is not State.ABANDONED)
        if not all(was_cut_short_before(attempt, rule.id) for attempt in made):
            return RuleVerdict(Outcome.REVERTED, failure)
        return RuleVerdict(Outcome.NOT_ATTEMPTED, failure)
    if rule.result is not Result.FAIL:
        return RuleVerdict(
            Outcome.NOT_ATTEMPTED, f"the scanner now says {rule.result}", is_informed=False
        )
    if rule.refusals:
        return RuleVerdict(Outcome.DEFERRED, rule.refusals[-1].verdict.reason)
    if earlier := selection.earlier:
        return RuleVerdict(
            Outcome.NOT_ATTEMPTED, f"{earlier.reason} (run {earlier.run_id})", is_informed=False
        )
    return RuleVerdict(Outcome.NOT_ATTEMPTED, _why_it_was_not_tried(rule), is_informed=False)


def _why_it_was_not_tried(rule: RuleState) -> str:
    selection = rule.selection
    if not selection.run_id:
        return "no run has selected it yet"
    if not selection.was_finding:
        return f"it began to fail after run {selection.run_id}, and no run has selected it since"
    if rule.ended_waiver:
        return "it was waived when a run last selected it"
    is_open = any(change.state is State.OPEN for change in rule.changes.values())
    return "its change has no verdict yet" if is_open else "the run ended first"


def last_failure(rule: RuleState) -> str | None:
    """Say why the latest try did not close the rule, if there was a try."""
    if not (tries := rule.tries):
        return None
    last = tries[-1]
    if not last.worked_for(rule.id):
        return why_not_closed(last, rule.id)
    if gone := rule.undone.get(last.key):
        return gone
    if rule.id in last.evidence.pending_reboot:
        return f"the fix of change {last.number} is in place; a reboot did not help"
    breakers = rule.selection.broken_by
    if breakers and (last.run_id != breakers[-1].run_id or last.number < breakers[-1].number):
        breaker = breakers[-1]
        return f"passed until change {breaker.number} ({some(breaker.rule_ids, 2)}) undid its fix"
    return f"passed after change {last.number}, but the scanner now says {rule.result}"


def with_last_failure(reason: str, rule: RuleState) -> str:
    """Add the rule's last failure to a reason for deferring it, unless its cause is known."""
    failure = None if known_cause(rule) else last_failure(rule)
    return f"{reason}; {failure}" if failure else reason


def known_cause(rule: RuleState) -> str | None:
    """Say why the rule is open, from known obstacles and evidence, and not a model's words.

    Of several failures, one that did harm is named first.
    """
    if rule.selection.blocked:
        return rule.selection.blocked
    if harmful := [c for c in rule.tries if c.key in rule.harmful_at_boot]:
        return rule.obstacle or rule.undone[harmful[-1].key]
    failed = [change for change in reversed(rule.tries) if observed_failure(change, rule.id)]
    telling = min(failed, key=lambda change: (not change.harm, bool(change.script)), default=None)
    observed = observed_failure(telling, rule.id) if telling else None
    return rule.obstacle or rule.left_out or observed
