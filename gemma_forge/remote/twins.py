"""Get a twin of the host, with replies from inside it that are redacted like the host's own."""

import contextlib

from gemma_forge.engine.rehearsal import twin
from gemma_forge.engine.rehearsal.twin import Twin
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import HelperError, Reply, Request
from gemma_forge.protocol.messages.twin import TwinSettings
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
