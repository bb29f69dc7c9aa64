"""`remediate`: one run, from the first check to the last scan."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable, Sequence

from gemma_forge import text
from gemma_forge.errors import ForgeError, HostNeedsPersonError, UsageError
from gemma_forge.harness import loop
from gemma_forge.harness.driver import Driver, Work
from gemma_forge.protocol.messages.session import ReadIdentity
from gemma_forge.protocol.messages.undo import ListKept
from gemma_forge.protocol.wording import some
from gemma_forge.record import events, reading
from gemma_forge.record.enums import Activity, Actor, Mode, RunStatus
from gemma_forge.record.run import RunState
from gemma_forge.record.storage import database
from gemma_forge.record.store import EventListener
from gemma_forge.remediation.change.approval import Approvals, Ask
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.rehearsing.rehearser import Rehearser, new_twins
from gemma_forge.remediation.target import Target, record_probes
from gemma_forge.run import connection, next_steps, proposals, telemetry
from gemma_forge.run.connection import connect
from gemma_forge.run.next_steps import Step
from gemma_forge.run.options import Options
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.summary import Summary
from gemma_forge.run.survey.survey import Survey
from gemma_forge.run.twin_settings import twin_settings
from gemma_forge.settings import Settings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def run_to_resume(settings: Settings, say: Callable[[str], None]) -> RunState:
    """Find the host's latest run. One that was refused before its first scan does not count."""
    state_dir, name = settings.state_dir, settings.target_name
    database.check(state_dir)
    runs: list[RunState] = []
    if reading.all_runs(state_dir):
        async with connect(settings, say) as reached:
            host = reached.host
            found = connection.identified(
                await host.ask(ReadIdentity()), await host.ask(ListKept())
            )
        on_host = reading.state_of_machine(state_dir, name, found).runs.values()
        runs = [run for run in on_host if run.options.mode.remediates and not run.was_refused]
    if not runs:
        raise UsageError(
            f"The record in {state_dir} has no run on {name} to resume.",
            "Check FORGE_TARGET and FORGE_STATE_DIR, or start a new run without --resume.",
        )
    return runs[-1]


