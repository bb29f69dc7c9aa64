"""ASGI middleware that asks for VLLM_API_KEY on every path. serve.sh gives it to vLLM.

vLLM's own check covers only /v1 and a few more, so /invocations would answer anyone.
"""

import hmac
import os

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class RequireKey:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._wanted = b"Bearer " + os.environb[b"VLLM_API_KEY"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or hmac.compare_digest(given, self._wanted):
            await self._app(scope, receive, send)
        else:
            await JSONResponse({"error": "Unauthorized"}, 401)(scope, receive, send)
