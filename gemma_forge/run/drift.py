"""`drift`: scan and record, and name what has got worse since the host's last state."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from gemma_forge import logs
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.enums import Mode, Status
from gemma_forge.record.rule import RuleState
from gemma_forge.record.store import Listener, Record
from gemma_forge.remediation.change import transaction
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.run import connection, standing
from gemma_forge.run.options import Options
from gemma_forge.run.survey import Survey
from gemma_forge.scap.scanning.results import ScanError
from gemma_forge.settings import Settings

EXIT_STATUS = 4
_MOST_DIAGNOSED = 20  # each takes a scan of its own


class Worse(BaseModel):
    title: str
    severity: str
    stig_ids: tuple[str, ...]
    was: Result
    now: Result
    since: datetime  # the last scan before it got worse
    reason: str | None
    files: list[FileDiff]
    waived: bool


class DriftReport(BaseModel):
    run_id: str
    status: Status = Status.FAILED
    error: str | None = None
    host_name: str = ""
    since: datetime | None = None  # the scan before this one; None for the host's first
    findings: int = 0
    worse: dict[str, Worse] = {}
    unrepaired: dict[str, Worse] = {}  # drift that an earlier scan has named
    new_requirements: dict[str, Worse] = {}
    better: list[str] = []


@contextlib.contextmanager
def recorded_scan(record: Record, mode: Mode, target: str) -> Iterator[DriftReport]:
    """A run that only scans. The report is complete once the scan is in the record."""
    record.begin(events.OptionsGiven(mode=mode, target=target))
    report = DriftReport(run_id=record.run_id, status=Status.STOPPED)
    try:
        yield report
        report.status = Status.COMPLETE
        record.drop_older_arfs()
    except ForgeError as error:
        report.status, report.error = Status.FAILED, str(error)
        raise
    finally:
        standing.note(record)
        record.end(events.RunEnded(status=report.status, error=report.error), report)


@contextlib.contextmanager
def comparing(record: Record, report: DriftReport) -> Iterator[None]:
    """Around the scan of a host that is identified."""
    state = record.state
    report.since, before = state.last_scan.time if state.last_scan else None, state.results()
    yield
    report.host_name, report.findings = state.host_name, state.findings(record.run).on_host
    for rule in state.rules.values():
        if (worse := rule.worsened) and worse.run_id == record.run_id:
            (report.worse if rule.has_drifted else report.new_requirements)[rule.id] = _told(rule)
        elif rule.has_drifted:
            report.unrepaired[rule.id] = _told(rule)
        elif rule.result is Result.PASS and before.get(rule.id) is Result.FAIL:
            report.better.append(rule.id)


def _told(rule: RuleState) -> Worse:
    assert rule.worsened
    return Worse(
        title=rule.facts.title,
        severity=rule.facts.severity,
        stig_ids=rule.facts.stig_ids,
        was=rule.worsened.was,
        now=rule.result,
        since=rule.worsened.since,
        reason=rule.worsened.new_requirement or rule.not_in_force,
        files=list(rule.worsened.lines),
        waived=bool(rule.waiver),
    )


async def drift(settings: Settings, watch: Listener) -> DriftReport:
    record = Record(settings.state_dir, watch)
    logs.log_to(settings.state_dir)
    with recorded_scan(record, Mode.DRIFT, settings.target_name) as report:
        survey = Survey(settings, Options(Mode.DRIFT), record)
        settings = connection.with_target(settings, record.note)
        async with connection.open_target(settings, record.warn, survey.site) as target:
            await target.host.claim_to_read()
            kept = await target.host.kept()
            record.identify(connection.identified(await target.host.identity(), kept))
            transaction.settle_open_changes(record, kept)
            with comparing(record, report):
                rules = await survey.scan(target, kept, as_evidence=True)
            await survey.collect_review_evidence(target.host)
            # A package, a unit or a value of the kernel has no lines, so the check must tell.
            silent = [r for r, worse in report.worse.items() if not (worse.files or worse.reason)]
            for rule_id in silent[:_MOST_DIAGNOSED]:
                with contextlib.suppress(ScanError):
                    unmet = (await target.scanner.unmet(rules[rule_id])).nearest
                    said = (" ".join([one.need, *map(str, one.offenders[:3])]) for one in unmet[:3])
                    report.worse[rule_id].reason = "; ".join(said) or None
    return report
