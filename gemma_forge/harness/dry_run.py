"""`remediate --dry-run`: the plan, with no model, no change and no record."""

from collections.abc import Callable

from gemma_forge.harness import preflight
from gemma_forge.harness.options import Options
from gemma_forge.harness.summary import Status, Summary
from gemma_forge.harness.survey import Survey
from gemma_forge.record.events import Event
from gemma_forge.record.store import Record
from gemma_forge.remediation import plan
from gemma_forge.remediation.plan import Step
from gemma_forge.scap.results import counts
from gemma_forge.settings import Settings
from gemma_forge.target.probes import Prober


async def dry_run(
    settings: Settings, options: Options, watch: Callable[[Event], None]
) -> tuple[Summary, list[Step]]:
    record = Record(settings.state_dir, watch)  # never begun, so it writes nothing
    summary = Summary(run_id="", mode=options.mode, status=Status.COMPLETE)
    try:
        survey = Survey(settings, options, record)
        settings = preflight.with_target(settings, record.note)
        async with preflight.open_scanner(settings) as scanner:
            await survey.check_input(scanner)
            ledger, scan = await survey.take(scanner, Prober(scanner.host, settings))
    finally:
        record.end(summary.status, summary)
    summary.before = counts(scan.results)
    summary.take_outcomes(ledger)
    return summary, plan.rehearse(ledger)
