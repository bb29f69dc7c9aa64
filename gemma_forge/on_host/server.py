"""Answer the controller's requests: JSON objects on standard input, each after its length."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import threading
from typing import Any

from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.handlers import Requests

HEADER_BYTES = 12
_STDIN, _STDOUT = 0, 1

Request = dict[str, Any]


def serve(helper: Requests, claim: Claim) -> None:
    """Until the connection ends."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # a handler, unlike SIG_IGN, is not inherited
    requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, claim), daemon=True).start()
    helper.is_cancelled = lambda: not requests.empty()
    with contextlib.suppress(BrokenPipeError), open(_STDOUT, "wb", closefd=False) as replies:
        while request := requests.get():
            body = json.dumps({"id": request["id"], **_answer(helper, request)}).encode()
            replies.write(b"%*d%s" % (HEADER_BYTES, len(body), body))
            replies.flush()


def _answer(helper: Requests, request: Request) -> dict[str, object]:
    try:
        return {"result": getattr(helper, request["op"])(**request["arguments"])}
    except Exception as error:  # noqa: BLE001  this process is the way back, so it must live
        return {"error": str(error) if isinstance(error, OSError) else repr(error)}


def _listen(requests: queue.SimpleQueue[Request | None], claim: Claim) -> None:
    """An empty request renews the lease, however long the current one takes."""
    try:
        with contextlib.suppress(EOFError):
            while True:
                if size := int(_read(HEADER_BYTES)):
                    requests.put(json.loads(_read(size)))
                else:
                    claim.renew()
    finally:
        requests.put(None)


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (block := os.read(_STDIN, size - len(data))):
            raise EOFError
        data += block
    return data
