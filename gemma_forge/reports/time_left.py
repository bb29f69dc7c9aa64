"""Estimate how long a run will still take.

The number of findings says little: a batch of ready fixes closes dozens in seconds, and one rule
that the Worker must write a fix for takes minutes. So the estimate counts the steps that are
likely to come, and prices them in two units that the run has measured: its first scan, for the
host's speed, and a model's turn. It then scales that by how the same prices fit the steps so far.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.record import events
from gemma_forge.record.enums import Activity, Mode
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.timing import Stage


@dataclass(frozen=True)
class Price:
    """What one step usually takes, in first scans and in turns of a model."""

    scans: float = 0.0
    turns: float = 0.0


_TWIN = Price(scans=1.5)  # booting one, and trying its workloads before and after
_FIX_ON_TWIN = Price(scans=0.015)
_BATCH = Price(scans=0.15, turns=2)  # a change of ready fixes, apart from the fixes themselves
_FIX = Price(scans=0.02)
_TRY = Price(scans=1.5, turns=3)  # a script of the Worker's, with its rehearsal
_DEFERRAL = Price(turns=1.5)
_LAST_SCAN = Price(scans=2)  # a hardened host scans more slowly
_REBOOT = Price(scans=2)

_OVERRUN = 0.4  # a rehearsal that searches for a fix at fault needs this share of its time again
_SHARE_THAT_FAILS = 0.08  # of the ready fixes
_TRIES_PER_RULE = 1.0  # on average, since the agents defer many rules at once
_RULES_OF_TRUST = 6  # after so many rules, the run's own tries count as much as that figure
_TRUST = Price(scans=5, turns=15)  # after this much work, its own pace counts as much as the prices


@dataclass(frozen=True)
class Estimate:
    seconds: float
    in_step: float  # the part of it that the present step will take
    lacks_model: bool = False  # no model has had a turn yet, so its time is not counted


@dataclass(frozen=True)
class _Steps:
    """How many steps of each kind the work takes."""

    batches: float
    fixes: float
    tries: float
    deferrals: float


@dataclass(frozen=True)
class _Speed:
    """How many seconds the two units take in this run."""

    scan: float
    turn: float

    def of(self, price: Price) -> float:
        return price.scans * self.scan + price.turns * self.turn

    def of_steps(self, steps: _Steps) -> float:
        return (
            steps.batches * self.of(_BATCH)
            + steps.fixes * self.of(_FIX)
            + steps.tries * self.of(_TRY)
            + steps.deferrals * self.of(_DEFERRAL)
        )


def estimate(
    run: RunState, findings: Sequence[RuleState], left: Sequence[RuleState]
) -> Estimate | None:
    """Estimate the time that a run needs for those of its findings that are left.

    Return None before its first scan has ended.
    """
    timing = run.timing
    scan = timing.seconds[Stage.FIRST_SCAN]
    if not (scan and run.options.mode.remediates) or timing.stage is Stage.FIRST_SCAN:
        return None
    speed = _Speed(scan, timing.turn_seconds / max(timing.turns, 1))
    if timing.stage in (Stage.PREVIEW, Stage.ENDING):  # nothing follows either
        preview = speed.of_steps(_Steps(_batches_for(len(left)), len(left), 0, 0))
        usual = preview if timing.stage is Stage.PREVIEW else speed.of(_LAST_SCAN)
        seconds = max(usual - timing.seconds[timing.stage], 0)
        return Estimate(seconds, seconds)
    lacks_model = run.options.mode is Mode.AGENTS and not timing.turns
    rehearsal = _rehearsal(run, speed, len(left))
    work = _pace(run, speed) * speed.of_steps(_steps_to_come(run, findings, left))
    passed = min(timing.step_seconds, step := _present_step(run, speed))
    seconds = rehearsal + work + _ending(run, speed, has_work=bool(left))
    seconds = min(max(seconds - passed, 0), _seconds_allowed(run))
    return Estimate(seconds, min(rehearsal or step - passed, seconds), lacks_model)


def _rehearsal(run: RunState, speed: _Speed, findings: int) -> float:
    """Estimate what is left of the rehearsal at the run's start."""
    if not run.options.rehearsal or run.timing.stage is Stage.WORK:
        return 0.0
    usual = speed.of(_TWIN) + findings * speed.of(_FIX_ON_TWIN)
    spent = run.timing.seconds[Stage.REHEARSAL]
    return max(usual - spent, _OVERRUN * spent)


