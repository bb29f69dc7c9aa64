"""`scan`: list a host's open requirements and failing rules. It changes and records nothing."""

from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from gemma_forge.assessment import headline
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.headline import Headline
from gemma_forge.assessment.tally import Count
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.enums import Mode
from gemma_forge.record.replay.replayer import Replayer
from gemma_forge.record.store import EventListener
from gemma_forge.run import check_errors
from gemma_forge.run.check_errors import CheckErrorSummary
from gemma_forge.run.connection import connect
from gemma_forge.run.options import Options
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.survey.survey import Survey
from gemma_forge.scap.products.rhel9.stig_ids import all_severities
from gemma_forge.scap.scanning import saved_scan
from gemma_forge.scap.scanning.results import counts
from gemma_forge.scap.scanning.saved_scan import SavedScan
from gemma_forge.settings import Settings


class ScanReport(Headline, frozen=True):
    """What `scan --json` prints."""

    counts: dict[str, int]
    rules: dict[str, Result]
    stig_ids: dict[str, tuple[str, ...]]
    not_in_force: dict[str, str] = {}
    check_errors: dict[str, CheckErrorSummary]


async def of_target(settings: Settings, watch: EventListener) -> ScanReport:
    """Scan the target as a run would at its start. The record's reviews of the host count.

    Waivers are not read: they change no count, and people look their rules' ids up here.
    """
    options = Options(Mode.DRIFT, dry_run=True)
    given = options.as_event(settings.target_name)
    session = Session(settings.state_dir, given, CommandAccess.DRY_RUN, watch)
    with session.recorded() as record:
        survey = Survey(settings.model_copy(update={"waivers": None}), options, record)
        async with connect(settings, record.note, survey.site) as reached:
            target = await reached.target(record.warn)
            await survey.scan(target, await session.enter(target.host), as_evidence=False)
    state, results = record.state, record.run.first_scan
    rules = [state.rules[rule_id] for rule_id in state.results()]
    return ScanReport(
        **dict(headline.of_host(state, settings.state_dir)),
        counts=counts(results),
        rules=dict(results),
        stig_ids={rule.id: rule.facts.stig_ids for rule in rules if rule.facts.stig_ids},
        not_in_force={rule.id: why for rule in rules if (why := rule.not_in_force)},
        check_errors=check_errors.on_host(state, state.rules),
    )


def of_file(path: Path) -> ScanReport:
    """Read results that were made elsewhere."""
    found = saved_scan.read(path)
    in_error = sorted(rule_id for rule_id, result in found.results.items() if result.is_check_error)
    return ScanReport(
        requirements=_count(found),
        counts=counts(found.results),
        rules=dict(found.results),
        stig_ids=found.stig_ids,
        check_errors=dict.fromkeys(in_error, CheckErrorSummary.of(ErrorCause())),
    )


def _count(found: SavedScan) -> Count | None:
    """Count requirements as for a host with this one scan. None if it is for another STIG."""
    if all_severities().keys().isdisjoint(chain.from_iterable(found.stig_ids.values())):
        return None
    facts = {r: events.RuleFacts(stig_ids=found.stig_ids.get(r, ())) for r in found.results}
    happened = (
        events.OptionsGiven(mode=Mode.IMPORT),
        events.Surveyed(rules=facts),
        events.Scanned(results=found.results),
    )
    state = Replayer(events.Recorded(0, "", datetime.now(UTC), one) for one in happened).state
    return Assessment(state, state.last_scan).tally.count if state.last_scan else None
