"""Apply the events that say which rules a run works on, and which it must leave open."""

from dataclasses import replace

from gemma_forge.protocol.results import Result, Results
from gemma_forge.record import events
from gemma_forge.record.enums import Actor
from gemma_forge.record.outcome import verdict_on
from gemma_forge.record.replay.results import rule_of
from gemma_forge.record.rule import EarlierReason, RuleState, Selection
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState


def select(state: HostState, run: RunState, results: Results) -> None:
    """Work out the run's selection at its first scan, and start each selected rule afresh.

    Rules outside the selection keep what earlier runs found out about them.
    """
    scope = run.options.scope
    rules = [rule_of(state, rule_id) for rule_id in results]
    if scope.drifted:
        rules = [rule for rule in rules if rule.has_drifted or rule.id in run.selected]
    rules = [r for r in rules if scope.holds(r.id, r.facts.other_names, r.facts.severity)]
    run.selected = frozenset(rule.id for rule in rules)
    for rule in state.rules.values():
        rule.is_undo_lifted = _lifts_undo(run, rule)
    for rule in rules:
        if rule.worsened:
            rule.worsened = replace(rule.worsened, awaits_a_run=False)
        selection = rule.selection
        if selection.run_id == run.id:  # the run is being resumed
            selection.blocked = selection.in_use = selection.wants_key = None
            selection.just_undone, selection.is_use_on_twin = None, False
        else:
            rule.selection = Selection(run.id, _earlier_reason(rule, run, results[rule.id]))


def _lifts_undo(run: RunState, rule: RuleState) -> bool:
    """Tell whether the run asks for an undone fix. A resumed run may predate the undo."""
    is_asked_for = rule.id in run.selected and run.options.starts_afresh(rule.id)
    return bool(is_asked_for and rule.last_undo and rule.last_undo.time <= run.started)


def _earlier_reason(rule: RuleState, run: RunState, new_result: Result) -> EarlierReason | None:
    """Say why earlier runs left the rule open. `rule` does not have its new result yet."""
    was_left_out = rule.result is Result.NOT_SELECTED and rule.has_failed
    if rule.result is Result.PASS or (was_left_out and rule.fixed_by):
        if rule.fixed_by and new_result is Result.FAIL:
            return EarlierReason(rule.fixed_by.run_id, "it was fixed, and fails again")
        return None
    verdict = verdict_on(replace(rule, result=Result.FAIL) if was_left_out else rule)
    if verdict.is_informed:
        return EarlierReason(
            rule.selection.run_id or run.id, verdict.reason, rule.selection.left_out
        )
    return rule.selection.earlier


def apply_waivers(state: HostState, read: events.WaiversRead) -> None:
    """Replace all waivers. A rule that loses its waiver remembers it as ended."""
    for rule_id in (*read.rules, *read.expired):
        rule_of(state, rule_id)
    for rule in state.rules.values():
        ended = read.expired.get(rule.id) or rule.granted or rule.ended_waiver
        rule.granted = read.rules.get(rule.id)
        rule.ended_waiver = None if rule.granted else ended
    own = tuple(dict.fromkeys(read.rules.values()))
    state.waiver_file = own if read.listed is None else read.listed


def apply_recall(state: HostState, run: RunState, recalled: events.Recalled) -> None:
    """Carry the failures, deferrals and pending reboots of earlier runs into this one."""
    for rule_id in run.selected:
        selection = state.rules[rule_id].selection
        selection.recalled = recalled.failures.get(rule_id, selection.recalled)
        selection.pending_reboot = rule_id in recalled.pending_reboot
        if selection.deferred is None:
            selection.deferred = recalled.given_up.get(rule_id)
        if rule_id in recalled.given_up and selection.earlier:  # it is not rehearsed again
            selection.left_out.update(selection.earlier.left_out)


def apply_obstacles(state: HostState, run: RunState, found: events.ObstaclesFound) -> None:
    run.blocked.update(found.blocked)
    for rule_id, why in found.blocked.items():
        selection = rule_of(state, rule_id).selection
        selection.blocked, selection.in_use = why, found.in_use.get(rule_id)
    for rule_id, lacked in found.lacks.items():
        rule_of(state, rule_id).selection.lacks = lacked
    for rule_id, why in found.needs_person.items():
        rule_of(state, rule_id).selection.needs_person = why
    for rule_id, key in found.wants_key.items():
        rule_of(state, rule_id).selection.wants_key = key
    for rule_id, why in found.left_out.items():  # a plan does not keep the script's digest
        rule_of(state, rule_id).selection.left_out[""] = events.LeftOutFix([rule_id], "", why)


def apply_rehearsal(state: HostState, run: RunState, found: events.Rehearsed) -> None:
    run.workloads = run.workloads or found.workloads
    for rule_id, digests in found.passed.items():
        selection = rule_of(state, rule_id).selection
        selection.rehearsed.update(digests)
        selection.not_rehearsed = None
    for fix in found.left_out:
        for rule_id in fix.rules:
            rule = rule_of(state, rule_id)
            rule.selection.left_out[fix.digest] = fix
            if run.options.proposal:  # the host has changed, so that the proposal no longer works
                rule.last_proposal = None
    for rule_id, why in found.not_rehearsed.items():
        rule_of(state, rule_id).selection.not_rehearsed = why
    for rule_id in found.uses_shown:
        rule_of(state, rule_id).selection.is_use_on_twin = True


def apply_deferral(state: HostState, run: RunState, deferred: events.Deferred) -> None:
    for rule_id in deferred.rules:
        selection = rule_of(state, rule_id).selection
        selection.deferred = run.deferred[rule_id] = deferred.reason
        selection.deferred_by = deferred.actor
    if deferred.actor is Actor.INTERLOCK:
        run.stuck.update(deferred.rules)


def apply_escalation(state: HostState, run: RunState, escalated: events.Escalated) -> None:
    run.models["escalation"] = escalated.model
    run.stuck.difference_update(escalated.rules)
    for rule_id in escalated.rules:
        run.deferred.pop(rule_id, None)
        selection = rule_of(state, rule_id).selection
        selection.deferred = selection.deferred_by = selection.lacks = None
        selection.escalated_after = max(run.changes, default=0)


def apply_approval(state: HostState, run: RunState, answer: events.PersonAnswered) -> None:
    """Lift the refusals of earlier runs for the rules that a person has now approved."""
    for rule_id in answer.approved:
        rule = rule_of(state, rule_id)
        rule.lifted |= {change.key for change in rule.refusals if change.run_id != run.id}
