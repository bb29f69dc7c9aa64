"""Find the fix that keeps a unit from starting, and take it back, with no further reboot."""

import asyncio
import re
import time
from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.engine.prober import Prober
from gemma_forge.protocol.messages.probing import UnitStatus
from gemma_forge.protocol.messages.undo import Kept, Share
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remediation.reboot import suspects
from gemma_forge.remediation.reboot.suspects import Suspect
from gemma_forge.remote.host import Host

SETTLE_SECONDS = 2  # a unit may fail just after its start
_COMPLAINT = re.compile(r"(?i)failed:|error|invalid|denied|cannot|emerg")


class UnitSearch:
    """Among the fixes that this run kept during `boot`."""

    def __init__(self, host: Host, prober: Prober, record: Record, boot: str) -> None:
        self._host = host
        self._prober = prober
        self._record = record
        self._round = record.run_id, boot

    async def cure(self, unit: str) -> bool:
        """False if no likely fix is the cause, or if only a boot shows the fault."""
        journal = await self._host.inspect("journal", unit)
        if not await self._fails_to_start(unit):
            return False
        kept = [k for k in await self._host.kept() if (k.label.run_id, k.label.boot) == self._round]
        known = suspects.on_host(kept, self._record.run.changes.values())
        for suspect in suspects.likeliest(known, [unit], journal):
            if going := await self._cures_without(suspect, known, kept, unit):
                lines = (line for line in journal.splitlines() if unit not in line)
                said = [line for line in lines if _COMPLAINT.search(line)][-1:]
                fault = ": ".join([f"{unit} failed", *(text.shorten(s, 50) for s in said)])
                transaction.blame(self._record, [one.fix for one in going], fault)
                return True
        return False

    async def _cures_without(
        self, suspect: Suspect, known: Sequence[Suspect], kept: Sequence[Kept], unit: str
    ) -> list[Suspect]:
        """What was taken back: with it, the later fixes that edited its lines."""
        host, going = self._host, [suspect]
        await host.checkpoint()
        try:
            edited, left = await host.take_back(_shares(going, kept))
            if edited:
                later = known[known.index(suspect) + 1 :]
                going += [one for one in later if not set(edited).isdisjoint(one.touched)]
                edited, left = await host.take_back(_shares(going, kept))
            is_cured = not (edited or left or await self._fails_to_start(unit))
            if is_cured and not (await self._prober.check_essentials()).failed:
                await host.keep()
                return going
        finally:
            await host.restore_when_reachable(self._record.note)  # nothing, after `keep`
            await notices.tell(host, self._record)
        return []

    async def _fails_to_start(self, unit: str) -> bool:
        if not await self._host.start_anew(unit):
            return False
        deadline = time.monotonic() + SETTLE_SECONDS
        while not (now := (await self._host.units()).get(unit, UnitStatus())).failed:
            if time.monotonic() > deadline:
                return now.starting
            await asyncio.sleep(SETTLE_SECONDS / 8)
        return True


def _shares(going: Sequence[Suspect], kept: Sequence[Kept]) -> dict[str, Share]:
    fixes = [one.fix for one in going]
    places = {k.name: [n for n, f in enumerate(k.label.fixes) if f in fixes] for k in kept}
    sizes = {k.name: len(k.label.fixes) for k in kept}
    return {
        name: Share(fixes=tuple(own) if len(own) < sizes[name] else None)
        for name, own in places.items()
        if own
    }
