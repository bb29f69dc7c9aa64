"""The controller's end of the line to the root helper."""

import asyncio
import contextlib
import json
from importlib import resources
from typing import Any

import asyncssh

from gemma_forge.errors import ForgeError
from gemma_forge.remote import helper_archive
from gemma_forge.remote.ssh import SUDO_SECONDS, Account, Connection, Process

HEADER_BYTES = 12
LARGEST_REPLY = 256 << 20
RENEW_SECONDS = 1
CLEAN_UP_SECONDS = 1800  # it may hold a restore; keepalives end a dead line much sooner


class ConnectionLostError(ForgeError):
    def __init__(self, target: str) -> None:
        super().__init__(
            f"The connection to {target} was lost.",
            "Check the host and the network, and go on with --resume.",
        )


class HelperError(ForgeError):
    """The helper is alive, but could not do what was asked."""


class Channel:
    """One request at a time. A new request cancels a command whose caller has gone."""

    def __init__(self, account: Account, connection: Connection, process: Process) -> None:
        self._account = account
        self._connection = connection
        self._process = process
        self._lock = asyncio.Lock()
        self._last_id = 0
        self._reading: asyncio.Task[dict[str, Any]] | None = None
        self._renewing = asyncio.create_task(self._renew_lease())

    @classmethod
    async def open(cls, account: Account) -> "Channel":
        archive = helper_archive.build()
        bootstrap = (resources.files("gemma_forge.on_host") / "bootstrap.py").read_text()
        with contextlib.ExitStack() as on_failure:
            connection = await account.log_in()
            on_failure.callback(connection.close)
            argv = ["python3", "-I", "-c", bootstrap, str(len(archive))]
            process = await account.start_as_root(connection, argv)
            process.stdin.write(archive)
            try:
                await asyncio.wait_for(process.stdout.readuntil(b"-loaded\n"), SUDO_SECONDS)
            except (OSError, EOFError, asyncssh.Error) as error:
                raise ForgeError(
                    f"The helper did not start on {account.name}.",
                    "The target must be Linux with Python 3.9 or later.",
                ) from error
            on_failure.pop_all()
        return cls(account, connection, process)

    async def ask(self, op: str, limit: float, **arguments: object) -> Any:
        async with self._lock:
            self._last_id += 1
            body = json.dumps({"id": self._last_id, "op": op, "arguments": arguments}).encode()
            try:
                self._process.stdin.write(b"%*d%s" % (HEADER_BYTES, len(body), body))
                async with asyncio.timeout(limit):
                    while (reply := await self._next_reply())["id"] != self._last_id:
                        pass
            except (OSError, EOFError, ValueError, asyncssh.Error) as error:
                self._connection.abort()
                raise ConnectionLostError(self._account.name) from error
        if "error" in reply:
            raise HelperError(
                f"On {self._account.name}: {self._account.redact(reply['error'])}.",
                "Mend that on the host, and run again.",
            )
        return reply["result"]

    async def _renew_lease(self) -> None:
        """For as long as the controller lives, whatever it is waiting for."""
        with contextlib.suppress(OSError, asyncssh.Error):
            while True:
                await asyncio.sleep(RENEW_SECONDS)
                self._process.stdin.write(b"%*d" % (HEADER_BYTES, 0))

    async def _next_reply(self) -> dict[str, Any]:
        # Shielded, so that a cancelled caller never leaves half a reply in the stream.
        self._reading = self._reading or asyncio.create_task(self._read_reply())
        reply = await asyncio.shield(self._reading)
        self._reading = None
        return reply

    async def _read_reply(self) -> dict[str, Any]:
        size = int(await self._process.stdout.readexactly(HEADER_BYTES))
        if size > LARGEST_REPLY:
            raise ValueError(f"a reply of {size} bytes")
        return dict(json.loads(await self._process.stdout.readexactly(size)))

    async def close(self) -> None:
        """Waits for the helper to clean up, so that the next run finds the host free."""
        tasks = [task for task in (self._renewing, self._reading) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.suppress(OSError, asyncssh.Error):
            self._process.stdin.write_eof()
            await asyncio.wait_for(self._process.communicate(), CLEAN_UP_SECONDS)
        self._connection.close()
