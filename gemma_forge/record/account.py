"""A host as it last was, for the report and the exports."""

from collections.abc import Callable, Sequence

from gemma_forge.record import events, reading
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.state import HostState
from gemma_forge.site import waivers
from gemma_forge.site.waivers import Waiver


def of_host(
    run: StoredRun, newer_waivers: Sequence[Waiver] | None, warn: Callable[[str], None]
) -> HostState:
    """Waivers are often written after a run, so those given now replace the recorded ones."""
    state = reading.state_of_host(run)
    rules = state.rules.values()
    if newer_waivers is None:
        recorded = {rule.id: rule.waiver for rule in rules if rule.waiver}
        holding = waivers.unexpired(list(dict.fromkeys(recorded.values())), warn)
        read = events.WaiversRead(rules={r: w for r, w in recorded.items() if w in holding})
    else:
        stig_ids = {rule.id: rule.facts.stig_ids for rule in rules}
        read = events.WaiversRead(
            rules=waivers.by_rule(waivers.unexpired(newer_waivers, warn), stig_ids),
            expired=waivers.expired_by_rule(newer_waivers, stig_ids),
        )
    if own := state.runs.get(run.id):
        state.apply(events.Recorded(0, own.id, own.latest, read))
    return state
