"""Ask the helper over SSH: encode a request, send it, then decode and redact its reply."""

from typing import Protocol

from gemma_forge.protocol import codec
from gemma_forge.protocol.link import ConnectionLostError, HelperError, Link, Reply, Request
from gemma_forge.remote import redaction
from gemma_forge.remote.channel import Channel
from gemma_forge.remote.ssh import Account


class Transport(Link, Protocol):
    """A link that can be closed and opened again. The tests put a fake host here."""

    account: Account

    async def open(self) -> None: ...

    async def close(self) -> None: ...


class SshLink:
    """The link to a real host. Each `open` logs in anew and starts a new helper."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self._channel: Channel | None = None

    async def open(self) -> None:
        self._channel = await Channel.open(self.account)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()
        self._channel = None

    async def ask(self, request: Request[Reply]) -> Reply:
        if not self._channel:
            raise ConnectionLostError(self.account.name)
        name = type(request).__name__
        answer = await self._channel.exchange(name, codec.to_json(request), request.time_limit())
        if answer.error is not None:
            raise HelperError(self.account.name, self.account.redact(answer.error))
        try:
            return redaction.read_reply(request, answer.reply, self.account.redact)
        except codec.DecodeError as error:
            reason = f"the reply to {name} cannot be read ({self.account.redact(str(error))})"
            raise HelperError(self.account.name, reason) from error
