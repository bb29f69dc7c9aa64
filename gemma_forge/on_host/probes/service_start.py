"""Notice when a service would start in another way than before.

Only a restart shows that the new way works, and the probes restart nothing. So such a change is a
fault, unless the fix itself has restarted the service.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.probes.programs import is_system
from gemma_forge.on_host.probes.services import Service
from gemma_forge.on_host.system import files, units
from gemma_forge.on_host.system.units import commands_in


def digests(listed: Sequence[Service], app_units: Sequence[str]) -> dict[str, str]:
    """Return, for each service, a digest of its commands, its account and the site's scripts.

    For the app's units and those defined in /etc, the digest also covers the unit files.
    """
    found = {}
    for service in listed:
        own = _own_scripts(service)
        if service["Id"] in app_units or service["FragmentPath"].startswith("/etc/"):
            own += _unit_files(service)
        contents = [files.digest(os.path.realpath(path)) for path in own if os.path.isfile(path)]
        facts = repr((_commands(service), service["User"], contents)).encode()
        found[service["Id"]] = hashlib.sha256(facts).hexdigest()
    return found


class RestartedServices:
    """Tracks the services that a fix has restarted after systemd had read their files."""

    def __init__(self) -> None:
        # By unit and invocation id: the time of systemd's last reload before that start.
        self._reloads: dict[tuple[str, str], int] = {}

    @contextlib.contextmanager
    def during_a_fix(self) -> Iterator[None]:
        """Note the services that start during the block, after systemd's latest reload.

        This must be noted at once, since a later reload would hide which of the two came first.
        """
        before = units.invocations()
        yield
        reloaded = units.reload_time()
        for started in units.invocations().items() - before.items():
            if reloaded < units.start_time(started[0]):
                self._reloads[started] = reloaded

    def among(self, listed: Sequence[Service]) -> list[str]:
        """List the services that still run from such a restart, with their files unchanged."""
        current = units.read() if self._reloads else {}

        def is_proved(service: Service) -> bool:
            unit = current.get(service["Id"])
            if not (unit and unit.running):
                return False
            reloaded = self._reloads.get((service["Id"], unit.invocation), 0)
            return _last_change(service) < reloaded

        return [service["Id"] for service in listed if is_proved(service)]


def _last_change(service: Service) -> int:
    """Return when the service's files last changed. A removed drop-in shows in its folder."""
    paths = [*_own_scripts(service), *_unit_files(service)]
    paths += [f"{root}/systemd/system/{service['Id']}.d" for root in ("/etc", "/run", "/usr/lib")]
    return max((os.stat(path).st_ctime_ns for path in paths if os.path.exists(path)), default=0)


def _commands(service: Service) -> list[list[str]]:
    return [command for key in service if "Exec" in key for command in commands_in(service[key])]


def _unit_files(service: Service) -> list[str]:
    return [service["FragmentPath"], *service["DropInPaths"].split()]


def _own_scripts(service: Service) -> list[str]:
    """List the site's own programs and scripts that the service's commands name."""
    words = (word for command in _commands(service) for word in command)
    return [w for w in words if w.startswith("/") and not is_system(w) and _is_script(w)]


def _is_script(path: str) -> bool:
    runnable = os.access(path, os.X_OK) or path.endswith((".py", ".sh", ".jar", ".js", ".rb"))
    return runnable and os.path.isfile(path)
