"""Carry out `view`."""

import contextlib
import secrets

from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import say, warn
from gemma_forge.record.storage import database
from gemma_forge.view import pages, server


def view(port: int) -> None:
    """Print the view's address, and serve it until the user stops it."""
    settings = checked_settings()
    database.check(settings.state_dir)
    token = secrets.token_urlsafe(24)
    app = pages.app(settings, token, warn)
    with server.listen(port) as listener, contextlib.suppress(KeyboardInterrupt):
        address, port = listener.getsockname()
        print(f"http://{address}:{port}/?token={token}", flush=True)
        say(f"Open that address to see the record in {settings.state_dir}. Ctrl-C stops the view.")
        say(f"From another machine, first run: ssh -L {port}:{address}:{port} THIS_MACHINE")
        server.serve(app, listener)
