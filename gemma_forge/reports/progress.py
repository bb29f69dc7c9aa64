"""Tell how far a run has come, what it is doing, and about how long it will take.

All of it follows from the replayed record, so the terminal and the live view agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemma_forge import text
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.enums import Activity, Actor, RunStatus
from gemma_forge.record.outcome import Outcome
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.record.timing import Stage, Timing
from gemma_forge.reports import time_left

_DOING_IN_STAGE = {
    Stage.CONNECTING: "Connecting to the host",
    Stage.FIRST_SCAN: "Scanning the host",
    Stage.SETTING_UP: "Getting ready",
    Stage.REHEARSAL: "Rehearsing the fixes on a twin",
    Stage.PREVIEW: "Running the plan on the twin, for its diffs",
    Stage.ENDING: "Checking the host a last time",
}
_DOING_AFTER_END = {
    RunStatus.COMPLETE: "Finished",
    RunStatus.STOPPED: "Stopped",
    RunStatus.FAILED: "Failed",
    RunStatus.CRASHED: "Crashed",
}


@dataclass(frozen=True)
class Progress:
    """How a run stands at its last event."""

    done: int  # the findings that are fixed, wait for a reboot, or were given up
    total: int  # the findings that it is to work on; a fix can bring more
    doing: str
    seconds_left: float | None  # an estimate; None while there is no basis, and after the end
    seconds_in_step: float = 0.0  # the part of the estimate that the present step will take
    seconds_at_least: float | None = None  # the host's share, until a model's speed is known

    def later(self, seconds: float) -> "Progress":
        """Return the progress so many seconds later, if no event has come meanwhile.

        A step that overruns does not use up the time of the steps that follow it.
        """
        passed = min(seconds, self.seconds_in_step)
        return replace(
            self,
            seconds_left=self.seconds_left and self.seconds_left - passed,
            seconds_at_least=self.seconds_at_least and self.seconds_at_least - passed,
            seconds_in_step=self.seconds_in_step - passed,
        )

    @property
    def time_left(self) -> str:
        """Put the estimate into words that are no more exact than it is. Empty if there is none."""
        if self.seconds_left is None:
            at_least = int((self.seconds_at_least or 0) / 60)
            return f"more than {at_least} min left" if at_least else ""
        minutes = self.seconds_left / 60
        if minutes < 1.5:
            return "about a minute left"
        if minutes < 90:
            return f"about {round(minutes) if minutes < 10 else 5 * round(minutes / 5)} min left"
        return f"about {round(minutes / 30) / 2:g} h left"


def of(state: HostState, run: RunState) -> Progress:
    """Return the progress of one of the host's runs."""
    if run.status is not RunStatus.RUNNING and run.outcomes:
        outcomes = [one for one in run.outcomes.values() if one is not Outcome.WAIVED]
        done = sum(one is not Outcome.NOT_ATTEMPTED for one in outcomes)
        return Progress(done, len(outcomes), _DOING_AFTER_END[run.status], None)
    findings = [rule for rule_id in run.selected if _is_to_work_on(rule := state.rules[rule_id])]
    if not run.options.mode.remediates:
        findings = []
    left = [rule for rule in findings if _is_left(rule, run)]
    done, total = len(findings) - len(left), len(findings)
    if run.status is not RunStatus.RUNNING:
        return Progress(done, total, _DOING_AFTER_END[run.status], None)
    if not (estimate := time_left.estimate(run, findings, left)):
        return Progress(done, total, _doing(run), None)
    if estimate.lacks_model:
        return Progress(done, total, _doing(run), None, estimate.in_step, estimate.seconds)
    return Progress(done, total, _doing(run), estimate.seconds, estimate.in_step)


def _is_to_work_on(rule: RuleState) -> bool:
    """Tell whether the rule is a finding, and was not given up before the run began."""
    selection = rule.selection
    was_given_up = selection.deferred is not None and not selection.deferred_by
    return selection.was_finding and not (was_given_up or (rule.is_held and not rule.attempts))


def _is_left(rule: RuleState, run: RunState) -> bool:
    if run.timing.has_booted_since_scan and rule.kept_by:
        return False  # a fix that waited for this boot reads as failing until the next scan
    selection = rule.selection
    is_settled = selection.deferred is not None or selection.pending_reboot or rule.is_held
    return rule.result is Result.FAIL and not is_settled


def _doing(run: RunState) -> str:
    timing = run.timing
    if run.is_undo and timing.stage is not Stage.CONNECTING:
        return "Undoing fixes"
    host = "the twin" if run.options.dry_run else "the host"
    if timing.is_scanning:
        return f"Scanning {host}"
    return _DOING_IN_STAGE.get(timing.stage) or _step_of_the_work(timing, host)


def _step_of_the_work(timing: Timing, host: str) -> str:
    rules = _named(timing.in_hand)
    match timing.step:
        case events.Note(begins=Activity.REHEARSAL):
            return f"Rehearsing on a twin: {rules}"
        case events.ModelAsked(actor=Actor.WORKER):
            return f"The Worker is thinking: {rules}"
        case events.ModelAsked(actor=Actor.AUDITOR):
            return f"The Auditor is judging: {rules}"
        case events.ModelAsked():
            return "The Architect is choosing what to fix"
        case events.Applied():
            return f"Fixing {rules}"
        case events.Rebooting():
            return "Waiting for the host to reboot"
        case events.Booted():
            return "Checking the host after the reboot"
        case events.Selected() | events.Checked() | events.ModelReplied() if timing.in_hand:
            return f"Working on {rules}"
    return f"Working on {host}"


def _named(rule_ids: Sequence[str]) -> str:
    return rule_ids[0] if len(rule_ids) == 1 else text.count(len(rule_ids), "rule")
