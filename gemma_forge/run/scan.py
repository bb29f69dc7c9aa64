"""`scan`: list a host's open requirements and failing rules. It changes and records nothing."""

from collections import defaultdict
from pathlib import Path

from gemma_forge.assessment import headline
from gemma_forge.assessment.headline import Headline
from gemma_forge.assessment.reviews import Reviews
from gemma_forge.assessment.statuses import status_by_scans
from gemma_forge.assessment.tally import Tally
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.results import Result, Results
from gemma_forge.record.enums import Mode, Standard
from gemma_forge.record.store import EventListener
from gemma_forge.record.verdicts import Verdict, Verdicts
from gemma_forge.run import check_errors
from gemma_forge.run.check_errors import CheckErrorSummary
from gemma_forge.run.connection import connect
from gemma_forge.run.options import Options
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.survey.survey import Survey
from gemma_forge.scap.products.rhel9.stig_ids import all_severities
from gemma_forge.scap.scanning import saved_scan
from gemma_forge.scap.scanning.results import counts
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
    tally = _tally(found.results, found.stig_ids)
    return ScanReport(
        requirements=tally.count if tally else None,
        counts=counts(found.results),
        rules=dict(found.results),
        stig_ids=found.stig_ids,
        check_errors=dict.fromkeys(in_error, CheckErrorSummary.of(ErrorCause())),
    )


def _tally(results: Results, stig_ids: dict[str, tuple[str, ...]]) -> Tally | None:
    """Count requirements by these results alone. None if they are for another STIG."""
    own: dict[str, dict[str, Result]] = defaultdict(dict)
    for rule_id, names in stig_ids.items():
        for name in names:
            own[name][rule_id] = results[rule_id]
    if own.keys().isdisjoint(all_severities()):
        return None
    verdicts = {
        name: Verdict(severity, status_by_scans(name, own[name]))
        for name, severity in all_severities().items()
    }
    return Tally.of(Verdicts.of(Standard.STIG, verdicts), Reviews())
