"""One run of `remediate`, from the first check to the last scan."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable

from gemma_forge import text
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.harness import loop, preflight, telemetry
from gemma_forge.harness.driver import Driver, Work
from gemma_forge.harness.options import Options
from gemma_forge.harness.summary import Mode, Status, Summary
from gemma_forge.harness.survey import Survey
from gemma_forge.record import past, reading
from gemma_forge.record.events import Actor, Event, Kind, Phase
from gemma_forge.record.store import Record
from gemma_forge.remediation import notices, resume
from gemma_forge.remediation.approval import Approvals, Ask
from gemma_forge.remediation.operations import Operations
from gemma_forge.scap.results import Results, counts
from gemma_forge.scap.scanner import Scanner
from gemma_forge.settings import Settings
from gemma_forge.target.probes import Prober

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Run:
    """`summary` holds what is known even when `execute` raises."""

    def __init__(
        self,
        settings: Settings,
        options: Options,
        watch: Callable[[Event], None],
        approver: Callable[[], Ask],
    ) -> None:
        self._settings = settings
        self._watch = watch
        self._started = time.monotonic()
        self._interrupted = False
        self._first_results: Results = {}
        self._past = (
            past.to_resume(settings.state_dir, settings.target_name) if options.resume else None
        )
        self._options = options.resuming(self._past) if self._past else options
        self._ask = approver() if self._options.approve else None
        run_id = self._past.run_id if self._past else None
        self._record = Record(settings.state_dir, self._hear, run_id)
        self._survey = Survey(settings, self._options, self._record)
        self.summary = Summary(run_id=self._record.run_id, mode=self._options.mode)

    def _begin(self) -> None:
        options = self._options
        self._record.begin(options.mode, self._settings.target_name, **options.to_record())

    async def execute(self) -> None:
        try:
            with telemetry.traced(self._record.run_id, self._record.note):
                await self._execute()
        except ForgeError as error:
            self.summary.status, self.summary.error = Status.FAILED, str(error)
            raise
        except (KeyboardInterrupt, asyncio.CancelledError):
            self.summary.status = Status.STOPPED
            raise
        finally:
            self.summary.seconds = round(self.summary.seconds + time.monotonic() - self._started, 1)
            self._record.end(self.summary.status, self.summary)
        if self._interrupted:
            raise ForgeError("The run was interrupted. No change is open.", "Go on with --resume.")

    async def _execute(self) -> None:
        if not self._past:
            self._begin()
        driver: Driver = loop.driver
        if self._options.mode is Mode.AGENTS:
            from gemma_forge.harness import ralph  # ADK takes seconds to import

            driver = await ralph.driver(self._settings, self._record)
        settings = preflight.with_target(self._settings, self._record.note)
        self._started = time.monotonic()
        async with preflight.open_scanner(settings) as scanner:
            operations = await self._prepare(settings, scanner)
            surveyed = time.monotonic() - self._started
            ledger = operations.ledger
            if any(not ledger[rule_id].blocked for rule_id in ledger.open_rules()) or (
                operations.may_reboot and ledger.wants_reboot(scanner.host.boot)
            ):
                await self._work(operations, driver, surveyed)
            else:
                operations.finished = True
                self.summary.take_outcomes(operations.ledger)
        self.summary.status = Status.COMPLETE if operations.finished else Status.STOPPED

    async def _work(self, operations: Operations, driver: Driver, surveyed: float) -> None:
        try:
            async with driver(operations) as (models, work):
                self._started = time.monotonic() - surveyed  # set-up is not the run's time
                self.summary.models = models
                self._announce(operations.scanner)
                # A hardened host scans more slowly, and a restore may come first.
                await self._supervise(operations, work, last_scan_seconds=2 * surveyed)
        finally:
            self.summary.take_outcomes(operations.ledger)

    async def _prepare(self, settings: Settings, scanner: Scanner) -> Operations:
        await self._survey.check_input(scanner)
        await scanner.host.claim(self._record.note, resuming=self._options.resume)
        if self._past:
            self._begin()
            self.summary.take_costs(self._past)
            earlier = reading.find(settings.state_dir, self._past.run_id).events()
            self.summary.copies += notices.recorded(earlier)
            self._record.note(f"Going on with run {self._past.run_id}.")
        await notices.tell(scanner.host, self._record)
        prober = Prober(scanner.host, settings)
        ledger, scan = await self._survey.take(scanner, prober)
        first = (
            await resume.replay(self._past, ledger, scanner.host, self._record)
            if self._past
            else None
        )
        self._first_results = first or scan.results
        self.summary.before = counts(self._first_results)
        operations = Operations(ledger, scanner, prober, self._record)
        operations.may_reboot = self._options.allow_reboot
        operations.approvals = Approvals(self._ask, self._record)
        operations.record_scan(scan.arf)
        return operations

    def _announce(self, scanner: Scanner) -> None:
        names = self.summary.model_names()
        self._record.event(
            Actor.HARNESS,
            Kind.START,
            f"Run {self._record.run_id}, with {f'the model {names}' if names else 'no model'}.",
            models=self.summary.models,
            content=scanner.datastream,
            identity=scanner.identity,
            profile=scanner.profile,
            rules=self._options.scope.rules,
        )

    async def _supervise(
        self, operations: Operations, work: Work, last_scan_seconds: float
    ) -> None:
        """However the work ends, no change stays open, and the scanner has the last word."""
        seconds = None
        if self._options.max_minutes is not None:
            spent = time.monotonic() - self._started
            seconds = self._options.max_minutes * 60 - spent - last_scan_seconds
        task = asyncio.create_task(work)
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, task)
        stopped = asyncio.create_task(operations.approvals.stopped.wait())
        await asyncio.wait([task, stopped], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        task.cancel()
        await asyncio.wait([task])
        why = "The run failed."
        if operations.approvals.stopped.is_set():
            self._record.event(Actor.PERSON, Kind.STOP, "The administrator stopped the run.")
        elif task.cancelled():
            why = "The run was interrupted." if self._interrupted else "The time is up."
            self._record.event(Actor.INTERLOCK, Kind.STOP, why)
        if operations.open_change:
            await operations.revert(Actor.INTERLOCK, why)
        failure = None if task.cancelled() else task.exception()
        if failure:
            with contextlib.suppress(ForgeError):  # the first failure is the one to tell
                await self._last_scan(operations)
            raise failure
        await self._last_scan(operations)
        with self._record.timed(Phase.PROBES):
            health = await operations.prober.check()
        self._record.event(Actor.HARNESS, Kind.HEALTH, str(health), probes=health.probes)
        if health.failed:
            raise HostNeedsPersonError(
                f"The host is unhealthy at the end of the run: {health}.",
                "Look at the host now. The run's record has every change that was kept.",
            )

    async def _last_scan(self, operations: Operations) -> None:
        if not self._interrupted:
            await operations.full_scan()
        if new := operations.ledger.new_outside_scope(self._first_results):
            self._record.note(
                f"Warning: outside the selection, the run brought {text.count(len(new), 'finding')}"
                f": {text.some(new, 10)}."
            )

    def _interrupt(self, task: asyncio.Task[None]) -> None:
        self._interrupted = True
        task.cancel()
        self._record.note("Stopping. An open change is restored first.")

    def _hear(self, event: Event) -> None:
        if event.kind is Kind.MODEL_REPLY:
            self.summary.model_calls += 1
            self.summary.tokens.prompt += int(str(event.data["prompt_tokens"]))
            self.summary.tokens.completion += int(str(event.data["completion_tokens"]))
        elif event.kind is Kind.COPY:
            self.summary.copies += notices.recorded([event])
        self._watch(event)
