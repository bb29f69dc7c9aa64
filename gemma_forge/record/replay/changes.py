"""Apply the events that keep a change, revert it, or remove its fixes later."""

from collections.abc import Sequence

from gemma_forge.protocol.results import Result
from gemma_forge.record import coverage, events, leftovers
from gemma_forge.record.blame import was_judged
from gemma_forge.record.change import Change, State
from gemma_forge.record.replay import additions
from gemma_forge.record.replay.results import lose_fix, observe, rule_of
from gemma_forge.record.rule import RuleState, TakenBack
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState, LastProbes


def apply_change(state: HostState, run: RunState, change: Change) -> None:
    """Store the latest version of a change, and apply its verdict if it has one."""
    earlier = run.changes.get(change.number)
    run.changes[change.number] = change
    for rule_id in change.rule_ids:
        rule_of(state, rule_id).changes[change.key] = change
    if change.state is State.OPEN:
        return
    _note_proposal(state, run, change)
    if change.state is State.UNRESTORED:
        state.unrestored = change
    if earlier and earlier.state is State.KEPT:
        _forget_kept(state, earlier, change)
        return
    is_kept = change.state is State.KEPT
    health = change.evidence.health if is_kept else change.verdict.health_after
    if health:
        state.last_probes = LastProbes(health, run.latest)
    _note_remains(state, change)
    if is_kept:
        _keep(state, run, change)


def _note_proposal(state: HostState, run: RunState, change: Change) -> None:
    """Have a new proposal wait for a person, and withdraw one that was applied and judged."""
    if change.proposal or (run.options.proposal and was_judged(change)):
        for rule_id in change.rule_ids:
            state.rules[rule_id].last_proposal = change if change.proposal else None


def _keep(state: HostState, run: RunState, change: Change) -> None:
    state.steps.append(change)
    state.kept_since_scan.append(change)
    evidence = change.evidence
    is_same_boot = change.boot == state.boot or not (change.boot and state.boot)
    for rule_id in change.effective:
        rule = rule_of(state, rule_id)
        rule.fixed_by, rule.last_undo = change, None
        if why := coverage.why_not_rehearsed(change.fix_for(rule_id), rule.selection, run):
            rule.unrehearsed[change.key] = why
        rule.selection.pending_reboot = rule_id in evidence.pending_reboot and is_same_boot
    observe(state, run, evidence.results, evidence.enforcement, [change])
    additions.note_fixed(state, evidence.offenders)


def _note_remains(state: HostState, change: Change) -> None:
    """Track the rules that may come to pass only by what is left of a change that was not kept.

    Such a rule must not be claimed as fixed.
    """
    effective = set(change.effective)
    for rule in state.rules.values():
        has_known_remains = leftovers.may_close(rule.remains_of, rule.facts)
        if change.state is State.KEPT:
            # Unless something is known to be left, any kept change may be what makes it pass.
            # If it still fails with what is left, then that will not be what makes it pass.
            still_fails = change.evidence.results.get(rule.id) is Result.FAIL
            if rule.id in effective or still_fails or not has_known_remains:
                rule.remains_of = None
        elif rule.result is Result.FAIL and not has_known_remains and _may_close(change, rule):
            rule.remains_of = change


def _may_close(change: Change, rule: RuleState) -> bool:
    """Tell whether the change's fixes could have made the rule pass."""
    if not change.evidence.runs:
        return False
    results = change.evidence.results
    is_unchecked = leftovers.may_close(change, rule.facts) and not results
    return is_unchecked or rule.id in change.rule_ids or results.get(rule.id) is Result.PASS


def _forget_kept(state: HostState, kept: Change, now: Change) -> None:
    """Remove a kept change in its own run: a reboot failed, or a resumed run found it gone."""
    state.steps = [step for step in state.steps if step is not kept]
    state.kept_since_scan = [change for change in state.kept_since_scan if change is not kept]
    for rule in state.rules.values():
        if kept in (rule.fixed_by, rule.closed_by and rule.closed_by.change):
            lose_fix(rule, None)
            rule.remains_of = now


def apply_traced_harm(state: HostState, change: Change, traced: events.HarmTraced) -> None:
    """Remove the one fix of a kept change that went after a failed reboot."""
    if traced.is_cause:
        why = f"its fix did harm at the reboot, and was taken back: {traced.fault}"
        for rule_id in traced.rules:
            rule_of(state, rule_id).harmful_at_boot[change.key] = traced.fault
    else:
        why = f"its fix was taken back, since a reboot failed: {traced.fault}"
    for rule in remove_fixes(state, change, traced.rules, why):
        rule.selection.just_undone = None  # the run goes on, and may try the rule again


def apply_undo(state: HostState, run: RunState, undone: events.Undone) -> None:
    """Remove the fixes that a person has undone."""
    why = f"its fix was taken back by the undo {run.id}"
    for rule in (rule_of(state, rule_id) for rule_id in undone.rules):
        rule.last_undo = TakenBack(run.id, run.latest, bool(run.options.rules))
        rule.is_undo_lifted = False
    if undone.run not in state.runs:  # the Ansible role or another controller had kept them
        left = set(state.unrecorded_fixes.get(undone.run, ())) - set(undone.rules)
        state.unrecorded_fixes = {**state.unrecorded_fixes, undone.run: sorted(left)}
        for rule_id in undone.rules:
            lose_fix(rule_of(state, rule_id), why)
        return
    for change in state.runs[undone.run].changes.values():
        if change.state is State.KEPT:
            rule_ids = [rule_id for rule_id in undone.rules if rule_id in change.applied]
            remove_fixes(state, change, rule_ids, why)
            for rule_id in rule_ids:
                state.rules[rule_id].undone_by_a_person.add(change.key)
                state.rules[rule_id].worsened = None


def remove_fixes(
    state: HostState, change: Change, rule_ids: Sequence[str], why: str
) -> list[RuleState]:
    """Note that the change's fixes of these rules are gone. Returns all rules that fail for it."""
    lost = []
    for rule_id in rule_ids:
        rule = rule_of(state, rule_id)
        rule.undone[change.key] = why
        if rule.fixed_offenders:  # they are back, and the next scan lists them
            rule.offenders, rule.fixed_offenders = None, []
        if not rule.kept_by or rule.fixed_by is change:
            lose_fix(rule, why)
            lost.append(rule)
    for rule in state.rules.values():
        closer = rule.closed_by
        if closer and closer.change is change and set(closer.rule_ids) <= set(rule_ids):
            lose_fix(rule, f"the fix that closed it is gone: {why}")
            lost.append(rule)
    return lost
