"""Shorten the first scan of a run on a few rules, by reusing results of the host's last scan."""

from datetime import UTC, datetime, timedelta

from gemma_forge.protocol.messages.inspection import ReadRuleLines
from gemma_forge.record import drift
from gemma_forge.record.state import HostState
from gemma_forge.remediation.target import Target
from gemma_forge.run.options import Options
from gemma_forge.scap.content.rule_places import places_of
from gemma_forge.scap.scanning import check_costs
from gemma_forge.scap.scanning.scans import Known

LONGEST = timedelta(days=7)
_PROGRAMS = frozenset(("/usr/bin", "/usr/lib"))  # some rules walk these


async def of(state: HostState, options: Options, target: Target, identity: str) -> Known | None:
    """Return the results that can be reused, or None if the whole profile must be scanned.

    Results are reused only if the last scan is recent, and the content, the boot and the watched
    lines are the same. A rule with no lines to compare is scanned again, unless it is slow to
    check.
    """
    last, scope, results = state.last_scan, options.scope, state.scanner_results()
    is_narrow = (scope.rules or scope.stig_ids) and not scope.drifted
    if not (last and is_narrow) or options.dry_run or options.resume or options.plan:
        return None
    is_same = (last.run.setup.identity, state.boot) == (identity, target.host.boot)
    is_recent = timedelta() <= datetime.now(UTC) - last.time < LONGEST
    if not (is_same and is_recent) or state.unscanned or target.scanner.benchmark:
        return None
    facts = {rule_id: state.rules[rule_id].facts for rule_id in results}
    places = {rule_id: set(places_of(one.demand)) for rule_id, one in facts.items()}
    selected = {r for r, one in facts.items() if scope.holds(r, one.other_names, one.severity)}
    # Rules about the same files are scanned too, or a fix would be blamed for their older failure.
    near = {place for rule_id in selected for place in places[rule_id]}
    slow = {r for r in places if check_costs.is_slow(r) or check_costs.asks_systemd(r)}
    if all(places[rule_id] for rule_id in selected):  # these fixes install no program
        slow |= {r for r, one in facts.items() if _PROGRAMS.intersection(one.demand.paths)}
    assumed = [
        rule_id
        for rule_id, own in places.items()
        if rule_id not in selected and (rule_id in slow or (own and not own & near))
    ]
    if not 0 < len(assumed) < len(results):
        return None
    lines = await target.host.ask(ReadRuleLines(drift.watched(facts.values())))
    return Known(results, assumed) if lines == state.files else None
