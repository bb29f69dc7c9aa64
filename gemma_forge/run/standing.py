"""Work out how each host of the record stands, for `status`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gemma_forge import text
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.review_notes import ReviewNotes
from gemma_forge.assessment.tally import Tally
from gemma_forge.protocol.results import Result
from gemma_forge.record import events, reading
from gemma_forge.record.enums import RunStatus
from gemma_forge.record.events import Standing
from gemma_forge.record.fleet import FleetHost
from gemma_forge.record.outcome import Outcome, verdict_on
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.state import HostState
from gemma_forge.record.store import Record
from gemma_forge.record.verdicts import Verdicts
from gemma_forge.reports.fleet import HostRow
from gemma_forge.site import waivers
from gemma_forge.site.site_file import Site
from gemma_forge.site.waivers import Waiver


def of(state: HostState) -> events.Standing:
    """Sum a host's state up: its open requirements, its drift and its waivers."""
    if not state.last_scan:
        return Standing()
    found = Assessment(state, state.last_scan)
    failing = [rule for rule in state.rules.values() if rule.result is Result.FAIL]
    names = {rule.id: rule.facts.other_names for rule in failing}
    own = waivers.of_known_rules(waivers.for_host(state.waiver_file, state.all_names), names)
    return Standing(
        scanned=state.last_scan.time,
        is_changed_since=bool(state.unscanned),
        verdicts=Verdicts.of(found.standard, found.verdicts),
        answers=state.site.answers,
        host_names=sorted(state.all_names),
        marking=state.site.marking,
        failing=names,
        exceptions=[waiver for waiver in own if waiver.exceptions],
        added=list(state.additions),
        drifted=[rule.id for rule in state.rules.values() if rule.has_drifted],
        check_errors={rule_id: cause.reason for rule_id, cause in state.check_errors().items()},
        waivers={
            r.id: w
            for r in failing
            if (w := r.granted or r.ended_waiver) and (r.granted or w.has_expired)
        },
        units_down=state.units_down,
        harm=state.harm,
        pending_reboot=[r.id for r in failing if verdict_on(r).outcome is Outcome.PENDING_REBOOT],
    )


def note(record: Record) -> None:
    """Store the host's standing at the end of a run, unless the run never reached its host."""
    if record.has_begun and record.state.host_id:
        record.add(of(record.state))


def of_each_host(
    state_dir: Path, listed: Sequence[FleetHost], given: Sequence[Waiver] | None, site: Site
) -> list[HostRow]:
    """Make a row for each listed host. Today's waivers and site file replace the recorded ones."""
    hosts = [host.runs for host in listed]
    order, notes = reading.last_events(state_dir), ReviewNotes.read(state_dir)
    reached = [[run for run in runs if run.place.host_name] or runs for runs in hosts]
    latest = [max(runs, key=lambda run: order.get(run.id, 0)) for runs in reached]
    ended = [run.id for run in latest if run.status not in (RunStatus.RUNNING, RunStatus.CRASHED)]
    stored, rows = reading.standings(state_dir, ended), []
    for runs, last, host in zip(hosts, latest, listed, strict=True):
        standing = stored.get(last.id)
        if not standing or (standing.scanned and standing.units_down is None):
            standing = of(reading.state_after(runs))
        standing, tally = _as_of_today(standing, given, site), None
        if verdicts := standing.verdicts:
            reviews = notes.reviews_of(runs[0].id, standing.answers)
            unsettled = {**verdicts.unsettled, **reviews.unlisted(verdicts.standard, verdicts)}
            tally = Tally.of(replace(verdicts, unsettled=unsettled), reviews)
        newest = max(runs, key=lambda run: order.get(run.id, 0))
        rows.append(HostRow(host.name, last.target, last.id, standing, tally, _trouble(newest)))
    return rows


def _as_of_today(standing: Standing, given: Sequence[Waiver] | None, site: Site) -> Standing:
    if site.path:
        standing = replace(standing, answers=site.answers, marking=site.marking)
    if given is None:
        return standing
    own = waivers.of_known_rules(waivers.for_host(given, standing.host_names), standing.failing)
    exceptions = [waiver for waiver in own if waiver.exceptions]
    return replace(standing, waivers=waivers.by_rule(own, standing.failing), exceptions=exceptions)


def _trouble(run: StoredRun) -> str | None:
    """Say what is amiss with a host's latest run, if anything is."""
    if run.status is RunStatus.FAILED:
        return text.printable(f"Its last run failed: {run.summary.get('error')}")
    return {
        RunStatus.RUNNING: "A run is going on.",
        RunStatus.CRASHED: "Its last run crashed.",
    }.get(run.status)
