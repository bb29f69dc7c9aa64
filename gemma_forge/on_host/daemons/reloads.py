"""Which running services read a changed file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from gemma_forge.on_host.system.units import Unit

# Beyond the rule that /etc/nginx belongs to nginx and /etc/rsyslog.d to rsyslog.
_ALSO = {"crypto-policies": "sshd", "dbus-1": "dbus", "pgsql": "postgresql"}
_OF_UNITS = re.compile(r"/(systemd|init\.d)\b|\.(service|socket|timer|path)\b")


def is_of_units(path: str) -> bool:
    """systemd itself may read it."""
    return bool(_OF_UNITS.search(path))


def of(paths: Iterable[str], units: Mapping[str, Unit]) -> list[str]:
    """Only those that can reload, which costs no outage."""
    names = {found[1] for path in paths if (found := re.match(r"/(?:etc|var/lib)/([^/.]+)", path))}
    topics = tuple({_ALSO.get(name, name) for name in names} - {"systemd"})
    return sorted(
        name
        for name, unit in units.items()
        if unit.running and unit.pid and unit.can_reload and name.startswith(topics)
    )
