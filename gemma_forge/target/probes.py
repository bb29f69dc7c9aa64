"""Is the host still doing its job, and can we still get in?"""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import httpx2

from gemma_forge import text
from gemma_forge.errors import ForgeError
from gemma_forge.settings import Settings
from gemma_forge.target.channel import HelperError
from gemma_forge.target.host import Host, UnitState
from gemma_forge.target.ssh import READY

TRIES = 3  # a service that a fix restarted needs a moment
PAUSE_SECONDS = 1
URL_SECONDS = 5
COMMAND_SECONDS = 30


@dataclass(frozen=True)
class Probe:
    name: str
    fault: str | None = None


@dataclass(frozen=True)
class Health:
    probes: tuple[Probe, ...]

    @property
    def failed(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.fault]

    def __str__(self) -> str:
        faults = "; ".join(f"{probe.name} failed ({probe.fault})" for probe in self.failed)
        return faults or f"all {len(self.probes)} probes passed"


class Prober:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._url = settings.health_url
        self._command = settings.health_command
        self._units: dict[str, UnitState] = {}

    @property
    def guards_app(self) -> bool:
        return bool(self._url or self._command)

    async def remember_units(self) -> None:
        """Units that are down now do not count against a later change."""
        self._units = await self._host.units()

    async def check(self) -> Health:
        checks = {"ssh login and sudo": self._log_in, "units": self._check_units}
        if self._url:
            checks["app URL"] = self._fetch_url
        if self._command:
            checks["app command"] = self._run_command
        faults = await asyncio.gather(*map(self._patiently, checks.values()))
        return Health(tuple(map(Probe, checks, faults)))

    async def _patiently(self, check: Callable[[], Awaitable[str | None]]) -> str | None:
        fault = await check()
        for _ in range(TRIES - 1):
            if fault:
                await asyncio.sleep(PAUSE_SECONDS)
                fault = await check()
        return fault and text.shorten(" ".join(self._host.account.redact(fault).split()), 100)

    async def _log_in(self) -> str | None:
        """On a new connection: the open one survives nearly every way of breaking logins."""
        account = self._host.account
        try:
            async with await account.log_in() as connection:
                await account.start_as_root(connection, ["echo", READY])
        except ForgeError as error:
            return error.cause
        return None

    async def _check_units(self) -> str | None:
        try:
            now = await self._host.units()
        except HelperError as error:
            return error.cause
        faults = []
        for name, unit in sorted(now.items()):
            before = self._units.get(name)
            if unit.failed and not (before and before.failed):
                faults.append(f"{name} failed")
            # A fix that means to stop a service also disables it.
            elif before and before.running and unit.wanted and not unit.running:
                faults.append(f"{name} stopped")
        return ", ".join(faults) or None

    async def _fetch_url(self) -> str | None:
        # No proxy: it could answer for an app that is down. The machine's own CAs, for site ones.
        trust = ssl.create_default_context() if str(self._url).startswith("https") else False
        client = httpx2.AsyncClient(trust_env=False, verify=trust, timeout=None)
        try:
            async with (
                asyncio.timeout(URL_SECONDS),
                client,
                client.stream("GET", str(self._url)) as response,
            ):
                return None if response.is_success else f"HTTP {response.status_code}"
        except TimeoutError:
            return f"no answer within {URL_SECONDS} s"
        except httpx2.HTTPError as error:
            return f"no answer: {str(error) or 'the connection was closed'}"

    async def _run_command(self) -> str | None:
        script = {"health.sh": str(self._command).encode()}
        result = await self._host.run(["bash", "health.sh"], COMMAND_SECONDS, script)
        return f"exit status {result.status}: {result.output}" if result.status else None
