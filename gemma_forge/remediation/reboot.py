"""Reboot under the watchdog, as a transaction over every change kept since the last boot."""

import re

from gemma_forge import text
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.history import events
from gemma_forge.history.store import Record
from gemma_forge.history.words import Actor
from gemma_forge.remediation import notices, transaction
from gemma_forge.remediation.target import record_probes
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


async def reboot(host: Host, prober: Prober, record: Record) -> None:
    run = (record.run_id, host.boot)
    fresh = [
        k for k in await host.kept() if (k.label.run_id, k.label.boot) == run and k.label.fixes
    ]
    numbers = transaction.kept_numbers(fresh, record.run_id)
    record.add(events.Rebooting(text=f"to activate {text.count(len(numbers), 'change')}"))
    await host.checkpoint(reboot_after=fresh)
    claim = await host.reboot()
    record.add(events.Booted(boot=host.boot))
    fault = "it could not be reached until its watchdog had acted"
    if claim.change_open:
        health = await once_warm(prober.check_essentials)
        if not health.failed:
            await host.keep(Label(run_id=record.run_id, boot=host.boot))
            if faults := await prober.forgive_reboot():
                record.warn(f"since the reboot, {faults}.")
            await record_probes(health, prober, record)
            return
        fault = str(health)
    restored = False
    try:
        await host.restore()
        restored = True
    finally:
        left = [notice.path for notice in await notices.tell(host, record) if notice.left]
        transaction.fail_reboot(record, numbers, fault, left, restored=restored)
    cause = (
        f"The host did not work after the reboot: {fault}. "
        f"Taken back: {text.count(len(numbers), 'change')}."
    )
    record.add(events.ChangeReverted(actor=Actor.INTERLOCK, text=cause, changes=sorted(numbers)))
    await record_probes(health := await once_warm(prober.check_essentials), prober, record)
    if health.failed:
        raise HostNeedsPersonError(
            f"{cause} It is still unwell: {health}.",
            "Look at the host now. Another reboot unloads what those changes did to the kernel.",
        )
    raise ForgeError(
        f"{cause} It works again.",
        "Check that it survives a reboot as it is, then narrow the fixes down with --rule.",
    )
