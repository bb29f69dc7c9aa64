"""Handlers for rebooting under an open checkpoint."""

from __future__ import annotations

from gemma_forge.on_host.boot import entries, guard
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.system import commands, selinux
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.boot import (
    GuardBoot,
    IsRelabelDue,
    RebootHost,
    RebootToGoodEntry,
    WhyNoBootGuard,
)


def routes(checkpoints: Checkpoints) -> list[Route]:
    def guard_boot(request: GuardBoot) -> str | None:
        return guard.arm(request.seconds, checkpoints.change.earlier_boot_files())

    return [
        GuardBoot.answered_by(guard_boot),
        WhyNoBootGuard.answered_by(lambda _: guard.obstacle()),
        IsRelabelDue.answered_by(lambda _: selinux.is_relabel_due(entries.next_options())),
        RebootHost.answered_by(_reboot),
        RebootToGoodEntry.answered_by(lambda _: checkpoints.reboot_to_good_entry()),
    ]


def _reboot(_: RebootHost) -> None:
    commands.output("systemctl", "reboot", "--no-block")
