"""What a run would do, if every fix worked."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import count

from gemma_forge.remediation import menu
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.scap.results import Result


class Risk(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass(frozen=True)
class Step:
    rule: str
    title: str
    severity: str
    stig_ids: tuple[str, ...]
    risk: Risk
    risk_reason: str | None
    needs_reboot: bool
    script: str | None
    note: str | None  # where the script is from if not the vendor, or why there is none
    change: int | None  # steps with the same number are applied together

    @classmethod
    def of(cls, ledger: Ledger, rule_id: str, change: int | None = None) -> "Step":
        standing = ledger[rule_id]
        rule, fix = standing.rule, standing.ready_fix if standing.is_open else None
        risk, why = Risk.LOW, ledger.order.known_risk(rule_id)
        if why:
            risk = Risk.HIGH
        elif rule.disruption in (Risk.MEDIUM, Risk.HIGH):
            risk, why = Risk(rule.disruption), "the content rates its fix so"
        if fix and standing.is_ready:
            script, note = fix.script, fix.proved_in and f"its script worked in run {fix.proved_in}"
        elif standing.is_open:
            script, note = None, standing.known_cause() or "needs a script, which the Worker writes"
        else:
            script, note = None, standing.outcome()[1]
        about = (rule.id, rule.title, rule.severity, rule.stig_ids)
        return cls(*about, risk, why, rule.fix_needs_reboot, script, note, change)


def rehearse(ledger: Ledger) -> list[Step]:
    """Takes each first offer, as `--no-model` does. The ledger is of no use afterwards."""
    steps, numbers = [], count(1)
    settled = [r for r, s in ledger.standings.items() if s.was_finding and not s.is_open]
    while offer := next(iter(menu.offers(ledger)), None):
        number = None if offer.needs_script else next(numbers)
        steps += [Step.of(ledger, rule_id, number) for rule_id in offer.rule_ids]
        for rule_id in offer.rule_ids:
            if offer.needs_script:
                ledger.defer(rule_id, "rehearsed")
            else:
                ledger.observe({rule_id: Result.PASS})
    return [*steps, *(Step.of(ledger, rule_id) for rule_id in (*ledger.open_rules(), *settled))]
