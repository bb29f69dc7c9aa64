"""Tell which running services read a changed file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from gemma_forge.on_host.daemons.common.registry import DAEMONS
from gemma_forge.on_host.system.units import Unit

# As a rule /etc/nginx belongs to nginx, and /etc/rsyslog.d to rsyslog. These are the exceptions.
_DAEMON_BY_FOLDER = {"dbus-1": "dbus"} | {
    name: daemon.name for daemon in DAEMONS for name in daemon.other_folders
}
_OF_UNITS = re.compile(r"/(systemd|init\.d)\b|\.(service|socket|timer|path)\b")


def is_of_units(path: str) -> bool:
    """Tell whether systemd itself may read the file."""
    return bool(_OF_UNITS.search(path))


def of(paths: Iterable[str], units: Mapping[str, Unit]) -> list[str]:
    """List the running services that read these files and can reload, which costs no outage."""
    return [name for name in reading(paths, units) if units[name].can_reload]


def reading(paths: Iterable[str], units: Mapping[str, Unit]) -> list[str]:
    """List the running services that read these files."""
    names = {found[1] for path in paths if (found := re.match(r"/(?:etc|var/lib)/([^/.]+)", path))}
    topics = tuple({_DAEMON_BY_FOLDER.get(name, name) for name in names} - {"systemd"})
    return sorted(
        name
        for name, unit in units.items()
        if unit.running and unit.pid and name.startswith(topics)
    )


def programs_reloaded_before_probes(paths: Iterable[str], units: Mapping[str, Unit]) -> set[str]:
    """List the programs that are reloaded before the probes of a change to these files."""
    concerned = of(paths, units)
    readers = (r for daemon in DAEMONS if daemon.is_reloaded_before_probes for r in daemon.readers)
    return {reader.program for reader in readers if reader.unit in concerned}
