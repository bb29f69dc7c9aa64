"""One SSH connection to the helper: start the helper as root, and exchange frames with it."""

import asyncio
import contextlib
import json
from importlib import resources

import asyncssh

from gemma_forge.errors import ForgeError
from gemma_forge.protocol import frames
from gemma_forge.protocol.frames import AnswerFrame, RequestFrame
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.remote import helper_archive
from gemma_forge.remote.ssh import SUDO_SECONDS, Account, Connection, Process

LARGEST_REPLY = 256 << 20
RENEW_SECONDS = 1
CLEAN_UP_SECONDS = 1800  # it may include a restore; keepalives end a dead connection much sooner


class Channel:
    """Carries one request at a time. A new request cancels a command whose caller has gone."""

    def __init__(self, account: Account, connection: Connection, process: Process) -> None:
        self._account = account
        self._connection = connection
        self._process = process
        self._lock = asyncio.Lock()
        self._last_id = 0
        self._reading: asyncio.Task[AnswerFrame] | None = None
        self._renewing = asyncio.create_task(self._renew_lease())

    @classmethod
    async def open(cls, account: Account) -> "Channel":
        """Log in, start Python as root, and send it the helper's program."""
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

    async def exchange(self, name: str, fields: object, seconds: float) -> AnswerFrame:
        """Send a request and wait for its answer. Answers to cancelled requests are skipped."""
        async with self._lock:
            self._last_id += 1
            frame = frames.pack(RequestFrame(self._last_id, name, fields))
            try:
                self._process.stdin.write(frame)
                async with asyncio.timeout(seconds):
                    while (answer := await self._next_answer()).id != self._last_id:
                        pass
            except (OSError, EOFError, ValueError, TypeError, asyncssh.Error) as error:
                self._connection.abort()
                raise ConnectionLostError(self._account.name) from error
        return answer

    async def _renew_lease(self) -> None:
        """Renew the lease for as long as the controller lives, whatever it is waiting for."""
        with contextlib.suppress(OSError, asyncssh.Error):
            while True:
                await asyncio.sleep(RENEW_SECONDS)
                self._process.stdin.write(frames.LEASE_RENEWAL)

    async def _next_answer(self) -> AnswerFrame:
        # Shielded, so that a cancelled caller never leaves half a frame in the stream.
        self._reading = self._reading or asyncio.create_task(self._read_answer())
        answer = await asyncio.shield(self._reading)
        self._reading = None
        return answer

    async def _read_answer(self) -> AnswerFrame:
        size = int(await self._process.stdout.readexactly(frames.HEADER_BYTES))
        if size > LARGEST_REPLY:
            raise ValueError(f"a reply of {size} bytes")
        return AnswerFrame(**json.loads(await self._process.stdout.readexactly(size)))

    async def close(self) -> None:
        """Hang up, and wait for the helper to clean up, so the next run finds the host free."""
        tasks = [task for task in (self._renewing, self._reading) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.suppress(OSError, asyncssh.Error):
            self._process.stdin.write_eof()
            await asyncio.wait_for(self._process.communicate(), CLEAN_UP_SECONDS)
        self._connection.close()
