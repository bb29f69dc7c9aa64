"""`remediate --dry-run`: the plan, with no model, no change and no record."""

import contextlib

from gemma_forge.record.enums import Status
from gemma_forge.record.store import Listener, Record
from gemma_forge.remediation.planning import plan
from gemma_forge.run import connection
from gemma_forge.run.options import Options
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.run.summary import Summary
from gemma_forge.run.survey import Survey
from gemma_forge.settings import Settings


async def dry_run(
    settings: Settings, options: Options, watch: Listener
) -> tuple[Summary, SavedPlan]:
    with contextlib.closing(Record(settings.state_dir, watch, dry=True)) as record:
        survey = Survey(settings, options, record)
        record.begin(options.as_event(settings.target_name))
        reached = connection.with_target(settings, record.note)
        async with connection.open_target(reached, record.warn, survey.site) as target:
            await survey.check_input(target)
            kept = await target.host.kept()
            record.identify(connection.identified(await target.host.identity(), kept))
            worklist = await survey.take(target, kept)
    summary = Summary(run_id="", mode=options.mode, status=Status.COMPLETE)
    summary = summary.with_results(record.state, record.run, list(worklist.tasks))
    return summary, SavedPlan.of(plan.rehearse(worklist, record), record.state, record.run)
