"""Reboot under the watchdog. A fix that does harm only then is found, and taken back alone."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from gemma_forge import text
from gemma_forge.engine.prober import Prober, once_warm
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record import events
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remediation.reboot import suspects
from gemma_forge.remediation.reboot.suspects import Suspect
from gemma_forge.remediation.reboot.unit_search import UnitSearch
from gemma_forge.remediation.shielding import shielded
from gemma_forge.remediation.target import record_probes
from gemma_forge.remote.host import Host

MOST_CULPRITS = 3  # each may cost a reboot for every halving of the fixes
NO_BOOT = "it could not be reached, and came back on its last good boot entry"
_POWER_COMMAND = re.compile(
    r"(?:^|[;&|({]|\b(?:then|else|do|sudo|nohup|exec)\s)[ \t]*(?:/\S*/)?"
    r"(reboot|poweroff|halt|shutdown|(?:tel)?init[ \t]+[016]|systemctl[ \t]+(?:-\S+[ \t]+)*"
    r"(?:(?:soft-)?reboot|poweroff|halt|kexec|suspend|hibernate|emergency|rescue))"
    r"(?=[ \t]*(?:$|[;&#>]|\s[-+]|\snow\b))",
    re.MULTILINE,
)


def power_command(script: str) -> str | None:
    """Finds the plain spellings. The watchdog is there for the others."""
    found = _POWER_COMMAND.search(script)
    return found[1] if found else None


class Reboot:
    """Its round is every fix that the run has kept since the last boot."""

    def __init__(self, host: Host, prober: Prober, record: Record) -> None:
        self._host = host
        self._prober = prober
        self._record = record
        self._boot = host.boot
        self._needed: Sequence[str] = ()  # units whose failure counts like the app's
        self._journal = ""  # of the units that failed last
        self._units: Sequence[str] = ()
        self._fault = ""  # the latest
        self._left: list[str] = []  # by the restores
        self._told_of_no_guard = False

    async def carry_out(self) -> None:
        fresh = await self._kept()
        numbers = transaction.kept_numbers(fresh, self._record.run_id)
        known = suspects.on_host(fresh, self._record.run.changes.values())
        self._record.add(events.Rebooting(text=f"to activate {text.count(len(numbers), 'change')}"))
        try:
            fault = await shielded(self.survives(fresh))
            fault = fault or await shielded(self._mend_units())
            if fault:
                await self._search(known, fault)
        finally:
            if self._fault:
                with contextlib.suppress(ConnectionLostError):  # the next run will find out
                    await shielded(self._record_missing(known, self._fault))
        if down := await self._prober.forgive_reboot():
            faults = f"these units are down: {text.some(down, 8)}"
            self._record.warn(f"since the reboot, {faults}. No fix of this run explains that.")
        await record_probes(await self._prober.check_essentials(), self._prober, self._record)

    async def _kept(self) -> list[Kept]:
        own = self._record.run_id, self._boot
        kept = await self._host.kept()
        return [k for k in kept if (k.label.run_id, k.label.boot) == own and k.label.fixes]

    async def survives(self, on_trial: Sequence[Kept]) -> str | None:
        """Reboots. Returns the fault if there is one; those changes are then taken back."""
        host, fault = self._host, "it could not be reached until its watchdog had acted"
        await host.checkpoint(reboot_after=on_trial)
        if (why := await host.guard_boot()) and not self._told_of_no_guard:
            self._told_of_no_guard = True
            self._record.warn(
                f"the boot guard cannot be armed: {why}. If the host does not boot, it needs a "
                "person at its console."
            )
        claim = await host.reboot()
        self._record.add(events.Booted(boot=host.boot))
        if claim.restoring:
            fault = NO_BOOT
        elif claim.change_open:
            health = await once_warm(self._prober.check_essentials)
            broken = await self._prober.broken_by_reboot()
            down = [f"{unit} is down" for unit in self._needed if unit in broken]
            if not (fault := health.harm or ", ".join(down)):
                await host.keep(ChangeMetadata(run_id=self._record.run_id, boot=host.boot))
                return None
            await self._note_units(broken)
            if claim.trial_boot:
                await host.fall_back()
                self._record.add(events.Booted(boot=host.boot))
        await self._restore(fault)
        return fault

    async def _mend_units(self) -> str | None:
        """A unit that ran when the run began is worth more reboots, if nothing else cures it."""
        search = UnitSearch(self._host, self._prober, self._record, self._boot)
        uncured, only_at_boot = list[str](), list[str]()
        for unit in await self._prober.broken_by_reboot():
            if unit not in await self._prober.broken_by_reboot():
                continue
            if not await search.cure(unit):  # which has tried to start it
                is_down = unit in await self._prober.broken_by_reboot()
                (uncured if is_down else only_at_boot).append(unit)
                continue
            down = await self._prober.broken_by_reboot() if only_at_boot else ()
            # These may have needed this one, or have gone with its package.
            for earlier in (*uncured, *(name for name in only_at_boot if name in down)):
                await self._host.start_anew(earlier)
        down = await self._prober.broken_by_reboot() if uncured else ()
        left = [*only_at_boot, *(unit for unit in uncured if unit in down)]
        self._needed = [unit for unit in left if self._prober.ran_at_start(unit)]
        if not (self._needed and (fresh := await self._kept())):
            return None
        return await self.survives(fresh)

    async def _note_units(self, units: Sequence[str]) -> None:
        self._units = units
        self._journal = "\n".join([await self._host.inspect("journal", u) for u in units[:5]])

    async def _restore(self, fault: str) -> None:
        self._fault = fault
        try:
            await self._host.restore()
        except HostNeedsPersonError:
            changes = self._record.run.changes
            numbers = {f.change for f in self._in_record() if changes[f.change].boot == self._boot}
            transaction.fail_reboot(self._record, numbers, fault, self._left, restored=False)
            raise
        finally:
            self._left += [n.path for n in await notices.tell(self._host, self._record) if n.left]

    async def _search(self, known: Sequence[Suspect], fault: str) -> None:
        """Bisect the rolled-back fixes: apply some again, reboot, and keep them if all is well."""
        record = self._record
        rest = [one for one in known if one.fix in self._in_record()]
        record.note(f"The host did not work after the reboot: {fault}. Looking for the cause.")
        clues = suspects.BOOT_PATHS if fault == NO_BOOT else self._journal
        guess = suspects.likeliest(rest, self._units, clues)[:1] if rest[1:] else []
        if guess and not await self._try([one for one in rest if one not in guess]):
            transaction.blame(record, [guess[0].fix], await self._try(guess) or "")
            return
        if await self._try([]):
            needed, self._needed = self._needed, ()
            if needed and not await self._try(rest):
                return  # those units fail by themselves, and the end of the run will say so
            await self._give_up(fault, "It fails a reboot without them too.")
        for _ in range(MOST_CULPRITS):
            size = len(rest)  # of the first ones, among which is a culprit
            while size > 1:
                if failed := await self._try(rest[: size // 2]):
                    size, fault = size // 2, failed
                else:
                    rest, size, fault = rest[size // 2 :], size - size // 2, ""
            transaction.blame(record, [rest[0].fix], fault or await self._try(rest[:1]) or "")
            if not ((rest := rest[1:]) and (fault := await self._try(rest) or "")):
                return
        await self._give_up(fault, f"More than {MOST_CULPRITS} fixes do that.")

    async def _try(self, again: Sequence[Suspect]) -> str | None:
        """Applies these fixes again, and reboots."""
        count = text.count(len(again), "script") if again else "none of the round"
        self._record.add(events.Rebooting(text=f"to try {count}"))
        return await shielded(self._apply_and_reboot(again))

    async def _apply_and_reboot(self, again: Sequence[Suspect]) -> str | None:
        host, earlier = self._host, {kept.name for kept in await self._kept()}
        if again:
            await host.checkpoint()
            for one in again:
                await host.run_fix(one.fix.script, source=one.fix.source)
            await host.keep(
                *(
                    replace(label, fixes=tuple(one.fix for one in group))
                    for label, group in itertools.groupby(again, lambda one: one.label)
                )
            )
        return await self.survives([k for k in await self._kept() if k.name not in earlier])

    def _in_record(self) -> list[KeptFix]:
        changes = self._record.run.changes.values()
        return [fix for change in changes for fix in self._record.state.fixes_in_place(change)]

    async def _record_missing(self, known: Sequence[Suspect], fault: str) -> None:
        """What the search has not brought back, because it gave up or was stopped."""
        on_host = [fix for kept in await self._kept() for fix in kept.label.fixes]
        missing = [s.fix for s in known if s.fix in self._in_record() and s.fix not in on_host]
        whole = {fix.change for fix in missing} - {fix.change for fix in on_host}
        transaction.fail_reboot(self._record, whole, fault, self._left, restored=True)
        transaction.lose(self._record, [fix for fix in missing if fix.change not in whole], fault)
        if whole:
            said = f"Taken back after the reboot: {text.count(len(whole), 'change')}."
            self._record.add(
                events.ChangeReverted(actor=Actor.INTERLOCK, text=said, changes=sorted(whole))
            )

    async def _give_up(self, fault: str, why: str) -> None:
        health = await once_warm(self._prober.check_essentials)
        await record_probes(health, self._prober, self._record)
        cause = f"The host did not work after the reboot: {fault}. Fixes were taken back. {why}"
        if health.failed:
            raise HostNeedsPersonError(
                f"{cause} It is still unwell: {health}.", "Look at the host now."
            )
        raise ForgeError(
            f"{cause} It works again.",
            "Check that it survives a reboot as it is, then narrow the fixes down with --rule.",
        )
