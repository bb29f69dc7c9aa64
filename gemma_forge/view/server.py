"""Listen on loopback, and serve the view until the user stops it."""

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from gemma_forge.errors import UsageError

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Open the port. With 0, the system chooses a free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UsageError(
            f"The view cannot listen on port {port}: {os.strerror(error.errno or 0).lower()}.",
            "Give another --port, or leave it out to get a free one.",
        ) from error


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Answer requests until a signal comes. None is logged, since each address holds the token."""
    config = uvicorn.Config(app, log_level="error", access_log=False, lifespan="off", ws="none")
    uvicorn.Server(config).run([listener])
