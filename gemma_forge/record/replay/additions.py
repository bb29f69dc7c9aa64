"""Apply the offenders and the inventory that were read, and note as drift those that are new."""

from dataclasses import replace
from datetime import datetime

from gemma_forge.protocol.messages.offenders import Offender, Offenders
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.replay.results import rule_of
from gemma_forge.record.rule import RuleState, Worsening
from gemma_forge.record.run import RunState
from gemma_forge.record.state import Addition, HostState


def apply_offenders(
    state: HostState, run_id: str, by_rule: Offenders, since: datetime | None
) -> None:
    """Store the offenders that a scan has listed.

    `since` is the time of the scan before. It is None if there was none, or if this run has changed
    the host meanwhile. Nothing is drift then.
    """
    for rule_id in by_rule:
        rule_of(state, rule_id)
    for rule in state.rules.values():
        listed = by_rule.get(rule.id)
        if since and listed and rule.offenders and (new := _new_offenders(rule, listed)):
            rule.worsened = Worsening(run_id, since, Result.FAIL, None, offenders=new)
        set_offenders(rule, listed)


def _new_offenders(rule: RuleState, listed: tuple[Offender, ...]) -> tuple[Offender, ...]:
    """List the offenders that are new and not excepted. If there are any, earlier drift follows."""
    new = [one for one in listed if one not in (rule.offenders or ())]
    new = [one for one in new if not one.is_excepted_by(rule.exceptions)]
    earlier = rule.worsened.offenders if rule.worsened else ()
    return (*new, *(one for one in earlier if one in listed)) if new else ()


def set_offenders(rule: RuleState, listed: tuple[Offender, ...] | None) -> None:
    """Replace a rule's offenders. Its drift ends once none of the new ones is left."""
    rule.offenders = listed
    drifted = rule.worsened.offenders if rule.worsened else ()
    if drifted and set(drifted).isdisjoint(listed or ()):
        rule.worsened = None


def note_fixed(state: HostState, left: Offenders) -> None:
    """Note which offenders a kept change has fixed, given by rule those that it has left."""
    for rule_id, listed in left.items():
        rule = state.rules[rule_id]
        rule.fixed_offenders += [one for one in rule.offenders or () if one not in listed]
        set_offenders(rule, listed)


def apply_inventory(state: HostState, run: RunState, read: events.InventoryRead) -> None:
    """Update the inventory. What is new is drift, unless this run has just changed the host."""
    gone = set(read.gone)
    state.additions = {item: one for item, one in state.additions.items() if item not in gone}
    if state.inventory is not None and state.last_scan and state.unscanned is not run:
        state.additions |= dict.fromkeys(read.new, Addition(state.last_scan.time))
    state.inventory = (*(item for item in state.inventory or () if item not in gone), *read.new)


def note_reported(state: HostState, run_id: str) -> None:
    """Note that a `drift` or an import has named the additions that none had named yet."""
    for item, addition in state.additions.items():
        state.additions[item] = replace(addition, reported_by=addition.reported_by or run_id)


def accept_reported(state: HostState) -> None:
    state.additions = {item: one for item, one in state.additions.items() if not one.reported_by}
