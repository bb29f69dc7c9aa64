"""Is the host still doing its job, and can we still get in?"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gemma_forge import text
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.faults import (
    NEXT_RESTART,
    Fault,
    FaultKind,
    Units,
    app_fault,
    new_boot_faults,
    new_unit_faults,
)
from gemma_forge.protocol.health import UNITS, Health, Probe
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.probing import FutureFaults
from gemma_forge.remote.app_url import AppUrl
from gemma_forge.remote.host import Host
from gemma_forge.remote.ssh import SAY_READY
from gemma_forge.settings import Settings

PAUSES = (0, 1, 2)  # before each try: one slow answer, or a restart, is not an outage
WARM_UP_SECONDS = 60
COMMAND_SECONDS = 30
QUICK_COMMAND_SECONDS = 1  # a run has hundreds of fixes
SETTLE_SECONDS = 15  # for a unit that systemd keeps restarting, until it gives up
_APP_URL = "app URL"
_APP_COMMAND = "app command"

T = TypeVar("T")
Check = Callable[[], Awaitable[Sequence[Fault]]]


async def once_warm(check: Callable[[], Awaitable[Health]]) -> Health:
    """After a restore or a boot: an app may need a while after its unit has started."""
    deadline = time.monotonic() + WARM_UP_SECONDS
    while (health := await check()).failed and time.monotonic() < deadline:
        await asyncio.sleep(PAUSES[-1])
    return health


async def _all_of(*work: Awaitable[T]) -> list[T]:
    """An error is raised only when the rest has ended too."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


@dataclass(frozen=True)
class _Baseline:
    units: Units = field(default_factory=dict)
    outlook: FutureFaults = field(default_factory=FutureFaults)


