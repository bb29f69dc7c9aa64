"""`remediate --dry-run`: work out the plan, with no model, twin, change or record."""

from gemma_forge.record.enums import RunStatus
from gemma_forge.record.store import EventListener, Record
from gemma_forge.remediation.planning import plan
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.run.connection import connect
from gemma_forge.run.forecast import making
from gemma_forge.run.options import Options
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.summary import Summary
from gemma_forge.run.survey.survey import Survey
from gemma_forge.settings import Settings


async def dry_run(
    settings: Settings, options: Options, watch: EventListener
) -> tuple[Summary, SavedPlan]:
    given = options.as_event(settings.target_name)
    session = Session(settings.state_dir, given, CommandAccess.DRY_RUN, watch)
    with session.recorded() as record:
        survey = Survey(settings, options, record)
        async with connect(settings, record.note, survey.site) as reached:
            target = await reached.target(record.warn)
            await survey.check_input(target)
            kept = await session.enter(target.host)
            worklist = await survey.take(target, kept)
            summary = _summary(record, worklist, options)  # before predicting pretends any result
            steps = plan.predict_steps(worklist, record)
            forecast = await making.forecast(steps, worklist, target.host, record.state)
    return summary, SavedPlan.of(steps, record.state, record.run, summary, forecast)


def _summary(record: Record, worklist: Worklist, options: Options) -> Summary:
    summary = Summary(run_id="", mode=options.mode, status=RunStatus.COMPLETE)
    summary = summary.with_results(record.state, record.run, list(worklist.tasks), record.state_dir)
    return summary.model_copy(update={"rehearsal": False})  # a dry run boots no twin
