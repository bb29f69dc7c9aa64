"""Become the only run that works on a host, and deal with what the last run left open."""

import asyncio
import time
from collections.abc import Callable

from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.protocol.messages.session import Access, ClaimAnswer
from gemma_forge.remote import restoring
from gemma_forge.remote.host import Host
from gemma_forge.remote.reconnecting import BY_HAND, seconds_to_recover

BUSY_SECONDS = 6  # a controller that has just died still looks alive for a few seconds


class HostBusyError(ForgeError):
    """Another run has the host, so a command that only reads cannot claim it."""

    def __init__(self, host: Host) -> None:
        super().__init__(
            f"Another gemma-forge run is working on {host.account.name}, or has left a "
            "change open.",
            "Wait until it ends, or go on with `remediate --resume`.",
        )


async def claim(host: Host, say: Callable[[str], None], *, resuming: bool = False) -> None:
    """Claim the host to change it. A change that an earlier run left open is restored first."""
    answer = await _wait_for_claim(host, say)
    if not answer.change_open:
        return
    # A change that no watchdog guards may be weeks old, and a restore might lose those weeks' work.
    if answer.unrestored or not (answer.watched or resuming):
        raise HostNeedsPersonError(
            f"An earlier run left a change open on {host.account.name}.", BY_HAND
        )
    say("An earlier run left a change open. Restoring its checkpoint.")
    await restoring.restore(host)


async def _wait_for_claim(host: Host, say: Callable[[str], None]) -> ClaimAnswer:
    """Give up soon if another run is alive, but wait for the watchdog if it has gone silent."""
    began, told = time.monotonic(), False
    while (answer := await host.try_claim()).access is not Access.MINE:
        patience = BUSY_SECONDS if answer.access is Access.BUSY else seconds_to_recover(host)
        if time.monotonic() - began > patience:
            raise ForgeError(
                f"Another gemma-forge run is working on {host.account.name}.", "Wait until it ends."
            )
        if answer.access is Access.SETTLING and not told:
            say("An earlier run has gone silent. Waiting until the host has settled.")
            told = True
        await asyncio.sleep(1)
    return answer


async def claim_to_read(host: Host) -> None:
    """Claim the host for a scan, which must not see an open change and may not restore one."""
    began = time.monotonic()
    while (answer := await host.try_claim()).access is not Access.MINE or answer.change_open:
        if time.monotonic() - began > BUSY_SECONDS:
            raise HostBusyError(host)
        await asyncio.sleep(1)
