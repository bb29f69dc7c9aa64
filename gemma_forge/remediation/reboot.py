"""Reboot under the watchdog, as a transaction over every change kept since the last boot."""

import re

from gemma_forge import text
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.record.events import Actor, Kind
from gemma_forge.record.store import Record
from gemma_forge.remediation import notices
from gemma_forge.remediation.change import State
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.transaction import kept_numbers
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober, once_warm
from gemma_forge.target.replies import Label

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


async def reboot(ledger: Ledger, host: Host, prober: Prober, record: Record) -> None:
    run = (record.run_id, host.boot)
    fresh = [
        k for k in await host.kept() if (k.label.run_id, k.label.boot) == run and k.label.fixes
    ]
    numbers = kept_numbers(fresh, record.run_id)
    record.event(Actor.HARNESS, Kind.REBOOT, f"to activate {text.count(len(numbers), 'change')}")
    await host.checkpoint(reboot_after=fresh)
    claim = await host.reboot()
    ledger.rebooted(host.boot)
    fault = "it could not be reached until its watchdog had acted"
    if claim.change_open:
        health = await once_warm(prober.check_essentials)
        if not health.failed:
            await host.keep(Label(run_id=record.run_id, boot=host.boot))
            if units := await prober.check_units():
                record.note(f"Warning: since the reboot, {units}.")
            await prober.remember()
            return
        fault = str(health)
    state = State.UNRESTORED
    try:
        await host.restore()
        state = State.UNDONE
    finally:
        left = tuple(notice.path for notice in await notices.tell(host, record) if notice.left)
        for change in (change for change in ledger.changes if change.number in numbers):
            change.state, change.actor, change.left_in_place = state, Actor.INTERLOCK, left
            change.reason = f"the host did not work after the reboot: {fault}"
            ledger.take_back(change)
            record.change(change.number, change.state, change)
    cause = (
        f"The host did not work after the reboot: {fault}. "
        f"Taken back: {text.count(len(numbers), 'change')}."
    )
    record.event(Actor.INTERLOCK, Kind.REVERT, cause, changes=sorted(numbers))
    if (health := await once_warm(prober.check_essentials)).failed:
        raise HostNeedsPersonError(
            f"{cause} It is still unwell: {health}.",
            "Look at the host now. Another reboot unloads what those changes did to the kernel.",
        )
    raise ForgeError(
        f"{cause} It works again.",
        "Check that it survives a reboot as it is, then narrow the fixes down with --rule.",
    )
