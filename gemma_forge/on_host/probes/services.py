"""The services that the live probes look at."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gemma_forge.on_host.system import units

Service = Mapping[str, str]  # the properties below, as `systemctl show` prints them

_PROPERTIES = (
    "Id,LoadState,MainPID,User,ExecStartPre,ExecStart,ExecStartPost,WorkingDirectory,"
    "EnvironmentFiles,PrivateUsers,FragmentPath,DropInPaths"
)


def list_services(app_units: Sequence[str]) -> Sequence[Service]:
    """List the running services and the app's, as systemd has loaded them."""
    steady = units.steady(units.read())
    running = [name for name, unit in steady.items() if unit.pid and not unit.transient]
    return units.show(_PROPERTIES, sorted({*running, *app_units}))
