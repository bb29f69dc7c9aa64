"""What a trial does on a run's host, over SSH, and how its evidence goes into a change."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gemma_forge import text
from gemma_forge.engine.trial import Evidence
from gemma_forge.protocol.faults import FaultKind
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import Differences
from gemma_forge.record import events
from gemma_forge.record.change import Change, FixRun
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices
from gemma_forge.remediation.change.measurement import Measurement, measure, only_writer
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.target import Target
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.scap.scanning import check_costs

OUTPUT_TOKENS = 1000
WATCH_SECONDS = 1  # between two looks at the app, while a change is open
NO_STATUS = -1  # the fix was started, and its end was not seen


def with_evidence(change: Change, evidence: Evidence[FixRun, Measurement, Health]) -> Change:
    runs, scan = dict(evidence.runs), evidence.scan
    if fix := evidence.unfinished:
        runs |= dict.fromkeys(fix.rule_ids, FixRun(fix.script, NO_STATUS, "", False, ()))
    first_harm = evidence.first_harm or (scan and scan.blamed) or _only_fix_of_a_unit(evidence)
    found = replace(
        change.evidence,
        runs=runs,
        dropped=evidence.dropped,
        overridden=evidence.overridden,
        first_harm=first_harm,
        health=evidence.probes,
        overreach=evidence.overreach,
    )
    if not scan:
        return replace(change, evidence=found)
    found = replace(
        found,
        differences=scan.differences,
        diffs=scan.diffs,
        results=scan.results,
        enforcement=scan.enforcement,
        pending_reboot=scan.pending_reboot,
        regressed=scan.regressed,
        conflicts=scan.conflicts,
        fault=scan.fault,
    )
    return replace(change, evidence=found)


def _only_fix_of_a_unit(evidence: Evidence[FixRun, Measurement, Health]) -> str | None:
    """For a service that would start in a new way."""
    runs = {key: run for key, run in evidence.runs.items() if key not in evidence.dropped}
    units = evidence.probes.units_with(FaultKind.NEW_START) if evidence.probes else []
    names = {name for unit in units for name in (unit, f"{unit}.d")}
    return only_writer(runs, lambda path: not names.isdisjoint(path.split("/")))


def _so_far(moved: asyncio.Task[Differences]) -> Differences:
    return moved.result() if moved.done() and not moved.exception() else Differences()


class RemoteHost:
    def __init__(self, change: Change, worklist: Worklist, target: Target, record: Record) -> None:
        self.left_in_place: tuple[str, ...] = ()  # by its restores
        self._change = change
        self._worklist = worklist
        self._target = target
        self._host, self._prober = target.host, target.prober
        self._record = record
        self._outage: Health | None = None  # the harm that ends the change
        self._is_thinned = False  # since the last scan, only plain files have gone back
        self._is_suspected = not worklist.batches.suspects.isdisjoint(change.rule_ids)

    async def begin(self) -> None:
        try:
            with self._record.timed(Activity.PROBES):
                await self._prober.remember()
        except ConnectionLostError:
            await self.restore()
            await self._prober.remember()
        await self._checkpoint()

    async def take_out(self, useless: Sequence[str], scripts: Sequence[str]) -> bool:
        with self._record.timed(Activity.RESTORES):
            self._is_thinned = await self._host.take_out(scripts)
            if self._is_thinned:
                self._outage = None
                self._record.note(f"Took out what did not work: {text.some(useless, 4)}.")
        return self._is_thinned

    async def start_over(self, useless: Sequence[str]) -> None:
        self._record.note(f"Applying again without what did not work: {text.some(useless, 4)}.")
        await self.restore()
        await self._checkpoint()

    async def run_fix(self, fix: Fix) -> FixRun:
        demand = self._record.state.demand_of(self._change, self._rules_of(fix))
        with self._record.timed(Activity.FIXES):
            done = await self._host.run_fix(fix.script, source=fix.source, demand=demand)
        output, complained = text.shorten(done.output, OUTPUT_TOKENS), bool(done.stderr.strip())
        found = (
            done.touched,
            tuple(map(FileDiff.of, done.changed_files)),
            done.side_effects,
            done.unloaded,
        )
        return FixRun(fix.script, done.status, output, complained, *found)

    def _rules_of(self, fix: Fix) -> Sequence[str]:
        """One script may serve several rules."""
        if not fix.is_ready:
            return fix.rule_ids
        scripts = {r: [f.script for f in self._worklist[r].fixes] for r in self._change.applied}
        return [*fix.rule_ids, *(r for r, known in scripts.items() if fix.script in known)]

    async def is_harmed_after(self, run: FixRun) -> bool:
        """Ask the app. A batch that is known to hold a harmful fix gets all the probes."""
        if self._is_suspected:
            health = await self._probe(run.touched)
            self._outage = health if health.failed else None
        else:
            with self._record.timed(Activity.PROBES):
                await self.look_for_outage()
        return self.is_beyond_saving

    async def look_for_outage(self) -> None:
        self._outage = await self._prober.outage()

    @property
    def is_beyond_saving(self) -> bool:
        return bool(self._outage)

    async def scan(self, so_far: Evidence[FixRun, Measurement, Any]) -> Measurement:
        if self._outage:
            return Measurement()
        earlier = so_far.scan.results if so_far.scan and self._is_thinned else {}
        known = {r: one for r, one in earlier.items() if check_costs.asks_systemd(r)}
        self._is_thinned = False
        with self._record.timed(Activity.CHECKS):
            change, unloaded = with_evidence(self._change, so_far), self._record.state.unloaded()
            moved = asyncio.create_task(self._host.differences())

            async def measure_unless_down() -> Measurement:
                await asyncio.wait([moved])
                if outage := await self._prober.outage_on_host():
                    self._outage = outage
                    return Measurement(_so_far(moved))
                return await measure(change, self._worklist, self._target, unloaded, moved, known)

            return await self._unless_url_is_down(asyncio.create_task(measure_unless_down()), moved)

    async def _unless_url_is_down(
        self, measuring: asyncio.Task[Measurement], moved: asyncio.Task[Differences]
    ) -> Measurement:
        """Keep asking the app's URL beside the scan, and cut the scan short if it is down."""
        try:
            while not (outage := await self._prober.url_outage(lambda: _so_far(moved).may_cut_off)):
                if (await asyncio.wait([measuring], timeout=WATCH_SECONDS))[0]:
                    return measuring.result()
            self._outage = outage
            return measuring.result() if measuring.done() else Measurement(_so_far(moved))
        finally:
            for task in (measuring, moved):
                task.cancel()
            await asyncio.gather(measuring, moved, return_exceptions=True)

    async def probe(self, unloaded: Measurement | None) -> Health:
        if self._outage:
            return await self._prober.with_units(self._outage)
        return await self._probe(unloaded.differences.files if unloaded else ())

    async def restore(self) -> None:
        def say(words: str) -> None:
            self._record.add(events.Note(actor=Actor.INTERLOCK, text=words))

        self._outage = None
        try:
            with self._record.timed(Activity.RESTORES):
                await self._host.restore_when_reachable(say)
        finally:
            told = await notices.tell(self._host, self._record)
            self.left_in_place += tuple(notice.path for notice in told if notice.left)
        if self._host.boot != self._record.state.boot:
            self._record.add(events.Booted(boot=self._host.boot))

    async def _checkpoint(self) -> None:
        with self._record.timed(Activity.CHECKPOINTS):
            await self._host.checkpoint()

    async def _probe(self, changed_paths: Sequence[str]) -> Health:
        with self._record.timed(Activity.PROBES):
            if changed_paths:
                with contextlib.suppress(HelperError):  # the probes will say what is wrong
                    await self._host.load_configuration(changed_paths)
            return await self._prober.check()
