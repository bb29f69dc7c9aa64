"""Find the fixes that make the host fail a reboot, and bring all the others back.

When the search begins, the failed reboot has removed the whole round from the host. Each attempt
applies some of its fixes again and reboots. They stay if the host works, and are removed again if
it does not. So the host ends with every fix that it can boot with.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Never

from gemma_forge import text
from gemma_forge.engine.prober import Prober, once_warm
from gemma_forge.engine.reboot import BootFailure
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.protocol.messages.changes import KeepChange, RunFix, TakeCheckpoint
from gemma_forge.record import events
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import transaction
from gemma_forge.remediation.reboot import suspects
from gemma_forge.remediation.reboot.rebooter import FailedBoot, Rebooter
from gemma_forge.remediation.reboot.suspects import Suspect
from gemma_forge.remediation.shielding import shielded
from gemma_forge.remediation.target import record_probes
from gemma_forge.remote.host import Host

MOST_CULPRITS = 3  # each may cost a reboot for every halving of the fixes


class Bisection:
    """One search. `needed_units` are those whose failure counts like the app's."""

    def __init__(
        self,
        host: Host,
        prober: Prober,
        record: Record,
        rebooter: Rebooter,
        needed_units: Collection[str],
    ) -> None:
        self._host = host
        self._prober = prober
        self._record = record
        self._rebooter = rebooter
        self._needed_units = needed_units

    async def search(self, removed: Sequence[Suspect], failure: FailedBoot) -> None:
        """Record each culprit among the `removed` fixes, or raise if none explains the failure."""
        self._record.note(
            f"The host did not work after the reboot: {failure}. Looking for the cause."
        )
        if await self._try_without_likeliest(removed, failure):
            return
        if await self._try([], self._needed_units):
            # The needed units may fail by themselves. The end of the run then says so.
            if self._needed_units and not await self._try(removed, ()):
                return
            await self._give_up(failure, "It fails a reboot without them too.")
        rest = removed
        for _ in range(MOST_CULPRITS):
            rest = await self._blame_first_culprit(rest, failure)
            again = await self._try(rest, self._needed_units) if rest else None
            if not again:
                return
            failure = again
        await self._give_up(failure, f"More than {MOST_CULPRITS} fixes do that.")

    async def _try_without_likeliest(self, removed: Sequence[Suspect], failure: FailedBoot) -> bool:
        """Guess the culprit from the failure. Return whether the host works with all the others."""
        if len(removed) < 2:
            return False
        is_no_boot = failure.fault.kind is BootFailure.NO_BOOT
        clues = suspects.BOOT_PATHS if is_no_boot else failure.journal
        guess = suspects.likeliest(removed, failure.fault.broken_units, clues)[:1]
        others = [one for one in removed if one not in guess]
        if not guess or await self._try(others, self._needed_units):
            return False
        self._blame(guess[0], await self._try(guess, self._needed_units))
        return True

    async def _blame_first_culprit(
        self, rest: Sequence[Suspect], failure: FailedBoot
    ) -> Sequence[Suspect]:
        """Bisect fixes with which the host has failed. Return those that follow the culprit.

        The fixes before the culprit are on the host again afterwards.
        """
        size = len(rest)  # the culprit is among so many of the first
        seen: FailedBoot | None = failure  # a failure with just those, if there has been one
        while size > 1:
            half = size // 2
            seen = await self._try(rest[:half], self._needed_units)
            if seen:
                size = half
            else:
                rest, size = rest[half:], size - half
        self._blame(rest[0], seen or await self._try(rest[:1], self._needed_units))
        return rest[1:]

    def _blame(self, suspect: Suspect, failure: FailedBoot | None) -> None:
        """Record the suspect as a culprit, unless the host has worked with it after all."""
        if failure:
            transaction.blame(self._record, [suspect.fix], str(failure))

    async def _try(
        self, again: Sequence[Suspect], needed_units: Collection[str]
    ) -> FailedBoot | None:
        """Apply these fixes again and reboot. An interrupt waits until that has its verdict."""
        count = text.count(len(again), "script") if again else "none of the round"
        self._record.add(events.Rebooting(text=f"to try {count}"))
        return await shielded(self._apply_and_reboot(again, needed_units))

    async def _apply_and_reboot(
        self, again: Sequence[Suspect], needed_units: Collection[str]
    ) -> FailedBoot | None:
        host = self._host
        earlier = {kept.name for kept in await self._rebooter.round_on_host()}
        if again:
            await host.ask(TakeCheckpoint())
            for one in again:
                await host.ask(
                    RunFix(one.fix.script, one.fix.source, seconds=host.settings.fix_seconds)
                )
            labels = [
                replace(label, fixes=tuple(one.fix for one in of_change))
                for label, of_change in itertools.groupby(again, lambda one: one.label)
            ]
            await host.ask(KeepChange(labels))
        added = [kept for kept in await self._rebooter.round_on_host() if kept.name not in earlier]
        return await self._rebooter.reboot(added, needed_units)

    async def _give_up(self, failure: FailedBoot, why: str) -> Never:
        health = await once_warm(self._prober.check_essentials)
        await record_probes(health, self._prober, self._record)
        cause = f"The host did not work after the reboot: {failure}. Fixes were reverted. {why}"
        if health.failed:
            raise HostNeedsPersonError(
                f"{cause} These probes still fail: {health}.", "Look at the host now."
            )
        raise ForgeError(
            f"{cause} It works again.",
            "Check that it survives a reboot as it is, then narrow the fixes down with --rule.",
        )
