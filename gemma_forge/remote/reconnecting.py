"""Get back to a host after the connection was lost, or after a reboot."""

import asyncio
import contextlib
import time

from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.protocol.conventions import STORE
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.boot import IsRelabelDue, RebootHost, RebootToGoodEntry
from gemma_forge.protocol.messages.changes import KeepChange
from gemma_forge.protocol.messages.session import Access, ClaimAnswer
from gemma_forge.remote.host import Host

RECOVERY_SECONDS = 240  # for the watchdog's restore, after the lease has run out
# A trial boot may use its deadline twice, before and after the initramfs. Two boots follow.
_BOOT_DEADLINES = 4
RELABEL_SECONDS = 6 * 3600  # a relabel for SELinux has no limit of its own
RESTORE_COMMAND = f"python3 {STORE}/helper.pyz restore"
# The cure for a change that is left open.
BY_HAND = (
    f"As root on the host, run `{RESTORE_COMMAND}` to go back to the "
    "checkpoint, or the same with `keep` to accept the host as it is."
)


def seconds_to_recover(host: Host) -> int:
    """Return how long a host may take to notice that its controller is gone, and to restore."""
    return host.settings.watchdog_seconds + RECOVERY_SECONDS


async def reconnect(
    host: Host, *, after_boot: str | None = None, is_relabelling: bool = False
) -> ClaimAnswer:
    """Log in and claim the host again. That may be possible only once its watchdog has acted.

    With `after_boot`, wait until the host is in a later boot than that one.
    """
    seconds = seconds_to_recover(host)
    if after_boot:
        seconds += _BOOT_DEADLINES * host.settings.boot_seconds
    if is_relabelling:
        seconds += RELABEL_SECONDS
    began = password_tried = time.monotonic()
    while time.monotonic() - began < seconds:
        await host.close()
        if time.monotonic() - password_tried > host.settings.watchdog_seconds:
            host.account.host_was_restored()
            password_tried = time.monotonic()
        with contextlib.suppress(ForgeError):
            await host.open()
            claim = await host.try_claim()
            if claim.access is Access.MINE and claim.boot != after_boot:
                return claim
        await asyncio.sleep(2)
    raise HostNeedsPersonError(
        f"The connection to {host.account.name} was lost during a change, and did not come "
        f"back within {seconds} s.",
        f"Use the host's console. {BY_HAND}",
    )


async def reboot(host: Host) -> ClaimAnswer:
    """Reboot under the open checkpoint, and return the host's first answer after the boot."""
    boot = host.boot
    try:
        is_relabelling = False
        with contextlib.suppress(ConnectionLostError):
            is_relabelling = await host.ask(IsRelabelDue())
            await host.ask(RebootHost())
    except HelperError:
        # No reboot has begun. Close the checkpoint, or the watchdog would remove all that is on
        # trial.
        await host.ask(KeepChange())
        raise
    return await reconnect(host, after_boot=boot, is_relabelling=is_relabelling)


async def reboot_to_good_entry(host: Host) -> None:
    """Leave a trial boot for the last good boot entry. The caller must then finish the restore."""
    with contextlib.suppress(ConnectionLostError):
        await host.ask(RebootToGoodEntry())
    await reconnect(host, after_boot=host.boot)
