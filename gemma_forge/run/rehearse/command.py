"""Take `rehearse` from the survey of the host to its summary and its plan."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gemma_forge.engine.rehearsal.twin import NoTwinError, Twin
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.harness.driver import Driver
from gemma_forge.protocol.fix import Fix
from gemma_forge.record import events
from gemma_forge.record.enums import Actor, Mode, RunStatus
from gemma_forge.record.store import EventListener
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.target import Target
from gemma_forge.remote import twins
from gemma_forge.run.connection import connect
from gemma_forge.run.forecast.preview import Preview
from gemma_forge.run.options import Options
from gemma_forge.run.rehearse import outcomes, planning, twin_run
from gemma_forge.run.rehearse.twin_run import TwinRun
from gemma_forge.run.remediate import STOP_SIGNALS
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.summary import Summary
from gemma_forge.run.survey.survey import Survey
from gemma_forge.run.twin_settings import twin_settings
from gemma_forge.settings import Settings

if TYPE_CHECKING:
    from gemma_forge.harness.adk_runner import RunAgent

_WITHOUT_A_TWIN = "`remediate --dry-run` shows the fixes without trying them."
_UNCHANGED = "The host is unchanged, and the twin is gone."


@dataclass(frozen=True)
class Rehearsed:
    """What has come of `rehearse`."""

    summary: Summary
    plan: SavedPlan | None = None  # None if the time was up before the ready fixes were through
    models_scripts: Sequence[Fix] = ()  # those that the plan holds


class RehearseCommand:
    """One `rehearse`. Its options must be those of a dry run.

    `adk_app` runs the loop inside an application of ADK's. The agents then apply the ready fixes
    too, as in a run, and signals are left to that application. `with_diffs` runs the plan on the
    twin once more at the end, to learn what each of its changes does.
    """

    def __init__(
        self,
        settings: Settings,
        options: Options,
        watch: EventListener,
        adk_app: "RunAgent | None" = None,
        *,
        with_diffs: bool = False,
    ) -> None:
        self._with_diffs = with_diffs
        self._preview: Preview | None = None
        self._adk_app = adk_app
        self._settings = settings
        self._options = options
        self._watch = watch
        given = options.as_event(settings.target_name)
        self._session = Session(settings.state_dir, given, CommandAccess.TWIN, watch)
        self._record = self._session.record
        self._started = time.monotonic()
        self._run: TwinRun | None = None  # once the ready fixes are through

    async def execute(self) -> Rehearsed:
        with self._session.recorded() as record:
            survey = Survey(self._settings, self._options, record)
            driver = await self._agents()
            async with connect(self._settings, record.note, survey.site) as reached:
                self._started = time.monotonic()  # booting the lab is not the run's time
                target = await reached.target(record.warn)
                await survey.check_input(target)
                worklist = await survey.take(target, await self._session.enter(target.host))
                try:
                    settings = twin_settings(reached.settings, reached.site)
                    async with twins.of(target.host, settings) as twin:
                        status = await self._supervise(twin, worklist, target, driver)
                except NoTwinError as error:
                    raise ForgeError(error.cause, f"{error.cure} {_WITHOUT_A_TWIN}") from error
                except HostNeedsPersonError as error:  # it speaks of the twin
                    raise ForgeError(f"On the twin: {error.cause}", _UNCHANGED) from error
                return await self._results(worklist, target, status)

    async def _agents(self) -> Driver | None:
        """Check the models' servers and return the agents' driver, or None under --no-model."""
        if self._options.mode is not Mode.AGENTS:
            return None
        from gemma_forge.harness import adk_runner, agent_driver  # ADK takes seconds to import

        run = self._adk_app or adk_runner.run_to_end
        return await agent_driver.driver(self._settings, self._record, run)

    async def _supervise(
        self, twin: Twin, worklist: Worklist, target: Target, driver: Driver | None
    ) -> RunStatus:
        """Work until all is done, the time is up, or a signal comes.

        Nothing has to be restored then, since the twin is thrown away.
        """
        loop, minutes = asyncio.get_running_loop(), self._options.max_minutes
        deadline = None if minutes is None else self._started + minutes * 60
        limit = asyncio.timeout_at(deadline)

        async def work() -> RunStatus:
            async with limit:
                status = await self._work(twin, worklist, target, driver, limit)
                if self._run and self._with_diffs:
                    self._preview = await planning.preview(worklist, self._record, self._run)
                return status

        task = asyncio.create_task(work())
        if self._adk_app:
            return await task  # which is cancelled along with this one
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if task.cancelled():
            raise ForgeError("The rehearsal was interrupted.", _UNCHANGED)
        if isinstance(task.exception(), TimeoutError) and limit.expired():
            self._record.add(events.WorkStopped(actor=Actor.INTERLOCK, text="The time is up."))
            return RunStatus.STOPPED
        return task.result()

    async def _work(
        self,
        twin: Twin,
        worklist: Worklist,
        target: Target,
        driver: Driver | None,
        limit: asyncio.Timeout,
    ) -> RunStatus:
        """Rehearse the ready fixes, and let the agents work on what they leave open."""
        run = self._run = await twin_run.begin(
            twin, worklist, target, self._record, self._watch, keeps_ready_fixes=not self._adk_app
        )
        if not (driver and run.has_work_left):
            run.defer_the_rest()
            return RunStatus.COMPLETE
        operations = await run.operations()
        deadline, paused = limit.when(), time.monotonic()
        limit.reschedule(None)  # starting a model is not the run's time
        async with driver(operations) as (models, work):
            set_up = time.monotonic() - paused
            self._started += set_up
            limit.reschedule(None if deadline is None else deadline + set_up)
            names = ", ".join(dict.fromkeys(models.values()))
            said = f"The agents go on with the twin, with the model {names}."
            run.record.add(events.WorkStarted(text=said, models=dict(models.items())))
            await work
        return RunStatus.COMPLETE if operations.finished else RunStatus.STOPPED

    async def _results(self, worklist: Worklist, target: Target, status: RunStatus) -> Rehearsed:
        record, run = self._record, self._run
        seconds = round(time.monotonic() - self._started, 1)
        summary = Summary(run_id="", mode=self._options.mode, status=status, seconds=seconds)
        if not run:
            order = list(worklist.tasks)
            return Rehearsed(
                summary.with_results(record.state, record.run, order, record.state_dir)
            )
        summary = outcomes.with_results(summary, record.state, run)
        plan = await planning.plan_for_host(
            worklist, target.host, record, run, summary.rules, self._preview
        )
        scripts = [fix for fix in planning.models_scripts(run) if fix.rule_ids[0] in plan.scripts]
        return Rehearsed(summary, plan, scripts)
