"""Rehearse fixes on the twin, and leave out those that break a workload or do not last.

1. Boot the untouched twin, exercise its workloads, and scan it. That is the baseline.
2. Run the fixes. A fix after which a port or a web server stops answering is left out at once.
3. Scan, and run the fixes of the rules that fail only now or fail still. Repeat until none is left.
4. Reboot, scan again, and exercise the workloads.
5. If one is broken, find the fix by bisection. Go back to before it, and go on at 2 without it.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.measurement import read_enforcement
from gemma_forge.engine.rehearsal import bisection
from gemma_forge.engine.rehearsal.results import Candidate, Effect, Findings, LeftOut
from gemma_forge.engine.rehearsal.timeline import Timeline
from gemma_forge.engine.rehearsal.twin import NoTwinError, Twin
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.inspection import SettingStatus
from gemma_forge.protocol.messages.twin import HOST_STATE
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import Workload, WorkloadKind

Scan = Callable[[Sequence[str]], Awaitable[Results]]  # of these rules, on the running twin

_SLOW_FIX_SECONDS = 1.0  # such a fix may have started a service, which goes on working
_MOST_FALSE_ALARMS = 2
_MOST_TRIES = 3
_UNSTEADY = Fault("sometimes fails on the same twin")


class Baseline(NamedTuple):
    """The untouched twin."""

    state: int  # after one boot, so that what only a first boot does is done
    workloads: tuple[Workload, ...]  # one with a fault is uncovered


async def take_baseline(twin: Twin) -> Baseline:
    """Boot the untouched twin, and find and exercise its workloads."""
    await twin.boot(HOST_STATE)
    return Baseline(await twin.save(), await twin.find_workloads())


class _Ending(NamedTuple):
    """How the twin stands after all fixes and a reboot."""

    lasting: Sequence[str] = ()  # rules that the fixes have closed
    lost: Sequence[str] = ()  # rules that they had closed before the reboot only
    broken: Sequence[Workload] = ()


class Rehearsal:
    """One rehearsal. The candidates come in the order in which their fixes run."""

    def __init__(
        self,
        twin: Twin,
        baseline: Baseline,
        candidates: Sequence[Candidate],
        scan: Scan,
        note: Callable[[str], None],
    ) -> None:
        self._twin = twin
        self._workloads = baseline.workloads
        self._candidates = candidates
        self._scan_on_twin = scan
        self._note = note
        self._timeline = Timeline(twin, baseline.state)
        self._false_alarms: Counter[int] = Counter()  # by workload
        self._watched = {one.number for one in self._covered()}  # asked after each fix
        self._wanted: list[Fix] = []  # every fix that has been due, in order
        self._left_out: list[LeftOut] = []

    async def run(self) -> Findings:
        self._wanted = self._next_fixes([one.rule_id for one in self._candidates if one.is_failing])
        if not self._wanted:
            return Findings(self._workloads, state=self._timeline.end_state)
        await self._timeline.boot(0)
        untouched = await self._scan([one.rule_id for one in self._candidates if one.is_failing])
        while (ending := await self._try_all()).broken:
            await self._go_back_to_before_the_harm(ending.broken)
        regained, state = await self._leave_out_what_a_boot_takes_back(ending.lost)
        # A rule may pass on the untouched twin, if that lacks what makes it fail on the host.
        closed = tuple(
            r for r in (*ending.lasting, *regained) if untouched.get(r) is not Result.PASS
        )
        passed = [fix for one in self._candidates for fix in one.fixes if self._has_passed(fix)]
        workloads = tuple(
            replace(one, fault=_UNSTEADY) if self._false_alarms[one.number] else one
            for one in self._workloads
        )
        return Findings(workloads, tuple(passed), tuple(self._left_out), closed, state)

    async def closes_all_without_harm(self) -> bool:
        """Tell whether the fixes close every rule and break nothing. No culprit is looked for."""
        rule_ids = [one.rule_id for one in self._candidates]
        self._wanted = self._next_fixes(rule_ids)
        await self._timeline.boot(0)
        ending = await self._try_all()
        return not ending.broken and set(ending.lasting) == set(rule_ids)

    async def _try_all(self) -> _Ending:
        """Take steps 2 to 4. If the twin ends by itself, go on from its last saved point."""
        tries = 1
        while True:
            try:
                return await self._reboot_and_exercise(await self._apply_until_none_is_left())
            except NoTwinError as error:
                if not (self._timeline.end and self._covered()):
                    raise
                return _Ending(broken=list(bisection.unbootable(self._covered(), error).values()))
            except HelperError:
                if tries == _MOST_TRIES:
                    raise
                tries += 1
                await self._timeline.cut(self._timeline.last_saved)

    # Steps 2 and 3

    async def _apply_until_none_is_left(self) -> list[str]:
        """Run the wanted fixes and all that follow from them. Return the rules that they close."""
        results: dict[str, Result] = {}
        to_scan = [one.rule_id for one in self._candidates]
        while True:
            for fix in self._wanted:
                if self._may_run(fix):
                    await self._apply(fix)
            await self._timeline.save_end()
            results.update(await self._scan(to_scan))
            to_scan = [rule_id for rule_id in to_scan if results.get(rule_id) is not Result.PASS]
            failing = [rule_id for rule_id in to_scan if results.get(rule_id) is Result.FAIL]
            if not (more := self._next_fixes(failing)):
                break
            self._wanted += more
        own = (one for one in self._candidates if one.is_failing or self._fix_run_for(one))
        return [one.rule_id for one in own if results.get(one.rule_id) is Result.PASS]

    def _next_fixes(self, rule_ids: Sequence[str]) -> list[Fix]:
        """Return each rule's first fix that has neither run nor been left out."""
        own = (one for one in self._candidates if one.rule_id in rule_ids)
        firsts = (next(filter(self._may_run, one.fixes), None) for one in own)
        return [fix for fix in firsts if fix]

    def _may_run(self, fix: Fix) -> bool:
        if self._has_run(fix) or any(one.fix.script == fix.script for one in self._left_out):
            return False
        own = (one for one in self._candidates if one.rule_id in fix.rule_ids)
        needs = {rule_id for one in own for rule_id in one.needs}
        needed = (one for one in self._candidates if one.rule_id in needs and one.is_failing)
        return all(any(not self._is_left_out(other) for other in one.fixes) for one in needed)

    async def _apply(self, fix: Fix) -> None:
        """Run one fix, and leave it out if it brings an outage twice."""
        timeline, point = self._timeline, self._timeline.end
        try:
            is_slow = await timeline.append(fix) > _SLOW_FIX_SECONDS
        except HelperError:
            is_slow = False  # it has ended the twin, which the next line finds
        if not (outage := await self._outage(self._watched, when_idle=is_slow)):
            return
        await timeline.cut(point)
        numbers = self._watched.intersection(one.number for one in outage)
        if not await self._outage(numbers, when_idle=False):
            effect = await self._traced(fix)
            again = await self._outage(numbers, when_idle=True)
            await timeline.boot(point)
            if again:
                self._leave_out(LeftOut(fix, again, effect))
                return
        self._watched -= numbers  # if an earlier fix is at fault, the bisection will find it
        await timeline.append(fix)

    async def _outage(self, numbers: Collection[int], *, when_idle: bool) -> tuple[Workload, ...]:
        """Return those of the workloads that no longer answer, or the twin if that has ended."""
        try:
            return await self._twin.outage(numbers, when_idle=when_idle)
        except HelperError as error:
            fault = Fault("ends when the fix runs", quote=error.reason)
            return (Workload(-1, "the whole twin", WorkloadKind.SERVICE, fault),)

    # Steps 4 and 5

    async def _reboot_and_exercise(self, passing: Sequence[str]) -> _Ending:
        if not self._timeline.end:
            return _Ending()
        await self._timeline.boot(self._timeline.end)
        results = await self._scan(passing)  # before the workloads, which write files of their own
        return _Ending(
            lasting=[rule_id for rule_id in passing if results.get(rule_id) is Result.PASS],
            lost=[rule_id for rule_id in passing if results.get(rule_id) is Result.FAIL],
            broken=await self._twin.broken([one.number for one in self._covered()]),
        )

    async def _go_back_to_before_the_harm(self, broken: Sequence[Workload]) -> None:
        """Leave out the fixes that break these workloads, and go back to before the first."""
        timeline = self._timeline
        names = some([one.name for one in broken], 3)
        self._note(f"On the twin, these no longer work: {names}. Looking for the fix at fault.")
        culprits = await bisection.culprits(broken, timeline, self._twin, self._note)
        for point, own in sorted(culprits.items()):
            await timeline.boot(point - 1)
            fix = timeline.fixes[point - 1]
            self._leave_out(LeftOut(fix, tuple(own), await self._traced(fix)))
        explained = {one.number for own in culprits.values() for one in own}
        self._false_alarms.update({one.number for one in broken} - explained)
        self._watched &= {one.number for one in self._covered()}
        await timeline.cut(min(culprits, default=timeline.end + 1) - 1)

    async def _leave_out_what_a_boot_takes_back(self, lost: Sequence[str]) -> tuple[list[str], int]:
        """Fix the lost rules again, and reboot. Leave out those lost again.

        A rule may also have been lost to a later fix, and then the second try lasts. Return such
        rules, and the twin's state after the second try.
        """
        own = (self._fix_run_for(one) for one in self._candidates if one.rule_id in lost)
        if not (fixes := [fix for fix in own if fix]):
            return [], self._timeline.end_state
        timeline, twin = self._timeline, self._twin
        await timeline.boot(timeline.end)
        for fix in fixes:
            await twin.run(fix)
        state = await twin.save()
        await twin.boot(state)
        results = await self._scan(lost)
        scripts = [fix.script for fix in timeline.fixes]
        for fix in fixes:
            if failing := tuple(r for r in fix.rule_ids if results.get(r) is Result.FAIL):
                await timeline.boot(scripts.index(fix.script))
                effect = await self._traced(fix)
                self._left_out.append(LeftOut(replace(fix, rule_ids=failing), (), effect))
        return [rule_id for rule_id in lost if results.get(rule_id) is Result.PASS], state

    # What the steps share

    def _covered(self) -> list[Workload]:
        """List the workloads to exercise. One false alarm may hide real harm, so it goes on."""
        own = (one for one in self._workloads if not one.fault)
        return [one for one in own if self._false_alarms[one.number] < _MOST_FALSE_ALARMS]

    def _has_run(self, fix: Fix) -> bool:
        return any(ran.script == fix.script for ran in self._timeline.fixes)

    def _is_left_out(self, fix: Fix) -> bool:
        same = (one.fix for one in self._left_out if one.fix.script == fix.script)
        return any(set(other.rule_ids) & set(fix.rule_ids) for other in same)

    def _has_passed(self, fix: Fix) -> bool:
        return self._has_run(fix) and not self._is_left_out(fix)

    def _fix_run_for(self, candidate: Candidate) -> Fix | None:
        return next(filter(self._has_run, reversed(candidate.fixes)), None)

    def _leave_out(self, found: LeftOut) -> None:
        """Leave a script out for every rule that has it."""
        own = (fix for one in self._candidates for fix in one.fixes)
        for fix in dict.fromkeys(fix for fix in own if fix.script == found.fix.script):
            self._left_out.append(replace(found, fix=fix))

    async def _traced(self, fix: Fix) -> Effect:
        with contextlib.suppress(HelperError):  # the fix has ended the twin
            return await self._twin.run_traced(fix)
        return Effect()

    async def _scan(self, rule_ids: Sequence[str]) -> Results:
        """Scan on the twin. A rule whose setting is overridden fails, as it would on the host.

        If a fix has broken the scanner, there are no results. The trial on the host will say so.
        """
        try:
            results = await self._scan_on_twin(rule_ids) if rule_ids else {}
        except ScanFailedError:
            return {}
        passing = (one for one in self._candidates if results.get(one.rule_id) is Result.PASS)
        specs = {one.rule_id: one.spec_on_twin for one in passing if one.spec_on_twin.wanted}
        readings = await read_enforcement(self._twin.link, specs, ()) if specs else {}
        overridden = (r for r, one in readings.items() if one.force is SettingStatus.OVERRIDDEN)
        return {**results, **dict.fromkeys(overridden, Result.FAIL)}
