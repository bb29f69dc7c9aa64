"""Update rules when their results change, and remember which fix accounts for that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gemma_forge.protocol.messages.inspection import Enforcement
from gemma_forge.protocol.results import Result, Results
from gemma_forge.record import drift
from gemma_forge.record.change import Change
from gemma_forge.record.replay import fix_attribution
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState


def rule_of(state: HostState, rule_id: str) -> RuleState:
    """Return the rule's state, which is added to the host's if the rule is new."""
    if rule_id not in state.rules:
        state.rules[rule_id] = RuleState(rule_id)
    return state.rules[rule_id]


def observe(
    state: HostState,
    run: RunState,
    results: Results,
    enforcement: Mapping[str, Enforcement],
    kept: Sequence[Change],
) -> None:
    """Store new results. `kept` are the changes kept since these rules were last scanned."""
    fixes = [(change, fix) for change in kept for fix in state.fixes_in_place(change)]
    for rule_id, result in results.items():
        rule = rule_of(state, rule_id)
        was = rule.result
        was_undecided = was is Result.NOT_SELECTED or was.is_check_error
        rule.result, rule.enforcement = result, enforcement.get(rule_id)
        worse = rule.worsened
        if result not in drift.BAD or (worse and worse.was is result and not worse.offenders):
            rule.worsened = None
        if result is Result.PASS:
            rule.last_proposal = None
        if result is Result.FAIL:
            rule.has_failed = True
            rule.selection.was_finding |= rule_id in run.selected
            if was is Result.PASS and run.is_undo:
                lose_fix(rule, f"it fails since the undo {run.id}")
            elif was is Result.PASS or (was_undecided and rule.fixed_by):
                _fail_again(rule, kept)
        elif result is Result.PASS and was is not Result.PASS and rule.has_failed:
            rule.closed_by = None if rule.fixed_by else fix_attribution.find(rule, fixes)
            rule.selection.just_undone = None


def _fail_again(rule: RuleState, kept: Sequence[Change]) -> None:
    """Note that a rule no longer counts as fixed, and find the later change that broke its fix."""
    own, touched = rule.fixed_by, set(rule.touched)
    rule.fixed_by = rule.closed_by = None
    if not own:
        return
    later = kept[kept.index(own) + 1 :] if own in kept else kept
    for change in reversed(later):
        evidence = change.evidence
        files = evidence.differences.files if evidence.differences else ()
        if rule.id in evidence.regressed or not touched.isdisjoint(files):
            rule.selection.broken_by.append(change)
            return


def lose_fix(rule: RuleState, why: str | None) -> None:
    """Note that the rule's fix is gone. Until the next scan, the rule counts as failing again."""
    rule.fixed_by = rule.closed_by = rule.enforcement = None
    rule.selection = replace(rule.selection, just_undone=why, pending_reboot=False)
    if rule.result is Result.PASS:
        rule.result, rule.has_failed = Result.FAIL, True


def note_boot(state: HostState, boot: str) -> None:
    """Store the host's boot id. Fixes that were kept in an earlier boot no longer wait for one."""
    if not boot:
        return
    state.boot = boot
    for rule in state.rules.values():
        if rule.selection.pending_reboot and (kept := rule.kept_by):
            rule.selection.pending_reboot = kept.boot == boot
