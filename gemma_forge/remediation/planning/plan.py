"""Predict what a run would do if every fix worked, for --dry-run and --approve."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import count

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.outcome import known_cause, verdict_on
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning import obstacles, offers
from gemma_forge.remediation.planning.worklist import Worklist


class Risk(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass(frozen=True)
class PlannedRule:
    """What a run would do about one rule. Saved plans and the dry run's JSON hold these."""

    rule: str
    title: str
    severity: str
    stig_ids: tuple[str, ...]
    risk: Risk
    risk_reason: str | None
    needs_reboot: bool  # the content's hint, until `run/forecast` has put its own answer here
    script: str | None
    note: str | None  # where the script is from if not the vendor, or why there is none
    change: int | None  # steps with the same number are applied together
    undoes: str | None = None  # the rule whose kept fix its script would undo

    @classmethod
    def of(cls, worklist: Worklist, rule_id: str, change: int | None = None) -> "PlannedRule":
        task = worklist[rule_id]
        rule, fix = task.rule, task.ready_fix if task.is_open else None
        if fix and task.is_ready:
            script, note = fix.script, fix.proved_in and f"its script worked in run {fix.proved_in}"
            if fix.source not in (FixSource.VENDOR, FixSource.PROVED, FixSource.EDITED):
                note = f"it is the {fix.source.label}"
            note = task.state.refusals[-1].verdict.reason if task.state.refusals else note
        elif task.is_open:
            script, note = (
                None,
                known_cause(task.state) or "needs a script, which the Worker writes",
            )
        else:
            script, note = None, verdict_on(task.state).reason
        clash = worklist.kept_settings.clash_with(script or "")
        risk, why = Risk.LOW, None
        entry = worklist.order.known_risk(rule)
        if known := [str(found) for found in (clash, entry and entry.reason) if found]:
            risk, why = Risk.HIGH, "; ".join(known)
        elif rule.disruption in (Risk.MEDIUM, Risk.HIGH):
            risk, why = Risk(rule.disruption), "the content rates its fix so"
        about, undoes = (
            (rule.id, rule.title, rule.severity, rule.stig_ids),
            clash.rule_id if clash else None,
        )
        return cls(*about, risk, why, rule.fix_needs_reboot, script, note, change, undoes)


def predict_steps(worklist: Worklist, record: Record) -> list[PlannedRule]:
    """List the steps of a run that always takes the first offer, as `--no-model` does.

    It pretends that each fix works, so `record` must be a dry run's.
    """
    steps, numbers, state = [], count(1), record.state
    findings = (task for task in worklist.selected() if task.state.selection.was_finding)
    settled = [task.rule.id for task in findings if not task.is_open]
    while offer := next(iter(offers.on_offer(worklist)), None):
        number = None if offer.needs_script else next(numbers)
        steps += [PlannedRule.of(worklist, rule_id, number) for rule_id in offer.rule_ids]
        if offer.needs_script:
            record.pretend(events.Deferred(rules=offer.rule_ids, reason="needs a script"))
            record.pretend(obstacles.lacking(worklist, offer.rule_ids))
        else:
            passing = dict.fromkeys(offer.rule_ids, Result.PASS)
            record.pretend(events.Scanned(results={**state.results(), **passing}))
    return [
        *steps,
        *(PlannedRule.of(worklist, rule_id) for rule_id in (*worklist.open_rules(), *settled)),
    ]
