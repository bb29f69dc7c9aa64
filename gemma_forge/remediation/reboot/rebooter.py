"""Reboot a run's host over SSH with some kept changes on trial, and restore it if it fails."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gemma_forge.engine import reboot
from gemma_forge.engine.prober import Prober
from gemma_forge.engine.reboot import BootFailure, BootFault
from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.messages.inspection import Inspect
from gemma_forge.protocol.messages.session import ClaimAnswer
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record import events
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remote import reconnecting, restoring
from gemma_forge.remote.host import Host

_MOST_JOURNALS = 5
_DROPPED = BootFault(BootFailure.UNHEALTHY, "the connection was lost soon after the boot")


@dataclass(frozen=True)
class FailedBoot:
    """A reboot that the host has failed. It has been restored since."""

    fault: BootFault
    journal: str  # of the units that were broken, read before the restore

    def __str__(self) -> str:
        return str(self.fault)


class Rebooter:
    """Makes the reboots of one round. A round is every fix that the run has kept during one boot.

    Create it before the round's first reboot, since the host's current boot identifies the round.
    """

    def __init__(self, host: Host, prober: Prober, record: Record) -> None:
        self.round_boot = host.boot
        self._host = host
        self._prober = prober
        self._record = record
        self._failures: list[FailedBoot] = []
        self._left_in_place: list[str] = []
        self._has_warned = False

    @property
    def failures(self) -> Sequence[FailedBoot]:
        """The reboots that have failed so far, oldest first."""
        return self._failures

    @property
    def left_in_place(self) -> Sequence[str]:
        """The files that the restores have left as they were, since others had edited them."""
        return self._left_in_place

    async def round_on_host(self) -> list[Kept]:
        """List the round's changes that the host has now."""
        return await reboot.kept_during(self._host, self.round_boot, [self._record.run_id])

    def run_fixes_in_record(self) -> list[KeptFix]:
        """List the run's fixes that the host has according to the record."""
        changes = self._record.run.changes.values()
        return [fix for change in changes for fix in self._record.state.fixes_in_place(change)]

    async def reboot(
        self, on_trial: Sequence[Kept], needed_units: Collection[str] = ()
    ) -> FailedBoot | None:
        """Reboot the host. If it then fails, restore it to how it was without those changes.

        A unit among `needed_units` that is down counts like a failure of the app.
        """
        host = self._host
        warning = await reboot.arm(host, on_trial, host.settings.boot_seconds)
        if warning and not self._has_warned:
            self._has_warned = True
            self._record.warn(warning)
        claim, fault = await self._boot_and_judge(needed_units)
        if not fault:
            await reboot.confirm(host, self._record.run_id, host.boot)
            return None
        failure = FailedBoot(fault, await self._journal_of(fault.broken_units))
        if reboot.needs_good_boot(claim):
            await reconnecting.reboot_to_good_entry(host)
            self._record.add(events.Booted(boot=host.boot))
        await self._restore(failure)
        return failure

    async def _boot_and_judge(
        self, needed_units: Collection[str]
    ) -> tuple[ClaimAnswer, BootFault | None]:
        """Reboot, and return the host's latest claim and its fault, if it has one.

        A host that lets the run in and then drops the connection has failed, as after any fix.
        """
        host, boot_before = self._host, self._host.boot
        claim = await reconnecting.reboot(host)
        self._record.add(events.Booted(boot=claim.boot))
        with contextlib.suppress(ConnectionLostError):
            return claim, await reboot.judge(claim, self._prober, needed_units)
        later = await reconnecting.reconnect(host, after_boot=boot_before)
        if later.boot != claim.boot:
            self._record.add(events.Booted(boot=later.boot))
        return later, reboot.fault_found_by_host(later) or _DROPPED

    async def _journal_of(self, units: Sequence[str]) -> str:
        requests = [Inspect("journal", unit) for unit in units[:_MOST_JOURNALS]]
        return "\n".join([(await self._host.ask(request)).output for request in requests])

    async def _restore(self, failure: FailedBoot) -> None:
        """Restore the checkpoint. If that fails, record the round's changes as unrestored."""
        self._failures.append(failure)
        try:
            await restoring.restore(self._host)
        except HostNeedsPersonError:
            changes = self._record.run.changes
            numbers = {fix.change for fix in self.run_fixes_in_record()}
            of_round = {number for number in numbers if changes[number].boot == self.round_boot}
            transaction.fail_reboot(
                self._record, of_round, str(failure), self._left_in_place, restored=False
            )
            raise
        finally:
            told = await notices.tell(self._host, self._record)
            self._left_in_place += [notice.path for notice in told if notice.left]