class Prober:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._url = AppUrl(str(settings.health_url)) if settings.health_url else None
        self._command = settings.health_command
        self._command_seconds = 0.0  # for its last run
        self._app_units = settings.app_units
        self._latest = _Baseline()
        self._start: _Baseline | None = None

    @property
    def guards_app(self) -> bool:
        return bool(self._url or self._command)

    async def remember(self) -> None:
        """What is wrong now does not count against a later change."""
        self._latest = _Baseline(await self._host.units(), await self._host.outlook())
        self._start = self._start or self._latest

    def known_faults(self) -> list[str]:
        return [fault for faults in self._latest.outlook.faults.values() for fault in faults]

    async def check(self) -> Health:
        """Against the host as it was just before the change."""
        return await self._check_against(self._latest)

    async def check_against_start(self) -> Health:
        """For the end of a run: what went wrong between two changes counts too."""
        start = self._start or self._latest
        # A new way to start a service is no fault in itself. Each change was held to that.
        outlook = FutureFaults(faults=start.outlook.faults, starts=self._latest.outlook.starts)
        return await self._check_against(_Baseline(start.units, outlook))

    def ran_at_start(self, unit: str) -> bool:
        return bool((self._start or self._latest).units.get(unit, {}).get("running"))

    async def broken_by_reboot(self) -> list[str]:
        """Units that fail now and did not before, or that ran all through the run and do not."""
        deadline, before = time.monotonic() + SETTLE_SECONDS, self._latest.units
        while True:
            now = await self._host.units()
            if time.monotonic() > deadline or not any(u.get("starting") for u in now.values()):
                break
            await asyncio.sleep(1)
        names = (fault.unit for fault in new_unit_faults(before, now))
        return [n for n in names if self._is_broken(n, now[n])]

    def _is_broken(self, name: str, unit: Mapping[str, bool]) -> bool:
        has_stopped = self.ran_at_start(name) and not unit["running"]
        return unit["failed"] or unit.get("restarting", False) or has_stopped

    async def forgive_reboot(self) -> str | None:
        """Returns the units' new faults. Only a unit that ran at the run's start still counts."""
        down, start = await self.broken_by_reboot(), self._start or self._latest
        await self.remember()
        running = {name: unit for name, unit in start.units.items() if unit["running"]}
        self._start = _Baseline({**self._latest.units, **running}, start.outlook)
        return f"these units are down: {text.some(down, 8)}" if down else None

    async def units_down(self) -> tuple[str, ...] | None:
        """None where the host cannot tell."""
        try:
            return tuple(
                sorted(n for n, unit in (await self._host.units()).items() if unit["failed"])
            )
        except ForgeError:
            return None

    async def _check_against(self, baseline: _Baseline) -> Health:
        """The host answers one request at a time, and the probes from outside need none."""

        async def on_host() -> tuple[Probe, ...]:
            now = await self._run(
                self._of_app() | {UNITS: lambda: self._check_units(baseline.units)}
            )
            return (*now, *await self._check_outlook(baseline.outlook))

        outside, inside = await _all_of(self._run(self._from_outside()), on_host())
        return Health((*outside, *inside))

    async def check_essentials(self) -> Health:
        """Only the app and the way in: for a reboot or an undo, which change the rest by design."""
        return Health(await self._run(self._from_outside() | self._of_app()))

    async def outage(self) -> Health | None:
        """Return the app's failed probes, if any. It is quick enough to ask after every fix."""
        return await self.url_outage() or await self.outage_on_host()

    async def url_outage(self, is_cut_off: Callable[[], bool] = bool) -> Health | None:
        """Ask the app's URL alone. That needs nothing of the host, so it can run beside a scan."""
        if not (faults := await self._fetch_url(is_cut_off)):
            return None
        return Health((self._probe(_APP_URL, faults),))

    async def outage_on_host(self) -> Health | None:
        """Ask the app's command and units. A slow command is left out if the URL can stand in."""
        checks = self._of_app()
        if self._url and self._command_seconds > QUICK_COMMAND_SECONDS:
            del checks[_APP_COMMAND]
        health = Health(await self._run(checks))
        return health if health.failed else None

    async def with_units(self, outage: Health) -> Health:
        """Add the probe of all units, which often tells why the app is down."""
        if any(probe.name == UNITS for probe in outage.probes):
            return outage
        try:
            faults = await self._check_units(self._latest.units)
        except HelperError as error:
            faults = [Fault(error.cause)]
        return Health((*outage.probes, self._probe(UNITS, faults)))

    def _from_outside(self) -> dict[str, Check]:
        checks: dict[str, Check] = {"ssh login and sudo": self._log_in}
        if self._url:
            checks[_APP_URL] = self._fetch_url
        return checks

    def _of_app(self) -> dict[str, Check]:
        checks: dict[str, Check] = {}
        if self._command:
            checks[_APP_COMMAND] = self._run_command
        if self._app_units:
            checks["app units"] = self._check_app_units
        return checks

    async def _run(self, checks: dict[str, Check]) -> tuple[Probe, ...]:
        faults = await _all_of(*map(self._patiently, checks, checks.values()))
        return tuple(map(self._probe, checks, faults))

    def _probe(self, name: str, faults: Sequence[Fault]) -> Probe:
        joined = (", " if name == UNITS else "; ").join(map(str, faults))
        said = " ".join(self._host.account.redact(joined).split())
        causes = tuple(fault for fault in faults if fault.kind is not FaultKind.OTHER)
        return Probe(name, text.shorten(said, 100) or None, causes)

    async def _patiently(self, name: str, check: Check) -> Sequence[Fault]:
        for pause in PAUSES:
            await asyncio.sleep(pause)
            try:
                faults = await check()
            except HelperError as error:
                faults = [Fault(error.cause)]
            has_given_up = any(fault.kind is FaultKind.UNIT_FAILED for fault in faults)
            if not faults or has_given_up or name == _APP_URL:
                break
        return faults

    async def _log_in(self) -> list[Fault]:
        """On a new connection: the open one survives nearly every way of breaking logins."""
        account = self._host.account
        try:
            async with await account.log_in() as connection:
                await account.start_as_root(connection, SAY_READY)
                if account.password_has_worked:
                    await account.try_password(connection)
        except ForgeError as error:
            return [Fault(error.cause)]
        return []

    async def _check_units(self, before: Units) -> list[Fault]:
        return new_unit_faults(before, await self._host.units())

    async def _check_app_units(self) -> list[Fault]:
        fault = app_fault(self._app_units, await self._host.units())
        return [Fault(fault)] if fault else []

    async def _check_outlook(self, before: FutureFaults) -> list[Probe]:
        try:
            now = await self._host.outlook()
        except HelperError as error:
            return [self._probe(NEXT_RESTART, [Fault(error.cause)])]
        new = new_boot_faults(vars(before), vars(now))
        return [self._probe(name, faults) for name, faults in new.items()]

    async def _fetch_url(self, is_cut_off: Callable[[], bool] | None = None) -> list[Fault]:
        fault = await self._url.fault(is_cut_off) if self._url else None
        return [fault] if fault else []

    async def _run_command(self) -> list[Fault]:
        script = {"health.sh": str(self._command).encode()}
        began = time.monotonic()
        result = await self._host.run(["bash", "health.sh"], COMMAND_SECONDS, script)
        self._command_seconds = time.monotonic() - began
        return [Fault(f"exit status {result.status}", result.output)] if result.status else []
