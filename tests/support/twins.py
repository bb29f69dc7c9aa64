"""Drive a twin of the lab from Python, with no run around it."""

import contextlib

from gemma_forge.cli.configuration import checked_settings
from gemma_forge.protocol.messages.session import RunCommands
from gemma_forge.remote import claiming
from gemma_forge.run.connection import connect


@contextlib.asynccontextmanager
async def claimed_host():
    """Connect to the host that the environment names, and claim it, as a twin needs."""
    async with connect(checked_settings(), print) as reached:
        await claiming.claim(reached.host, print)
        yield reached.host


async def printed_in(twin, script):
    [done] = await twin.link.ask(RunCommands([["bash", "-c", script]], 60))
    return done.output
