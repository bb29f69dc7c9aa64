"""`python dying.py before|after REQUEST ARGS...`: the controller, killed at its first REQUEST."""

import asyncio
import os
import signal
import sys

from gemma_forge.cli.main import main
from gemma_forge.remote.ssh_link import SshLink

when, fatal = sys.argv.pop(1), sys.argv.pop(1)
ask = SshLink.ask


async def ask_or_die(self, request):
    if type(request).__name__ != fatal:
        return await ask(self, request)
    if when == "after":
        await asyncio.wait([asyncio.create_task(ask(self, request))], timeout=0.2)
    return os.kill(os.getpid(), signal.SIGKILL)


SshLink.ask = ask_or_die
main()
