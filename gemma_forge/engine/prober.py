"""The prober asks whether the host still does its job. A run and the Ansible role share it.

It notes what is wrong before a change (`remember`), and later reports only what is new. It reaches
the host through a `Link`. The probes that must come from another machine are passed in.
"""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from gemma_forge.engine.baseline import ProbeBaseline, ProbeBaselines
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.faults import Fault, FaultKind
from gemma_forge.protocol.health import NEXT_RESTART, PORTS, UNITS, Health, Probe
from gemma_forge.protocol.link import HelperError, Link
from gemma_forge.protocol.messages.probing import (
    AskPorts,
    FutureFaults,
    PortStatus,
    PredictFaults,
    ReadUnits,
)
from gemma_forge.protocol.messages.session import Completed, RunCommands

PAUSES = (0, 1, 2)  # seconds before each try: one slow answer, or a restart, is not an outage
WARM_UP_SECONDS = 60
COMMAND_SECONDS = 30
QUICK_COMMAND_SECONDS = 1  # a slower command is not run after each of a run's hundreds of fixes
SETTLE_SECONDS = 15  # systemd may keep restarting a unit for so long before it gives up

_LOGIN = "ssh login and sudo"
_APP_URL = "app URL"
_APP_COMMAND = "app command"
_APP_UNITS = "app units"

T = TypeVar("T")


@dataclass(frozen=True)
class HealthSettings:
    """The site's own settings for the probes: what must work, and how to tell."""

    health_command: str = ""  # a bash script that exits with 0 while the app works
    app_units: tuple[str, ...] = ()  # units that must be running
    open_ports: tuple[str, ...] | None = None  # those that must stay open; None for all
    # More bash scripts that must exit with 0, by name. They may hold secrets.
    checks: Mapping[str, str] = field(default_factory=dict, repr=False)

    def guards(self, port: PortStatus) -> bool:
        """Tell whether a port must stay open. `open_ports` says nothing of loopback."""
        if self.open_ports is None or port.is_loopback:
            return True
        listed = (one.removesuffix("/tcp") for one in self.open_ports if one.endswith("/tcp"))
        spans = (numbers.split("-") for numbers in listed)
        return any(int(span[0]) <= port.port <= int(span[-1]) for span in spans)


class UrlProbe(Protocol):
    async def fault(self, is_cut_off: Callable[[], bool] | None = None) -> Fault | None:
        """Fetch the app's URL, with retries of its own, and return why it fails, if it does."""


@dataclass(frozen=True)
class OutsideProbes:
    """The probes that are made from another machine. The role has none, as Ansible makes them."""

    log_in: Callable[[], Awaitable[Fault | None]] | None = None
    url: UrlProbe | None = None


@dataclass(frozen=True)
class _Check:
    """A probe that is yet to run."""

    name: str
    find_faults: Callable[[], Awaitable[Sequence[Fault]]]
    is_retried: bool = True


async def once_warm(check: Callable[[], Awaitable[Health]]) -> Health:
    """Repeat the check until it passes, for at most `WARM_UP_SECONDS`.

    After a restore or a boot, an app may need a while after its unit has started.
    """
    deadline = time.monotonic() + WARM_UP_SECONDS
    while (health := await check()).failed and time.monotonic() < deadline:
        await asyncio.sleep(PAUSES[-1])
    return health


