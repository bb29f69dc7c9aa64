"""Keep the record from other users of the machine, and from other pages in the browser."""

import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

from gemma_forge.view.server import LOOPBACK

_OWN_NAMES = (LOOPBACK, "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # each page has the rest of its policy
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard(BaseHTTPMiddleware):
    """Refuses a request that lacks the token, or that names another host.

    A web site can point its own name at loopback, and its requests then have that name in `Host`.
    Any port is accepted there, since an SSH tunnel may change it. The token is not kept in a
    cookie, because a browser would send that to every other port of the machine too.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        super().__init__(app)
        self._token = token.encode()

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._refusal(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        name, _, port = request.headers.get("host", "").lower().partition(":")
        if name not in _OWN_NAMES or (port and not port.isdecimal()):
            return PlainTextResponse(f"Open the view as {' or '.join(_OWN_NAMES)}.\n", 403)
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return PlainTextResponse(
                "The token is missing or wrong. Open the whole address that `gemma-forge view` "
                "has printed. It is a new one each time.\n",
                403,
            )
        return None
