"""A trial: run fixes on a host under a checkpoint, and gather the evidence for a verdict.

A trial records nothing and gives no verdict. Its caller reads `Trial.evidence`, and then either
keeps the change or calls `Trial.restore`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from gemma_forge.engine.evidence import Evidence, FixOutcome, Measurement
from gemma_forge.engine.inputs import TrialFix, TrialHost, TrialInputs, TrialListener, TrialWork
from gemma_forge.engine.measurement import measure
from gemma_forge.engine.prober import once_warm
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import (
    Differences,
    ReadDifferences,
    RestoreFixes,
    RunFix,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.probing import LoadConfiguration
from gemma_forge.protocol.results import Results
from gemma_forge.protocol.wording import some

WATCH_SECONDS = 1.0  # between two looks at the app, while a change is open


class Trial:
    """One change on one host. `apply` comes first, and the other steps may follow in any order."""

    def __init__(self, host: TrialHost, inputs: TrialInputs, listener: TrialListener) -> None:
        self._host = host
        self._inputs = inputs
        self._listener = listener
        self._evidence = Evidence(tuple(one.fix for one in inputs.fixes))
        self._outage: Health | None = None

    @property
    def evidence(self) -> Evidence:
        """What is known so far. It is up to date also after a step has raised."""
        return self._evidence

    @property
    def has_outage(self) -> bool:
        """Whether the host was found broken, so that a further fix or scan would prolong that."""
        return self._outage is not None

    async def apply(self) -> None:
        """Take a checkpoint and run the fixes. If only some of a batch work, drop the others.

        A dropped fix leaves no trace. The host restores its files alone if it can separate them.
        If it cannot, it goes back to the checkpoint, and the remaining fixes run again.
        """
        await self._begin()
        while True:
            fixes = [one for one in self._inputs.fixes if _name(one) not in self._evidence.dropped]
            await self._run_in_turn(fixes)
            # The Worker's script is never dropped, and is not measured if it has failed.
            if self.has_outage or not all(one.fix.is_ready for one in fixes):
                return
            outcomes = self._evidence.outcomes
            if ran := [one for one in fixes if outcomes[_name(one)].result.has_run]:
                self._drop([_name(one) for one in fixes if one not in ran])  # nothing to restore
                fixes = ran
            useless = await self._fixes_to_drop(fixes)
            if not useless or await self._restore_only(useless, fixes):
                return
            self._listener.note(f"Applying again without what did not work: {some(useless, 4)}.")
            self._outage = None
            await self._host.restore()
            await self._take_checkpoint()
            self._drop(useless)

    async def examine(self) -> None:
        """Measure the change, without having any service load it. An outage is noted at once."""
        if not self._evidence.measurement:
            await self._measure({})
        if self.has_outage:
            self._evidence = replace(self._evidence, health=await self._health(()))

    async def check(self) -> None:
        """Measure the change if that is still to do, and run all probes.

        The first time, the services that the probes go through load the changed files before.
        """
        measurement = self._evidence.measurement or await self._measure({})
        to_load = () if self._evidence.health else measurement.differences.files
        self._evidence = replace(self._evidence, health=await self._health(to_load))

    async def look_for_outage(self) -> None:
        """Ask the app alone, which is quick. `has_outage` then tells whether it is down."""
        self._outage = await self._host.prober.outage()

    async def restore(self) -> Health:
        """Go back to the checkpoint. Return the probes' results once the app has had time."""
        self._outage = None
        await self._host.restore()
        return await once_warm(lambda: self._run_probes(()))

    async def _begin(self) -> None:
        """Note what is wrong with the host already, and take the checkpoint."""
        try:
            with self._listener.timed(TrialWork.PROBE):
                await self._host.prober.remember()
        except ConnectionLostError:
            await self._host.restore()  # nothing is open, but this waits for the host
            await self._host.prober.remember()
        await self._take_checkpoint()

    async def _take_checkpoint(self) -> None:
        with self._listener.timed(TrialWork.CHECKPOINT):
            await self._host.link.ask(TakeCheckpoint())

    # Running fixes

    async def _run_in_turn(self, fixes: Sequence[TrialFix]) -> None:
        """Run the fixes until one does harm. In a batch, a probe after each tells which one did."""
        by_script: dict[str, FixOutcome] = {}  # several rules may have the same script
        for one in fixes:
            fix = one.fix
            is_new = fix.script not in by_script
            is_watched = is_new and len(fixes) > 1
            if is_watched:  # it is blamed in advance, in case it cuts the connection
                self._evidence = replace(self._evidence, first_harm=_name(one))
            if is_new:
                self._evidence = replace(self._evidence, unfinished=fix)
                by_script[fix.script] = await self._run(one)
            outcome = by_script[fix.script]
            outcomes = {**self._evidence.outcomes, **dict.fromkeys(fix.rule_ids, outcome)}
            self._evidence = replace(self._evidence, unfinished=None, outcomes=outcomes)
            if is_watched:
                await self._look_for_harm_after(outcome)
                if self.has_outage:
                    return
                self._evidence = replace(self._evidence, first_harm=None)

    async def _run(self, one: TrialFix) -> FixOutcome:
        fix, seconds = one.fix, self._inputs.fix_seconds
        request = RunFix(
            fix.script,
            fix.source,
            one.spec,
            seconds,
            guards_uses=not one.is_wanted_anyway,
            is_sandboxed=one.is_sandboxed,
        )
        with self._listener.timed(TrialWork.FIX):
            result = await self._host.link.ask(request)
        forbidden = tuple(
            effect
            for effect in result.side_effects
            if effect.is_forbidden and effect.where not in one.accepted
        )
        return FixOutcome(one.fix.script, result, forbidden)

    async def _look_for_harm_after(self, outcome: FixOutcome) -> None:
        """Ask the app. A batch that is known to hold a harmful fix gets all the probes."""
        if self._inputs.holds_harmful_fix:
            health = await self._run_probes(outcome.result.touched)
            self._outage = health if health.failed else None
        else:
            with self._listener.timed(TrialWork.PROBE):
                await self.look_for_outage()

    # Dropping the fixes of a batch that do not work

    async def _fixes_to_drop(self, fixes: Sequence[TrialFix]) -> list[str]:
        """List the fixes that have a forbidden side effect, or else those that have not worked.

        The list is empty if the batch is to be judged as it is: it is sound, or all of it is bad.
        """
        names = list(map(_name, fixes))
        too_costly = [name for name in names if self._evidence.outcomes[name].forbidden]
        if 0 < len(too_costly) < len(names):
            return too_costly
        measurement = await self._measure({})
        if measurement.broken_checks and set(measurement.broken_checks) < set(names):
            return list(measurement.broken_checks)
        if measurement.fault or not measurement.effective:
            return []
        return [name for name in names if name not in measurement.effective]

    async def _restore_only(self, useless: Sequence[str], fixes: Sequence[TrialFix]) -> bool:
        """Try to restore only the useless fixes. Return whether the others are left, and work."""
        staying = [one for one in fixes if _name(one) not in useless]
        scripts = {one.fix.script for one in fixes} - {one.fix.script for one in staying}
        if not scripts:
            return False
        try:
            with self._listener.timed(TrialWork.RESTORE):
                is_separable = await self._host.link.ask(RestoreFixes(sorted(scripts)))
        except HelperError:
            return False
        if not is_separable:
            return False
        self._outage = None
        self._listener.note(f"Reverted the fixes that did not work: {some(useless, 4)}.")
        self._drop(useless)
        # Only plain files have gone back, so the slow checks that ask systemd need no new scan.
        earlier = self._evidence.measurement or Measurement()
        rules = self._inputs.rules
        of_units = {r: one for r, one in earlier.results.items() if rules[r].info.asks_systemd}
        measurement = await self._measure(of_units)
        return all(_name(one) in measurement.effective for one in staying)

    def _drop(self, names: Sequence[str]) -> None:
        dropped = tuple(dict.fromkeys([*self._evidence.dropped, *names]))
        self._evidence = replace(self._evidence, dropped=dropped)

    # Measuring and probing

    async def _measure(self, still_valid: Results) -> Measurement:
        """Measure the change and add that to the evidence. During an outage nothing is scanned."""
        measurement = Measurement()
        if not self.has_outage:
            with self._listener.timed(TrialWork.MEASUREMENT):
                measurement = await self._measure_while_watching_url(still_valid)
        overridden = {**self._evidence.overridden, **measurement.overridden}
        self._evidence = replace(self._evidence, measurement=measurement, overridden=overridden)
        return measurement

    async def _measure_while_watching_url(self, still_valid: Results) -> Measurement:
        """Keep asking the app's URL during the measurement, and cut that short if it is down."""
        prober = self._host.prober
        differences = asyncio.create_task(self._host.link.ask(ReadDifferences()))

        def differences_so_far() -> Differences:
            is_known = differences.done() and not differences.exception()
            return differences.result() if is_known else Differences()

        async def measure_unless_app_is_down() -> Measurement:
            await asyncio.wait([differences])
            if outage := await prober.outage_on_host():
                self._outage = outage
                return Measurement(differences_so_far())
            return await measure(self._host, self._inputs, self._evidence, differences, still_valid)

        measuring = asyncio.create_task(measure_unless_app_is_down())
        try:
            while not (outage := await prober.url_outage(lambda: differences_so_far().may_cut_off)):
                finished, _ = await asyncio.wait([measuring], timeout=WATCH_SECONDS)
                if finished:
                    return measuring.result()
            self._outage = outage
            return measuring.result() if measuring.done() else Measurement(differences_so_far())
        finally:
            measuring.cancel()
            differences.cancel()
            await asyncio.gather(measuring, differences, return_exceptions=True)

    async def _health(self, to_load: Sequence[str]) -> Health:
        """Run all probes. During an outage, only add the state of the units to what is known."""
        if self._outage:
            return await self._host.prober.with_units(self._outage)
        return await self._run_probes(to_load)

    async def _run_probes(self, to_load: Sequence[str]) -> Health:
        with self._listener.timed(TrialWork.PROBE):
            if to_load:
                with contextlib.suppress(HelperError):  # the probes will say what is wrong
                    await self._host.link.ask(LoadConfiguration(to_load))
            return await self._host.prober.check()


def _name(one: TrialFix) -> str:
    """Return the rule by which the evidence names a fix."""
    return one.fix.rule_ids[0]
