"""Put what an interrupted run had finished back into a fresh ledger."""

from gemma_forge.record.events import Actor, Kind
from gemma_forge.record.past import PastRun
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import Change, State, read_changes
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.transaction import kept_numbers
from gemma_forge.scap.results import Result, Results
from gemma_forge.target.host import Host


async def replay(past: PastRun, ledger: Ledger, host: Host, record: Record) -> Results:
    """Returns the run's first scan. The host has already settled its open change."""
    now = ledger.results()
    first = {rule_id: Result(result) for rule_id, result in past.first_scan.items()}
    ledger.observe(first)
    on_host = kept_numbers(await host.kept(), past.run_id)
    for change in read_changes(past.changes):
        recorded = change.state
        _agree_with_host(change, stands=change.number in on_host)
        if change.state is not recorded:
            record.change(change.number, change.state, change)
            said = f"Change {change.number} turns out {change.state}: {change.reason}"
            record.event(Actor.INTERLOCK, Kind.NOTE, said, change=change.number)
        # The profile may have been tailored since.
        change.rule_ids = tuple(r for r in change.rule_ids if r in ledger.standings)
        ledger.settle(change)
    for rule_id in past.deferred.keys() & ledger.standings.keys():
        ledger.defer(rule_id, past.deferred[rule_id])
    ledger.observe(now)
    ledger.rebooted(host.boot)
    return first


def _agree_with_host(change: Change, *, stands: bool) -> None:
    if change.state is State.OPEN and stands:
        change.state = State.KEPT
    elif change.state is State.OPEN:
        change.state, change.actor = State.REVERTED, Actor.INTERLOCK
        change.reason = "the run ended while it was open"
    elif change.state is State.KEPT and not stands:
        change.state, change.actor = State.UNDONE, Actor.INTERLOCK
        change.reason = "the host no longer has it"
