"""`drift`: scan the host, record the scan, and name what has got worse since the last one."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from gemma_forge.assessment.review_notes import assessed
from gemma_forge.assessment.tally import Count
from gemma_forge.protocol.messages.offenders import ItemKind
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.drift import BAD
from gemma_forge.record.enums import Actor, Mode, RunStatus, Standard
from gemma_forge.record.rule import RuleState
from gemma_forge.record.store import EventListener, Record
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.run import check_errors
from gemma_forge.run.check_errors import CheckErrorSummary
from gemma_forge.run.connection import connect
from gemma_forge.run.options import Options
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.survey.survey import Survey
from gemma_forge.scap.scanning.results import ScanError
from gemma_forge.settings import Settings

EXIT_STATUS = 4
_MOST_DIAGNOSED = 20  # each takes a scan of its own


class Worse(BaseModel):
    """A rule whose result has got worse, with what is known of the cause."""

    title: str
    severity: str
    stig_ids: tuple[str, ...]
    was: Result
    now: Result
    since: datetime  # the last scan before it got worse
    reason: str | None
    files: list[FileDiff]
    waived: bool
    undone: bool  # by a person, so that no repair takes it up
    offenders: list[str]  # those that are new, if the rule has exceptions and failed before too


class Added(BaseModel):
    """An account, a right, a key, a port or a setuid file that the host did not have before."""

    kind: ItemKind
    name: str
    detail: str
    since: datetime  # the last scan without it


class DriftReport(BaseModel):
    """What `drift --json` prints, and what the record keeps of a drift or an import."""

    run_id: str
    status: RunStatus = RunStatus.FAILED
    error: str | None = None
    host_name: str = ""
    since: datetime | None = None  # the scan before this one; None for the host's first
    standard: Standard = Standard.STIG
    requirements: Count | None = None
    findings: int = 0  # rules that fail
    worse: dict[str, Worse] = {}
    unrepaired: dict[str, Worse] = {}  # drift that an earlier scan has named
    new_requirements: dict[str, Worse] = {}
    added: list[Added] = []
    added_earlier: list[Added] = []  # and neither gone nor accepted
    better: list[str] = []
    check_errors: dict[str, CheckErrorSummary] = {}  # all of the host's, new or not


@contextlib.contextmanager
def recorded_scan(session: Session) -> Iterator[DriftReport]:
    """Record a run that only scans. Yield its report, which `comparing` fills in."""
    report = DriftReport(run_id=session.record.run_id)

    def summarise(ended: events.RunEnded) -> DriftReport:
        report.status, report.error = ended.status, ended.error
        return report

    with session.recorded(summarise) as record:
        yield report
        record.drop_older_arfs()


@contextlib.contextmanager
def comparing(record: Record, report: DriftReport) -> Iterator[None]:
    """Note the host's results before the block scans it, and fill the report in afterwards."""
    state = record.state
    report.since, before = state.last_scan.time if state.last_scan else None, state.results()
    yield
    report.host_name, report.findings = state.host_name, state.findings(record.run).on_host
    if found := assessed(state, record.state_dir):
        report.standard, report.requirements = found.standard, found.tally.count
    report.check_errors = check_errors.on_host(state, state.rules)
    for item, addition in state.additions.items():
        listed = report.added if addition.reported_by == record.run_id else report.added_earlier
        listed.append(Added(**vars(item), since=addition.since))
    for rule in state.rules.values():
        if (worse := rule.worsened) and worse.run_id == record.run_id:
            (report.worse if rule.has_drifted else report.new_requirements)[rule.id] = _described(
                rule
            )
        elif rule.has_drifted:
            report.unrepaired[rule.id] = _described(rule)
        elif rule.result is Result.PASS and before.get(rule.id) in BAD:
            report.better.append(rule.id)


def _described(rule: RuleState) -> Worse:
    assert rule.worsened
    error = rule.check_error.reason if rule.check_error else None
    return Worse(
        title=rule.facts.title,
        severity=rule.facts.severity,
        stig_ids=rule.facts.stig_ids,
        was=rule.worsened.was,
        now=rule.result,
        since=rule.worsened.since,
        reason=rule.worsened.new_requirement or rule.not_in_force or error,
        files=list(rule.worsened.lines),
        waived=bool(rule.waiver),
        undone=bool(rule.taken_back),
        offenders=list(map(str, rule.worsened.offenders)),
    )


async def drift(settings: Settings, watch: EventListener, *, accepts: bool = False) -> DriftReport:
    """Scan the target, and return the report. `accepts` what earlier scans found added."""
    given = events.OptionsGiven(mode=Mode.DRIFT, target=settings.target_name)
    session = Session(settings.state_dir, given, CommandAccess.SCAN, watch)
    record = session.record
    with recorded_scan(session) as report:
        survey = Survey(settings, Options(Mode.DRIFT), record)
        async with connect(settings, record.note, survey.site) as reached:
            target = await reached.target(record.warn)
            kept = await session.enter(target.host)
            added = [str(item) for item, one in record.state.additions.items() if one.reported_by]
            if accepts and added:
                words = f"Accepted as part of the host: {some(added, 10)}."
                record.add(events.AdditionsAccepted(actor=Actor.PERSON, text=words))
            with comparing(record, report):
                rules = await survey.scan(target, kept, as_evidence=True)
            # A package, a unit or a kernel value has no lines to show, so ask the scanner why.
            unexplained = [
                r
                for r, worse in report.worse.items()
                if not (worse.files or worse.reason or worse.offenders)
            ]
            for rule_id in unexplained[:_MOST_DIAGNOSED]:
                with contextlib.suppress(ScanError):
                    unmet = (await target.scanner.unmet(rules[rule_id])).nearest
                    said = (" ".join([one.need, *map(str, one.offenders[:3])]) for one in unmet[:3])
                    report.worse[rule_id].reason = "; ".join(said) or None
    return report
