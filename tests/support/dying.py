"""`python dying.py before|after REQUEST ARGS...`: the controller, killed at its first REQUEST."""

import asyncio
import os
import signal
import sys

from gemma_forge.cli.main import main
from gemma_forge.remote.channel import Channel

when, fatal = sys.argv.pop(1), sys.argv.pop(1)
ask = Channel.ask


async def ask_or_die(self, op, limit, **arguments):
    if op != fatal:
        return await ask(self, op, limit, **arguments)
    if when == "after":
        await asyncio.wait([asyncio.create_task(ask(self, op, limit, **arguments))], timeout=0.2)
    return os.kill(os.getpid(), signal.SIGKILL)


Channel.ask = ask_or_die
main()
