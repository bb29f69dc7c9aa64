"""Predict whether each running service would start again.

A service that keeps running hides nearly every such fault until its next restart.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace

from gemma_forge.on_host.daemons.common import reloads
from gemma_forge.on_host.daemons.common.daemon import Daemon, as_fault
from gemma_forge.on_host.daemons.common.reader import Source
from gemma_forge.on_host.daemons.common.registry import DAEMONS
from gemma_forge.on_host.daemons.common.run_as import RunAs
from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.probes.live_probe import LiveProbe, ProbeContext
from gemma_forge.on_host.probes.services import Service
from gemma_forge.on_host.system import processes, sysctls, units
from gemma_forge.on_host.system.commands import PATH, run
from gemma_forge.on_host.system.units import commands_in
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.health import NEXT_RESTART

_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload")


class NextRestart(LiveProbe):
    """Finds what would keep a service from starting again."""

    name = NEXT_RESTART
    position = 1
    is_slow = True

    def __init__(self) -> None:
        self._libraries = Libraries()

    def faults(self, context: ProbeContext) -> Iterator[Fault]:
        services = context.services
        yield from programs.denied(services)
        yield from filter(None, map(_config_fault, DAEMONS))
        for service in services:
            for fault in _service_faults(service):
                yield replace(as_fault(fault), unit=service["Id"])
        started = {command[0] for one in services for command in commands_in(one["ExecStart"])}
        for name in self._libraries.missing_for(started):
            yield Fault(f"the library {name} is missing")


class Libraries:
    """Finds the shared libraries that programs lack.

    ldd is slow, so it is asked again only when a file that it has read or named has changed.
    """

    def __init__(self) -> None:
        # The programs that lacked no library the last time, and the files that ldd looked at.
        self._complete: tuple[set[str], Source] | None = None

    def missing_for(self, started: set[str]) -> list[str]:
        if self._complete and self._complete[0] == started and self._complete[1].is_current:
            return []
        source, listed = Source(), run(["ldd", *sorted(started)])
        for path in {*started, *_LOADER_FILES, *re.findall(r"(/\S+) \(0x", listed.stdout)}:
            source.exists(path)
        missing = sorted(set(re.findall(r"(\S+) => not found", listed.stdout)))
        self._complete = None if missing or not listed.stdout else (started, source)
        return missing


def load_configuration(changed_paths: list[str]) -> None:
    """Reload the services that logins and the app go through, where they read a changed file.

    A service that rejects its configuration is left alone.
    """
    concerned, sound = reloads.of(changed_paths, units.read()), list[str]()
    for daemon in DAEMONS:
        own = [name for name in concerned if name.startswith(daemon.name)]
        if own and daemon.is_reloaded_before_probes and not _config_fault(daemon):
            sound += own
    if sound:
        run(["systemctl", "reload", "--", *sound])
        time.sleep(0.5)  # a reload is only a signal


def _config_fault(daemon: Daemon) -> Fault | None:
    """Run the daemon's own test of its configuration, if it has one and is installed."""
    if not (daemon.config_test and shutil.which(daemon.config_test[0], path=PATH)):
        return None
    result = run(daemon.config_test, 30)
    if not result.status:
        return None
    # Remove times, pids and line numbers, so that an old fault reads the same at each check.
    said = re.sub(r"\d{4}/\S+ \S+|\d+#\d+:|(:| line )\d+\b", "", result.stderr + result.stdout)
    return Fault(f"{daemon.name} rejects its configuration", quote=" ".join(said.split()))


def _service_faults(service: Service) -> Iterator[str | Fault]:
    """Describe what the service's next start would lack: an account, a file or a permission."""
    if service["LoadState"] != "loaded":
        yield f"its unit is {service['LoadState']}"
        return
    if not (user := RunAs.named(service["User"] or "root")):
        yield f"the account {service['User']} is gone"
        return
    environment = units.parse_environment_files(service["EnvironmentFiles"])
    needed = [file.path for file in environment if file.is_required]
    needed += re.findall(r"^/.*", service["WorkingDirectory"])
    yield from (f"{path} is missing" for path in needed if not os.path.exists(path))
    for program, *arguments in commands_in(service["ExecStart"]):
        yield from _program_faults(shutil.which(program, path=PATH) or program, user)
        for path in (word for word in arguments if word.endswith((".py", ".sh", ".jar", ".js"))):
            if path.startswith("/") and not user.may("-r", path):
                yield f"{user.name} cannot read {path}"
    limit = sysctls.value("user.max_user_namespaces")
    if service["PrivateUsers"] not in ("no", "") and limit == "0":
        yield "it needs a user namespace, and user.max_user_namespaces is 0"
    yield from _loaded_code_faults(int(service["MainPID"] or 0))
    for daemon in DAEMONS:
        yield from daemon.restart_faults(int(service["MainPID"] or 0))


def _program_faults(program: str, user: RunAs) -> Iterator[str]:
    """Describe why the account could not start the program or its interpreter."""
    if not (os.path.isfile(program) and user.may("-x", program)):  # noexec counts too
        yield f"{user.name} cannot run {program}"
        return
    with open(program, "rb") as file:
        head = file.readline(200).decode(errors="replace")
    if head.startswith("#!") and head[2:].split():
        interpreter = head[2:].split()[0]
        if not (user.may("-r", program) and user.may("-x", interpreter)):
            yield f"{user.name} cannot run {program} with {interpreter}"
    elif not head.startswith("\x7fELF"):
        yield f"{program} is not a program"


def _loaded_code_faults(pid: int) -> Iterator[str]:
    """Describe the code that the process has loaded and could not load again at its next start."""
    loaded = processes.loaded_code(pid)
    if not loaded or os.stat(f"/proc/{pid}/root")[1:3] != os.stat("/")[1:3]:
        return  # it has a root folder of its own
    for path in sorted({file.path for file in loaded}):
        folder, name = os.path.split(path)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        stem = re.split(r"\.so|-\d", name)[0]  # an update renames a library
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            yield f"it loads code from {folder}, which is mounted noexec"
        elif not (os.path.exists(path) or any(n.startswith(stem) for n in os.listdir(folder))):
            yield f"{path} is missing"