class Prober:
    """Runs the probes, and compares what they find with a baseline.

    Without `screen`, a probe's sentence leaves out what its faults quote from the host, so that it
    is safe for Ansible's log. With it, the sentence has the quotes, and is passed through `screen`.
    `baselines` are those of an earlier prober, such as the one of the role's previous step.
    """

    def __init__(
        self,
        host: Link,
        settings: HealthSettings,
        *,
        outside: OutsideProbes | None = None,
        screen: Callable[[str], str] | None = None,
        baselines: ProbeBaselines | None = None,
    ) -> None:
        self._host = host
        self._settings = settings
        self._outside = outside or OutsideProbes()
        self._screen = screen
        self._baselines = baselines or ProbeBaselines()
        self._command_seconds = 0.0  # how long the health command took the last time

    @property
    def baselines(self) -> ProbeBaselines:
        return self._baselines

    @property
    def guards_app(self) -> bool:
        """Whether a URL, a command or a check of the site's tells if the app works."""
        return bool(self._outside.url or self._settings.health_command or self._settings.checks)

    async def remember(self) -> None:
        """Take a new baseline, so that what is wrong now does not count against a later change."""
        units, first = await self._host.ask(ReadUnits()), self._baselines.first
        # Only the first baseline tries which ports speak HTTP, so no other port is opened twice.
        ports = await self._host.ask(AskPorts(first.web_ports if first else None))
        # The units lack the jobs that timers start, whose ports come and go.
        guarded = tuple(one for one in ports if one.unit in units and self._settings.guards(one))
        now = ProbeBaseline(units, await self._predict(), guarded)
        self._baselines = ProbeBaselines(latest=now, first=first or now)

    def known_faults(self) -> list[Fault]:
        """List the faults that were already predicted when the latest baseline was taken."""
        return self._baselines.latest.future.all_faults

    async def check(self) -> Health:
        """Run all probes, and compare with the host as it was just before the change."""
        return await self._check_against(self._baselines.latest)

    async def check_against_start(self) -> Health:
        """Run all probes, and compare with the host as it was when the run began.

        At the end of a run, this also finds what went wrong between two changes.
        """
        start, latest = self._baselines.start, self._baselines.latest
        # A new way to start a service is no fault in itself, and each change was checked for it.
        future = replace(start.future, starts=latest.future.starts)
        return await self._check_against(replace(start, future=future))

    async def check_essentials(self) -> Health:
        """Probe only the login, the app and the site's checks.

        A reboot or an undo changes the rest by design.
        """
        checks = [*self._outside_checks(), *self._app_checks(), *self._site_checks()]
        return Health(await self._run(checks))

    async def outage(self) -> Health | None:
        """Return the app's probes if one fails. This is quick enough to ask after every fix."""
        return await self.url_outage() or await self.outage_on_host()

    async def url_outage(self, is_cut_off: Callable[[], bool] | None = None) -> Health | None:
        """Ask the app's URL alone. That needs nothing of the helper, so it can run beside a scan.

        `is_cut_off` tells whether the change has touched the firewall or the network.
        """
        faults = await self._url_faults(is_cut_off)
        return Health((self._probe(_APP_URL, faults),)) if faults else None

    async def outage_on_host(self) -> Health | None:
        """Ask the app's command and units. A slow command is left out if the URL can stand in."""
        checks = self._app_checks()
        if self._outside.url and self._command_seconds > QUICK_COMMAND_SECONDS:
            checks = [check for check in checks if check.name != _APP_COMMAND]
        health = Health(await self._run(checks))
        return health if health.failed else None

    async def with_units(self, outage: Health) -> Health:
        """Add the probe of all units, which often tells why the app is down."""
        if any(probe.name == UNITS for probe in outage.probes):
            return outage
        faults = await _try_once(self._units_check(self._baselines.latest))
        return Health((*outage.probes, self._probe(UNITS, faults)))

    def ran_at_start(self, unit: str) -> bool:
        """Tell whether the unit was running when the run began."""
        status = self._baselines.start.units.get(unit)
        return bool(status and status.running)

    def count_as_new(self, units: Collection[str]) -> None:
        """Treat these units as if the host had not had them when the run began."""
        start = self._baselines.start
        others = {name: unit for name, unit in start.units.items() if name not in units}
        self._baselines = replace(self._baselines, first=replace(start, units=others))

    async def broken_by_reboot(self) -> list[str]:
        """List the units that newly fail or keep restarting, or that ran all along and do not now.

        It first waits for units that are still starting.
        """
        deadline = time.monotonic() + SETTLE_SECONDS
        now = await self._host.ask(ReadUnits())
        while any(unit.starting for unit in now.values()) and time.monotonic() <= deadline:
            await asyncio.sleep(1)
            now = await self._host.ask(ReadUnits())

        def is_broken(name: str) -> bool:
            has_stopped = self.ran_at_start(name) and not now[name].running
            return now[name].failed or now[name].restarting or has_stopped

        faults = self._baselines.latest.new_unit_faults(now)
        return [fault.unit for fault in faults if is_broken(fault.unit)]

    async def forgive_reboot(self) -> list[str]:
        """Accept the host as a reboot has left it, and return the units that the reboot broke.

        Of these, only a unit that ran when the run began still counts at the run's end.
        """
        broken, start = await self.broken_by_reboot(), self._baselines.start
        await self.remember()
        latest = self._baselines.latest
        running = {name: unit for name, unit in start.units.items() if unit.running}
        self._baselines = ProbeBaselines(latest, replace(start, units={**latest.units, **running}))
        return broken

    async def units_down(self) -> tuple[str, ...] | None:
        """List all failed units, whatever the baseline. Returns None if the host cannot tell."""
        try:
            units = await self._host.ask(ReadUnits())
        except ForgeError:
            return None
        return tuple(sorted(name for name, unit in units.items() if unit.failed))

    async def _check_against(self, baseline: ProbeBaseline) -> Health:
        """Run the outside probes beside those on the host, which takes one request at a time."""

        async def on_host() -> tuple[Probe, ...]:
            checks = [*self._app_checks(), *self._site_checks(), self._units_check(baseline)]
            if baseline.ports:
                checks.append(_Check(PORTS, functools.partial(self._port_faults, baseline)))
            return (*await self._run(checks), *await self._future_probes(baseline))

        outside, inside = await _all_of(self._run(self._outside_checks()), on_host())
        return Health((*outside, *inside))

    def _outside_checks(self) -> list[_Check]:
        checks = []
        if self._outside.log_in:
            checks.append(_Check(_LOGIN, self._login_faults))
        if self._outside.url:
            checks.append(_Check(_APP_URL, self._url_faults, is_retried=False))
        return checks

    def _app_checks(self) -> list[_Check]:
        checks = []
        if self._settings.health_command:
            checks.append(_Check(_APP_COMMAND, self._command_faults))
        if self._settings.app_units:
            checks.append(_Check(_APP_UNITS, self._app_unit_faults))
        return checks

    def _site_checks(self) -> list[_Check]:
        """List the site file's checks. They may be slow, so `outage` does not run them."""
        return [
            _Check(f"check `{name}`", functools.partial(self._site_check_faults, command))
            for name, command in self._settings.checks.items()
        ]

    def _units_check(self, baseline: ProbeBaseline) -> _Check:
        return _Check(UNITS, functools.partial(self._unit_faults, baseline))

    async def _run(self, checks: Sequence[_Check]) -> tuple[Probe, ...]:
        found = await _all_of(*map(_try_patiently, checks))
        return tuple(self._probe(check.name, faults) for check, faults in zip(checks, found))

    def _probe(self, name: str, faults: Sequence[Fault]) -> Probe:
        """Make a probe's result, with its sentence."""
        separator = ", " if name == UNITS else "; "
        if self._screen:
            sentence = self._screen(separator.join(map(str, faults)))
        else:
            sentence = separator.join(fault.summary for fault in faults)
        causes = tuple(fault for fault in faults if fault.kind is not FaultKind.OTHER)
        return Probe(name, sentence or None, causes)

    async def _login_faults(self) -> list[Fault]:
        fault = await self._outside.log_in() if self._outside.log_in else None
        return [fault] if fault else []

    async def _url_faults(self, is_cut_off: Callable[[], bool] | None = None) -> list[Fault]:
        fault = await self._outside.url.fault(is_cut_off) if self._outside.url else None
        return [fault] if fault else []

    async def _command_faults(self) -> list[Fault]:
        began = time.monotonic()
        done = await self._run_script(self._settings.health_command)
        self._command_seconds = time.monotonic() - began
        return [Fault(f"exit status {done.status}", quote=done.output)] if done.status else []

    async def _site_check_faults(self, command: str) -> list[Fault]:
        """Run a check. Its output is dropped, since an error may repeat a secret of the command."""
        done = await self._run_script(command)
        return [Fault(f"exit status {done.status}")] if done.status else []

    async def _run_script(self, script: str) -> Completed:
        """Run a script from a file, so that it shows in no command line."""
        files = {"health.sh": script.encode()}
        [done] = await self._host.ask(RunCommands([["bash", "health.sh"]], COMMAND_SECONDS, files))
        return done

    async def _port_faults(self, baseline: ProbeBaseline) -> list[Fault]:
        """Compare the ports of the services that still run.

        Whether a service may be gone is for the probe of the units to say.
        """
        faults = baseline.new_port_faults(await self._host.ask(AskPorts(baseline.web_ports)))
        if not faults:
            return []
        units = await self._host.ask(ReadUnits())
        return [fault for fault in faults if fault.unit in units and units[fault.unit].running]

    async def _app_unit_faults(self) -> list[Fault]:
        units = await self._host.ask(ReadUnits())
        running = {name for name, unit in units.items() if unit.running}
        down = [name for name in self._settings.app_units if name not in running]
        return [Fault(f"{', '.join(down)} not running")] if down else []

    async def _unit_faults(self, baseline: ProbeBaseline) -> list[Fault]:
        return baseline.new_unit_faults(await self._host.ask(ReadUnits()))

    async def _predict(self) -> FutureFaults:
        settings = self._settings
        return await self._host.ask(PredictFaults(settings.app_units, settings.open_ports))

    async def _future_probes(self, baseline: ProbeBaseline) -> list[Probe]:
        """Return a result for each of the host's live probes, which it names itself."""
        try:
            now = await self._predict()
        except HelperError as error:
            return [self._probe(NEXT_RESTART, [Fault(error.cause)])]
        new = baseline.new_future_faults(now)
        return [self._probe(name, faults) for name, faults in new.items()]


async def _try_once(check: _Check) -> Sequence[Fault]:
    """Run a check. If the helper cannot answer, that is the check's fault."""
    try:
        return await check.find_faults()
    except HelperError as error:
        return [Fault(error.cause)]


async def _try_patiently(check: _Check) -> Sequence[Fault]:
    """Run a check after each of `PAUSES`, until it passes or waiting cannot help."""
    for pause in PAUSES:
        await asyncio.sleep(pause)
        faults = await _try_once(check)
        # A unit that systemd will restart is "activating". "Failed" means that it has given up.
        is_lasting = any(fault.kind is FaultKind.UNIT_FAILED for fault in faults)
        if not faults or is_lasting or not check.is_retried:
            break
    return faults


async def _all_of(*work: Awaitable[T]) -> list[T]:
    """Await the work side by side. An error is raised only when the rest has ended too."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
