"""Find the fix that keeps a unit from starting, and remove it, with no further reboot."""

import asyncio
import re
import time
from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.engine import reboot
from gemma_forge.engine.prober import Prober
from gemma_forge.protocol.messages.changes import KeepChange, TakeCheckpoint
from gemma_forge.protocol.messages.inspection import Inspect
from gemma_forge.protocol.messages.probing import ReadUnits, RestartUnit
from gemma_forge.protocol.messages.undo import Kept, UndoFixes, UndoSelection
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remediation.reboot import suspects
from gemma_forge.remediation.reboot.suspects import Suspect
from gemma_forge.remote import restoring
from gemma_forge.remote.host import Host

SETTLE_SECONDS = 2  # a unit may fail just after its start
_COMPLAINT = re.compile(r"(?i)failed:|error|invalid|denied|cannot|emerg")


class UnitSearch:
    """Searches among the fixes that this run kept during `boot`."""

    def __init__(self, host: Host, prober: Prober, record: Record, boot: str) -> None:
        self._host = host
        self._prober = prober
        self._record = record
        self._boot = boot

    async def cure_all(self) -> list[str]:
        """Try to cure each unit that the reboot has broken, and return those that are not cured.

        A unit that starts now, although it failed at the boot, counts as not cured.
        """
        broken = self._prober.broken_by_reboot
        still_down: list[str] = []
        only_at_boot: list[str] = []
        for unit in await broken():
            if unit not in await broken():  # the cure of an earlier unit has helped it too
                continue
            if await self.cure(unit):
                # Earlier units may have needed this one, or have gone with its package.
                down = await broken() if only_at_boot else ()
                for earlier in (*still_down, *(name for name in only_at_boot if name in down)):
                    await self._host.ask(RestartUnit(earlier))
            elif unit in await broken():
                still_down.append(unit)
            else:
                only_at_boot.append(unit)
        down = await broken() if still_down else ()
        return [*only_at_boot, *(unit for unit in still_down if unit in down)]

    async def cure(self, unit: str) -> bool:
        """Restart the unit. If it fails, remove the fix that is the cause, and return True.

        Return False if none of the likely fixes is the cause, or if only a boot shows the fault.
        """
        journal = (await self._host.ask(Inspect("journal", unit))).output
        if await self._restart(unit):
            return False
        kept = await reboot.kept_during(self._host, self._boot, [self._record.run_id])
        known = suspects.on_host(kept, self._record.run.changes.values())
        for suspect in suspects.likeliest(known, [unit], journal):
            if removed := await self._remove_if_that_cures(suspect, known, kept, unit):
                fixes = [one.fix for one in removed]
                transaction.blame(self._record, fixes, _describe_failure(unit, journal))
                return True
        return False

    async def _remove_if_that_cures(
        self, suspect: Suspect, known: Sequence[Suspect], kept: Sequence[Kept], unit: str
    ) -> list[Suspect]:
        """Remove the suspect, and the later fixes that edited its lines, and restart the unit.

        Return the removed fixes if the unit and the app then work. Otherwise restore them.
        """
        host, going = self._host, [suspect]
        await host.ask(TakeCheckpoint())
        try:
            done = await host.ask(UndoFixes(_selections(going, kept)))
            if done.conflicts:
                later = known[known.index(suspect) + 1 :]
                going += [one for one in later if not set(done.conflicts).isdisjoint(one.touched)]
                done = await host.ask(UndoFixes(_selections(going, kept)))
            is_cured = not (done.conflicts or done.left) and await self._restart(unit)
            if is_cured and not (await self._prober.check_essentials()).failed:
                await host.ask(KeepChange())
                return going
        finally:
            # This does nothing if the undo was kept.
            await restoring.restore_when_reachable(host, self._record.note)
            await notices.tell(host, self._record)
        return []

    async def _restart(self, unit: str) -> bool:
        """Restart the unit. Return True if it comes up, or if no boot would start it any more."""
        if not await self._host.ask(RestartUnit(unit)):
            return True
        deadline = time.monotonic() + SETTLE_SECONDS
        while True:
            now = (await self._host.ask(ReadUnits())).get(unit)
            if now and now.failed:
                return False
            if time.monotonic() > deadline:
                return not (now and now.starting)
            await asyncio.sleep(SETTLE_SECONDS / 8)


def _describe_failure(unit: str, journal: str) -> str:
    """Say that the unit failed, with the last complaint in its journal that is not systemd's."""
    own_lines = [line for line in journal.splitlines() if unit not in line]
    complaints = [line for line in own_lines if _COMPLAINT.search(line)]
    return f"{unit} failed: {text.shorten(complaints[-1], 50)}" if complaints else f"{unit} failed"


def _selections(going: Sequence[Suspect], kept: Sequence[Kept]) -> dict[str, UndoSelection]:
    """Return by kept change which of its fixes are among those that go."""
    fixes = [one.fix for one in going]
    selections = {}
    for change in kept:
        positions = tuple(n for n, fix in enumerate(change.label.fixes) if fix in fixes)
        if positions:
            is_whole = len(positions) == len(change.label.fixes)
            selections[change.name] = UndoSelection(fixes=None if is_whole else positions)
    return selections
