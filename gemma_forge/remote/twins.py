"""Get a twin of the host, and work on it as on a host. Its replies are redacted like the host's."""

import contextlib
from typing import cast

from gemma_forge.engine.rehearsal import twin
from gemma_forge.engine.rehearsal.twin import NO_WATCHDOG, Twin
from gemma_forge.errors import ForgeError
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import ConnectionLostError, HelperError, Reply, Request
from gemma_forge.protocol.messages.changes import KeepChange, RestoreCheckpoint
from gemma_forge.protocol.messages.session import ClaimHost, ReadCapacity
from gemma_forge.protocol.messages.twin import HOST_STATE, TwinSettings
from gemma_forge.remote import redaction
from gemma_forge.remote.host import Host


def of(host: Host, settings: TwinSettings) -> contextlib.AbstractAsyncContextManager[Twin]:
    """Return a context with the twin of a claimed host. Raises `NoTwinError`."""

    def read_reply(request: Request[Reply], data: object) -> Reply:
        try:
            return redaction.read_reply(request, data, host.account.redact)
        except codec.DecodeError as error:
            raise HelperError(host.account.name, "the twin's reply cannot be read") from error

    return twin.started(host, settings, read_reply, host.settings.fix_seconds)


class TwinHost(Host):
    """A `Host` whose requests all go to the twin, so that a run's own code can work there.

    Call `start` first. A change that is kept is saved as a new state, and a restore boots the
    latest saved state, so it cannot fail halfway. The twin must not be asked to reboot.
    """

    def __init__(self, host: Host, twin: Twin) -> None:
        self._link = _TwinTransport(host, twin)
        super().__init__(host.settings, host.open_ports, host.secrets, self._link)
        self.boot = host.boot  # the twin's own boots are no reboots of the run

    @property
    def state(self) -> int:
        """Return the saved state that has all the changes kept so far."""
        return self._link.state

    async def start(self, state: int) -> None:
        """Boot a saved state of the twin, and claim it. Raises `NoTwinError`."""
        self._predicted.clear()
        await self._link.start(state)


class _TwinTransport:
    """Carries requests to the helper inside the twin, over the connection to the real host."""

    def __init__(self, host: Host, twin: Twin) -> None:
        self.account = host.account
        self.state = HOST_STATE
        self._twin = twin
        content = [host.settings.content] if host.settings.content else []
        self._claim = ClaimHost(NO_WATCHDOG, host.settings.app_data, content)

    async def open(self) -> None:
        """Do nothing: the connection belongs to the real host's client."""

    async def close(self) -> None:
        """Do nothing: the twin ends with the context of `of`."""

    async def start(self, state: int) -> None:
        await self._twin.boot(state)
        self.state = state
        await self._twin.link.ask(self._claim)

    async def ask(self, request: Request[Reply]) -> Reply:
        """Ask the twin. If the request ends the twin, that counts as a lost connection."""
        try:
            return await self._ask(request)
        except ConnectionLostError as error:
            # The twin ends with the real connection, so no caller may wait for it to come back.
            raise ForgeError(error.cause, "Check the host and the network.") from error
        except HelperError as error:
            if await self._is_running():
                raise
            raise ConnectionLostError(f"the twin of {self.account.name}") from error

    async def _ask(self, request: Request[Reply]) -> Reply:
        if isinstance(request, RestoreCheckpoint):
            await self.start(self.state)
            return cast(Reply, ())  # nothing is left different
        reply = await self._twin.link.ask(request)
        if isinstance(request, KeepChange):
            self.state = await self._twin.save()
        return reply

    async def _is_running(self) -> bool:
        try:
            await self._twin.link.ask(ReadCapacity())
        except HelperError:
            return False
        return True