class Run:
    """One run of `remediate`. `summary` holds what is known even when `execute` raises."""

    def __init__(
        self,
        settings: Settings,
        options: Options,
        watch: EventListener,
        approver: Callable[[], Ask],
        resumed: RunState | None = None,
    ) -> None:
        self._settings = settings
        self._options = options.resuming(resumed.options) if resumed else options
        ask = approver() if self._options.approve else None
        self._session = Session(
            settings.state_dir,
            self._options.as_event(settings.target_name),
            CommandAccess.CHANGE,
            watch,
            resumed_id=resumed.id if resumed else None,
        )
        self._record = self._session.record
        self._approvals = Approvals(ask, self._record)
        self._survey = Survey(settings, self._options, self._record)
        self._earlier_seconds = resumed.clock if resumed else 0.0
        self._started = time.monotonic()
        self._interrupted = False
        self._rule_order: Sequence[str] = ()
        run_id = self._record.run_id
        self.summary = Summary(run_id=run_id, mode=self._options.mode, status=RunStatus.FAILED)

    async def execute(self) -> None:
        with (
            self._session.recorded(self._summarise, self._seconds) as record,
            telemetry.traced(record.run_id, record.warn),
        ):
            await self._execute()
        if self._interrupted:
            raise ForgeError("The run was interrupted. No change is open.", "Go on with --resume.")

    def next_steps(self, failure: BaseException | None) -> list[Step]:
        """List what a person should do, now that `execute` has ended or raised this failure."""
        return next_steps.after_run(self.summary, self._record.state, self._record.run, failure)

    def _seconds(self) -> float:
        return round(self._earlier_seconds + time.monotonic() - self._started, 1)

    def _summarise(self, ended: events.RunEnded) -> Summary:
        record = self._record
        ending = {"status": ended.status, "error": ended.error, "seconds": ended.seconds}
        self.summary = self.summary.model_copy(update=ending)
        if record.has_begun:
            self.summary = self.summary.with_results(
                record.state, record.run, self._rule_order, record.state_dir
            )
        return self.summary

    async def _execute(self) -> None:
        """Survey the host, let the agents or the fixed policy work, and probe it at the end."""
        record = self._record
        driver: Driver = loop.driver
        if self._options.mode is Mode.AGENTS:
            from gemma_forge.harness import agent_driver  # ADK takes seconds to import

            driver = await agent_driver.driver(self._settings, record)
        async with connect(self._settings, record.note, self._survey.site) as reached:
            self._started = time.monotonic()  # booting the lab is not the run's time
            target = await reached.target(record.warn)
            worklist = await self._prepare(target)
            settings = twin_settings(reached.settings, reached.site)
            rehearser = Rehearser(worklist, target, record, new_twins(target.host, settings))
            operations = Operations(
                worklist,
                target,
                record,
                self._approvals,
                may_reboot=self._options.allow_reboot,
                rehearser=rehearser if self._options.rehearsal else None,
            )
            if self._options.scope.drifted and not (record.run.selected or record.state.additions):
                scans = sum(bool(run.first_results) for run in record.state.runs.values())
                unknown = "The record has no earlier scan of this host to compare with."
                record.note("Nothing has drifted on this host." if scans > 1 else unknown)
            if not (self._may_have_work(worklist) or operations.will_reboot):
                return
            surveyed = time.monotonic() - self._started
            async with driver(operations) as (models, work):
                self._started = time.monotonic() - surveyed  # set-up is not the run's time
                self._announce(list(models.items()))
                # Leave twice the survey's time for the last scan: a hardened host scans more
                # slowly, and a restore may come first.
                whole = self._after_rehearsal(work, rehearser)
                await self._supervise(operations, whole, last_scan_seconds=2 * surveyed)
                await self._compare_with_start(target)
        if not operations.finished:
            self._session.note_work_left()

    async def _prepare(self, target: Target) -> Worklist:
        """Claim and survey the host, and return the rules to work on."""
        record, options = self._record, self._options
        await self._survey.check_input(target)
        kept = await self._session.enter(target.host)
        if options.plan:
            options.plan.check_host(record.state)
            if not options.retry:
                options.plan.check_undos(record.state)
            record.note(f"Applying the plan {options.plan.digest}.")
        if options.proposal:
            proposals.check_host(record.state, options.proposal)
            record.note(f"Applying the proposal {options.proposal}.")
        worklist = await self._survey.take(target, kept)
        # A resumed run finds its own units running. They are not the host's work, so one that does
        # not outlast a reboot must not cost the run its fixes.
        target.prober.count_as_new(record.run.started_units)
        self._rule_order = list(worklist.tasks)
        return worklist

    def _may_have_work(self, worklist: Worklist) -> bool:
        """Tell whether an open rule is not blocked, or a Worker may get around its block."""
        has_worker_and_twin = self._options.mode is Mode.AGENTS and self._options.rehearsal
        return any(
            not task.blocked or (has_worker_and_twin and task.state.selection.in_use)
            for task in (worklist[rule_id] for rule_id in worklist.open_rules())
        )

    async def _after_rehearsal(self, work: Work, rehearser: Rehearser) -> None:
        with contextlib.closing(work):  # it never begins if the rehearsal fails
            if self._options.rehearsal and rehearser.worklist.open_rules():
                await rehearser.rehearse_ready_fixes()
            await work

    def _announce(self, models: Sequence[tuple[str, str]]) -> None:
        run, names = self._record.run, ", ".join(dict.fromkeys(name for _, name in models))
        started = events.WorkStarted(
            text=f"Run {run.id}, with {f'the model {names}' if names else 'no model'}.",
            models=dict(models),
        )
        self._record.add(started)

    async def _supervise(
        self, operations: Operations, work: Work, last_scan_seconds: float
    ) -> None:
        """Wait until the work ends, the time is up, or a person or a signal stops it.

        However it ends, an open change is reverted. Unless a signal came, the last scan follows.
        """
        seconds = None
        if self._options.max_minutes is not None:
            spent = time.monotonic() - self._started
            seconds = self._options.max_minutes * 60 - spent - last_scan_seconds
        task = asyncio.create_task(work)
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, task)
        stopped = asyncio.create_task(self._approvals.stopped.wait())
        await asyncio.wait([task, stopped], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        task.cancel()
        await asyncio.wait([task])
        why = "The run failed."
        if self._approvals.stopped.is_set():
            said = "The administrator stopped the run."
            self._record.add(events.WorkStopped(actor=Actor.PERSON, text=said))
        elif task.cancelled():
            why = "The run was interrupted." if self._interrupted else "The time is up."
            self._record.add(events.WorkStopped(actor=Actor.INTERLOCK, text=why))
        if operations.open_change:
            await operations.revert(Actor.INTERLOCK, why)
        failure = None if task.cancelled() else task.exception()
        if failure:
            with contextlib.suppress(ForgeError):  # the first failure is the one to tell
                await self._last_scan(operations)
            raise failure
        await self._last_scan(operations)

    async def _last_scan(self, operations: Operations) -> None:
        """Scan the whole profile, and warn of new findings outside the selection."""
        if not self._interrupted:
            await operations.full_scan()
        if new := operations.worklist.new_outside_selection():
            findings = text.count(len(new), "finding")
            is_unsure = any(operations.worklist[r].state.has_drifted for r in new)
            cause = "the run, or drift before it," if is_unsure else "the run"
            self._record.warn(
                f"outside the selection, {cause} brought {findings}: {some(new, 10)}."
            )

    async def _compare_with_start(self, target: Target) -> None:
        """Probe the host, and raise if it works less well than when the run began."""
        with self._record.timed(Activity.PROBES):
            health = await target.prober.check_against_start()
        await record_probes(health, target.prober, self._record)
        if health.failed:
            raise HostNeedsPersonError(
                f"The host is unhealthy at the end of the run: {health}.",
                "Look at the host now. The run's record has every change that was kept.",
            )

    def _interrupt(self, task: asyncio.Task[None]) -> None:
        self._interrupted = True
        task.cancel()
        self._record.note("Stopping. An open change is restored first.")
