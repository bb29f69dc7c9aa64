"""The steps of a reboot that puts kept changes on trial.

1. `arm` opens a checkpoint that leads back to the host without those changes, and arms the guard.
2. The caller reboots the host and claims it again. A run does that over SSH. The Ansible role has
   Ansible do it, so there each step is a process of its own, and no step remembers another.
3. `judge` tells whether the host works. If it does, `confirm` closes the checkpoint.
4. If it does not, the caller restores the checkpoint. Where `needs_good_boot` says so, it first
   reboots the host into its last good boot entry.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gemma_forge.engine.prober import Prober, once_warm
from gemma_forge.protocol.link import HelperError, Link
from gemma_forge.protocol.messages.boot import GuardBoot
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeepChange, TakeCheckpoint
from gemma_forge.protocol.messages.session import ClaimAnswer
from gemma_forge.protocol.messages.undo import Kept, ListKept
from gemma_forge.protocol.wording import some


class BootFailure(enum.Enum):
    """The ways in which a host can fail a reboot."""

    NO_BOOT = enum.auto()  # the boot guard has brought it back on its last good boot entry
    UNREACHABLE = enum.auto()  # it let nobody in until its watchdog had restored it
    UNHEALTHY = enum.auto()  # it is up, but a probe fails or a needed unit is down


@dataclass(frozen=True)
class BootFault:
    """Why a host has failed a reboot. `str` gives a sentence about the host."""

    kind: BootFailure
    # Only for an unhealthy host:
    harm: str = ""  # the probes that failed, or else the needed units that are down
    broken_units: tuple[str, ...] = ()  # all units that the reboot has broken, needed or not

    def __str__(self) -> str:
        if self.kind is BootFailure.NO_BOOT:
            return "it could not be reached, and came back on its last good boot entry"
        if self.kind is BootFailure.UNREACHABLE:
            return "it could not be reached until its watchdog had acted"
        return self.harm


async def kept_during(link: Link, boot: str, run_ids: Collection[str]) -> list[Kept]:
    """List the changes of these runs that were kept during that boot, and so are still untried."""
    return [
        kept
        for kept in await link.ask(ListKept())
        if kept.label.run_id in run_ids and kept.label.boot == boot and kept.label.fixes
    ]


async def arm(link: Link, on_trial: Sequence[Kept], boot_seconds: int) -> str | None:
    """Prepare the host for a reboot. Return a warning if only the watchdog will guard it."""
    await link.ask(TakeCheckpoint(reboot_after=[kept.name for kept in on_trial]))
    if why := await link.ask(GuardBoot(boot_seconds)):
        return (
            f"the boot guard cannot be armed: {why}. If the host does not boot, it needs a "
            "person at its console."
        )
    return None


def fault_found_by_host(claim: ClaimAnswer) -> BootFault | None:
    """Return the fault if the boot guard or the watchdog has already decided against the boot."""
    if claim.restoring:
        return BootFault(BootFailure.NO_BOOT)
    if claim.unrestored or not claim.change_open:
        return BootFault(BootFailure.UNREACHABLE)
    return None


async def judge(
    claim: ClaimAnswer, prober: Prober, needed_units: Collection[str]
) -> BootFault | None:
    """Wait for the app after the reboot, and return the host's fault if it has one.

    `claim` is the host's first answer since the reboot. A unit among `needed_units` counts like the
    app if the reboot has broken it. A host on which the helper cannot even ask for the units has
    failed too, as when fapolicyd now denies every program.
    """
    if fault := fault_found_by_host(claim):
        return fault
    health = await once_warm(prober.check_essentials)
    try:
        broken = await prober.broken_by_reboot()
    except HelperError as error:
        return BootFault(BootFailure.UNHEALTHY, health.harm or error.reason)
    down = [f"{unit} is down" for unit in broken if unit in needed_units]
    if harm := health.harm or ", ".join(down):
        return BootFault(BootFailure.UNHEALTHY, harm, tuple(broken))
    return None


async def confirm(link: Link, run_id: str, boot: str) -> None:
    """Keep the changes that were on trial, and disarm the boot guard."""
    await link.ask(KeepChange([ChangeMetadata(run_id, boot)]))


def needs_good_boot(claim: ClaimAnswer) -> bool:
    """Tell whether the host must boot its last good entry before a restore can finish.

    The kernel of a trial boot may keep what the fixes did, such as an argument or locked audit
    rules.
    """
    return claim.trial_boot and claim.change_open and not claim.restoring


def describe_broken_units(units: Sequence[str]) -> str:
    """Name the units that a reboot has broken, where the changes are kept all the same."""
    return f"since the reboot, these units are down: {some(units, 8)}."
