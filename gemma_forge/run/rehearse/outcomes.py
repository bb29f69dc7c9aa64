"""Make the summary of a rehearsal. It claims nothing of the host, nor of an unrehearsed fix."""

from dataclasses import replace

from gemma_forge.engine.rehearsal.results import NO_EFFECT
from gemma_forge.record.outcome import Outcome, known_cause
from gemma_forge.record.state import HostState
from gemma_forge.run.rehearse.twin_run import TwinRun
from gemma_forge.run.summary import RuleSummary, Summary

_UNCHANGED = "the host is unchanged"


def with_results(summary: Summary, on_host: HostState, run: TwinRun) -> Summary:
    """Fill in the outcomes on the twin. A rule that a twin cannot show stands as on the host."""
    on_twin = run.record.state
    rules = on_twin.rules | {rule_id: on_host.rules[rule_id] for rule_id in run.unshown}
    state = replace(on_twin, rules=rules, units_down=on_host.units_down)
    summary = summary.with_results(
        state, run.record.run, list(run.worklist.tasks), run.record.state_dir
    )
    told = {r: _reworded(r, rule, state, run) for r, rule in summary.rules.items()}
    return summary.model_copy(update={"rules": told})


def _reworded(rule_id: str, told: RuleSummary, state: HostState, run: TwinRun) -> RuleSummary:
    """Say in a rule's reason that it holds for the twin, or why the twin could not show it."""
    rule, reason, not_rehearsed = state.rules[rule_id], told.reason, None
    if why := run.unshown.get(rule_id):
        if told.outcome is Outcome.NOT_ATTEMPTED:
            reason, not_rehearsed = known_cause(rule) or f"not rehearsed: {why}", why
    elif told.outcome is Outcome.FIXED:
        fix = run.closing_fix(rule_id)
        closer = f"the {fix.source.label}" if fix else "another rule's fix"
        reason = f"on the twin, {closer} closed it and broke no workload; {_UNCHANGED}"
    elif told.outcome is Outcome.PENDING_REBOOT and run.closing_fix(rule_id):
        reason = f"on the twin, {reason}; {_UNCHANGED}"
        not_rehearsed = rule.selection.not_rehearsed
    elif told.outcome is not Outcome.WAIVED and run.passed_fixes(rule_id):
        not_rehearsed = NO_EFFECT
    return told.model_copy(update={"reason": reason, "not_rehearsed": not_rehearsed})
