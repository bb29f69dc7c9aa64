"""Handlers for what the probes ask of the host."""

from __future__ import annotations

from collections.abc import Mapping

from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.probes import next_login, next_restart, registry, service_start
from gemma_forge.on_host.probes.ask_ports import PortAsker
from gemma_forge.on_host.probes.live_probe import ProbeContext
from gemma_forge.on_host.probes.services import list_services
from gemma_forge.on_host.system import commands, units
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.probing import (
    AskPorts,
    FutureFaults,
    LoadConfiguration,
    PredictFaults,
    ReadPasswordAge,
    ReadUnits,
    RestartUnit,
    UnitStatus,
)


class ProbeHandlers:
    """Answers the requests of `messages/probing`."""

    def __init__(
        self, claim: Claim, account: str, restarted: service_start.RestartedServices
    ) -> None:
        self._claim = claim
        self._account = account
        self._restarted = restarted
        self._probes = registry.find_probes()
        self._ports = PortAsker()

    def routes(self) -> list[Route]:
        return [
            ReadUnits.answered_by(_read_units),
            AskPorts.answered_by(lambda request: self._ports.ask(request.web_ports)),
            PredictFaults.answered_by(self._predict_faults),
            LoadConfiguration.answered_by(_load_configuration),
            RestartUnit.answered_by(_restart_unit),
            ReadPasswordAge.answered_by(lambda _: next_login.password_age(self._account)),
        ]

    def _predict_faults(self, request: PredictFaults) -> FutureFaults:
        # Only a run that has claimed the host may have systemd read changed unit files.
        if self._claim.held and units.needs_reload():
            units.reload()
        services = list_services(request.app_units)
        context = ProbeContext(self._account, services, request.open_ports)
        return FutureFaults(
            faults=registry.run_probes(self._probes, context),
            starts=service_start.digests(services, request.app_units),
            proved=self._restarted.among(services),
        )


def _read_units(_: ReadUnits) -> Mapping[str, UnitStatus]:
    return {
        name: UnitStatus(
            # A job stays active after its package is gone, with no process and no file.
            running=unit.running and bool(unit.pid or unit.has_file),
            failed=unit.state == "failed",
            starting=unit.is_starting,
            restarting=unit.restarting,
            invocation=unit.invocation,
            wanted=unit.wanted and not unit.skipped,
        )
        for name, unit in units.read().items()
    }


def _load_configuration(request: LoadConfiguration) -> None:
    next_restart.load_configuration(list(request.paths))


def _restart_unit(request: RestartUnit) -> bool:
    commands.run(["systemctl", "reset-failed", "--", request.unit])
    unit = units.read().get(request.unit)
    if not (unit and unit.wanted):
        return False
    # What it requires may have hit its start limit, and would then fail for that reason alone.
    [links] = units.show("Requires,BindsTo", [request.unit])
    if needed := " ".join(links.values()).split():
        commands.run(["systemctl", "reset-failed", "--", *needed])
    commands.run(["systemctl", "restart", "--", request.unit])
    return True
