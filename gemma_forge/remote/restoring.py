"""Have the host restore its open checkpoint. If it cannot, the run stops and calls for a person."""

import contextlib
from collections.abc import Callable

from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import RestoreCheckpoint
from gemma_forge.protocol.wording import some
from gemma_forge.remote.host import Host
from gemma_forge.remote.reconnecting import BY_HAND, reconnect

_TRIES = 3  # restoring the network's settings may itself drop the connection


async def restore(host: Host) -> None:
    """Go back to the checkpoint, if one is still open. Raise unless all is as it was."""
    try:
        left = await host.ask(RestoreCheckpoint())
    except HelperError as error:
        raise HostNeedsPersonError(f"The restore failed. {error.cause}", BY_HAND) from error
    if left:
        raise HostNeedsPersonError(
            f"The checkpoint could not be restored whole. Still different: {some(left, 20)}.",
            BY_HAND,
        )


async def restore_when_reachable(host: Host, say: Callable[[str], None]) -> None:
    """Like `restore`, but reconnect and try again if the connection is lost."""
    for _ in range(_TRIES):
        with contextlib.suppress(ConnectionLostError):
            return await restore(host)
        say("The connection is lost. Waiting for the host, which restores itself.")
        await reconnect(host)
    raise HostNeedsPersonError(
        f"The connection to {host.account.name} is lost at each restore.", BY_HAND
    )
