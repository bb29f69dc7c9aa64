"""Ask the handlers from within the helper's own process, as the Ansible role does."""

from __future__ import annotations

import os

from gemma_forge.protocol.link import HelperError, Reply, Request, Router


class LocalLink:
    """A link that needs no connection. A request blocks until it is answered.

    Its replies are not redacted, so the role must not print what they quote from the host.
    """

    def __init__(self, router: Router) -> None:
        self._router = router

    async def ask(self, request: Request[Reply]) -> Reply:
        try:
            return self._router.answer(request)
        except Exception as error:
            raise HelperError(os.uname().nodename, reason_for(error)) from error


def reason_for(error: Exception) -> str:
    """Say why a handler failed. An OSError is an expected failure, and anything else is a bug."""
    return str(error) if isinstance(error, OSError) else repr(error)
