"""What can be asked of the target. Text that the host prints leaves here without its secrets."""

import asyncio
import base64
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel

from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.target.channel import Channel
from gemma_forge.target.ssh import Account

FIX_SECONDS = 600  # building the AIDE database is the slowest vendor fix
CHECKPOINT_SECONDS = 1800
RECONNECT_SECONDS = 120
GRACE_SECONDS = 60  # on top of a limit that the host enforces itself
BY_HAND = (
    "As root on the host, run `python3 /var/lib/gemma-forge/helper.pyz restore` to go back to the "
    "checkpoint, or the same with `keep` to accept the host as it is."
)

Fact = Literal["file", "unit", "package", "journal", "ports"]


@dataclass(frozen=True)
class Completed:
    status: int
    stdout: str
    stderr: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    touched: tuple[str, ...] = ()  # files under /etc, for a fix

    @property
    def output(self) -> str:
        return "\n".join(filter(None, (self.stdout.strip(), self.stderr.strip())))


class UnitState(BaseModel, frozen=True):
    running: bool
    failed: bool
    wanted: bool


class Differences(BaseModel, frozen=True):
    """The host now, against the open checkpoint."""

    files: tuple[str, ...] = ()
    installed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    started: tuple[str, ...] = ()
    stopped: tuple[str, ...] = ()
    sysctls: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()


class Host:
    _channel: Channel

    def __init__(self, account: Account) -> None:
        self.account = account

    async def __aenter__(self) -> Self:
        self._channel = await Channel.open(self.account)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def claim(self) -> None:
        """Become the only run that may change this host."""
        claim = await self._channel.ask("claim", GRACE_SECONDS)
        if claim["busy"]:
            raise ForgeError(
                f"Another gemma-forge run is working on {self.account.name}.", "Wait until it ends."
            )
        if claim["change_open"]:
            raise HostNeedsPersonError(
                f"An earlier run left a change open on {self.account.name}.", BY_HAND
            )

    async def reconnect(self) -> None:
        """The old helper restores the host when its line drops; wait until it has let go."""
        deadline = time.monotonic() + RECONNECT_SECONDS
        while time.monotonic() < deadline:
            await self._channel.close()
            try:
                self._channel = await Channel.open(self.account)
                if not (await self._channel.ask("claim", GRACE_SECONDS))["busy"]:
                    return
            except ForgeError:
                pass  # the restore that lets us in may still be under way
            await asyncio.sleep(3)
        raise HostNeedsPersonError(
            f"The connection to {self.account.name} was lost during a change, and did not come "
            f"back within {RECONNECT_SECONDS} s.",
            f"Use the host's console. {BY_HAND}",
        )

    async def run(
        self,
        argv: Sequence[str],
        seconds: float,
        inputs: Mapping[str, bytes] | None = None,
        outputs: Sequence[str] = (),
    ) -> Completed:
        """As root, in a scratch folder that holds `inputs`; `outputs` are globs to bring back."""
        reply = await self._channel.ask(
            "run",
            seconds + GRACE_SECONDS,
            argv=list(argv),
            seconds=seconds,
            inputs={name: base64.b64encode(data).decode() for name, data in (inputs or {}).items()},
            outputs=list(outputs),
        )
        return self._completed(reply)

    async def run_fix(self, script: str) -> Completed:
        encoded = base64.b64encode(script.encode()).decode()
        limit = FIX_SECONDS + GRACE_SECONDS
        reply = await self._channel.ask("run_fix", limit, script=encoded, seconds=FIX_SECONDS)
        return self._completed(reply)

    def _completed(self, reply: dict[str, Any]) -> Completed:
        return Completed(
            reply["status"],
            self.account.redact(reply["stdout"]),
            self.account.redact(reply["stderr"]),
            {name: zlib.decompress(base64.b64decode(z)) for name, z in reply["files"].items()},
            tuple(reply.get("touched", ())),
        )

    async def inspect(self, what: Fact, name: str) -> str:
        facts = await self._channel.ask("inspect", GRACE_SECONDS, what=what, name=name)
        return self.account.redact(facts)

    async def units(self) -> dict[str, UnitState]:
        units = await self._channel.ask("units", 3 * GRACE_SECONDS)
        return {name: UnitState(**unit) for name, unit in units.items()}

    async def checkpoint(self) -> None:
        await self._channel.ask("checkpoint", CHECKPOINT_SECONDS)

    async def differences(self) -> Differences:
        return Differences(**await self._channel.ask("differences", CHECKPOINT_SECONDS))

    async def restore(self) -> list[str]:
        """Go back to the checkpoint and verify that. Returns what still differs."""
        left = await self._channel.ask("restore", CHECKPOINT_SECONDS)
        self.account.host_was_restored()
        return list(left)

    async def release(self) -> None:
        """Keep the change: the checkpoint is let go."""
        await self._channel.ask("release", GRACE_SECONDS)