def _ending(run: RunState, speed: _Speed, *, has_work: bool) -> float:
    """Estimate the reboot, if one may still come, and the last scan."""
    has_rebooted = any(moment.reboot for moment in run.course)
    is_rebooting = isinstance(run.timing.step, events.Rebooting)
    may_reboot = run.options.allow_reboot and (is_rebooting or has_work or not has_rebooted)
    return speed.of(_LAST_SCAN) + (speed.of(_REBOOT) if may_reboot else 0)


def _present_step(run: RunState, speed: _Speed) -> float:
    """Return how long the step that the run is in usually takes."""
    if run.timing.stage is not Stage.WORK:
        return 0.0
    match run.timing.step:
        case events.Note(begins=Activity.FULL_SCANS):
            return speed.of(_LAST_SCAN)
        case events.Note(begins=Activity.REHEARSAL):
            return speed.of(_TWIN)
        case events.Rebooting():
            return speed.of(_REBOOT)
    return speed.of(_BATCH) + len(run.timing.in_hand) * speed.of(_FIX)


def _seconds_allowed(run: RunState) -> float:
    """Return what is left of --max-minutes."""
    if run.options.max_minutes is None:
        return math.inf
    spent = sum(run.timing.seconds[one] for one in (Stage.FIRST_SCAN, Stage.REHEARSAL, Stage.WORK))
    return max(run.options.max_minutes * 60 - spent, 0)


def _pace(run: RunState, speed: _Speed) -> float:
    """Return how many times its price the work so far has taken."""
    changes = run.settled_changes[run.timing.earlier_changes :]
    batches = [change for change in changes if not change.script]
    fixes, tries = sum(len(batch.rule_ids) for batch in batches), len(changes) - len(batches)
    priced = speed.of_steps(_Steps(len(batches), fixes, tries, run.timing.deferrals))
    trust = speed.of(_TRUST)
    return (run.timing.seconds[Stage.WORK] + trust) / (priced + trust)


def _steps_to_come(
    run: RunState, findings: Sequence[RuleState], left: Sequence[RuleState]
) -> _Steps:
    hopeless = [rule for rule in left if _needs_a_person(rule)]
    ready = sum(_may_have_a_ready_fix(rule, run) for rule in left if not _needs_a_person(rule))
    fixes = 0 if run.options.dry_run else ready  # `rehearse` has run them in its first stage
    batches = _batches_for(fixes)
    if run.options.mode is not Mode.AGENTS:
        return _Steps(batches, fixes, 0, 0)
    hard = len(left) - len(hopeless) - ready + _SHARE_THAT_FAILS * ready
    return _Steps(batches, fixes, hard * _tries_per_rule(findings), len(hopeless) + hard / 2)


def _batches_for(fixes: int) -> float:
    """Estimate how many batches the fixes make. The first are large, and the last hold one rule."""
    return min(fixes, 1.6 * math.sqrt(fixes))


def _needs_a_person(rule: RuleState) -> bool:
    return bool(rule.obstacle or rule.selection.wants_key)


def _may_have_a_ready_fix(rule: RuleState, run: RunState) -> bool:
    """Tell whether a ready fix is likely to be tried yet. The record does not list the fixes."""
    selection = rule.selection
    if not run.options.vendor_fixes or rule.tries or selection.left_out:
        return False
    if not run.options.rehearsal or run.timing.stage is not Stage.WORK:
        return True
    return not run.options.dry_run and bool(selection.rehearsed or selection.not_rehearsed)


def _tries_per_rule(findings: Sequence[RuleState]) -> float:
    """Return how many scripts the Worker is likely to write for a rule that no ready fix closes."""
    tries = [sum(bool(change.script) for change in rule.attempts) for rule in findings]
    rules = sum(
        bool(count or (rule.selection.deferred_by and not _needs_a_person(rule)))
        for rule, count in zip(findings, tries, strict=True)
    )
    return (sum(tries) + _TRIES_PER_RULE * _RULES_OF_TRUST) / (rules + _RULES_OF_TRUST)
