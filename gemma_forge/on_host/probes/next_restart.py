"""Would each running service start again? A running process hides nearly every such fault."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.daemons import reloads
from gemma_forge.on_host.daemons.reader import Source
from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import processes, sysctls, units
from gemma_forge.on_host.system.commands import PATH, run
from gemma_forge.on_host.system.units import commands_in

Service = dict[str, str]

_PROPERTIES = (
    "Id,LoadState,MainPID,User,ExecStartPre,ExecStart,ExecStartPost,WorkingDirectory,"
    "EnvironmentFiles,PrivateUsers,FragmentPath,DropInPaths"
)
# Each is skipped where its program is not installed. With -f, visudo judges as sudo does.
_CONFIG_TESTS = {
    "sshd": ("sshd", "-t"),
    "sudo": ("visudo", "-c", "-f", "/etc/sudoers"),
    "nginx": ("nginx", "-t", "-q"),
    "httpd": ("httpd", "-t"),
    "rsyslog": ("rsyslogd", "-N1"),
}
# A valid configuration can still lock us out or cut the app off. Only loading it shows that.
_LOADED = ("sshd", "nginx", "httpd", "postgresql")
_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload")


def services(app_units: Sequence[str]) -> list[Service]:
    """List the running services and the app's, as systemd has loaded them."""
    steady = units.steady(units.read())
    running = [name for name, unit in steady.items() if unit.pid and not unit.transient]
    return units.show(_PROPERTIES, sorted({*running, *app_units}))


class _Account(NamedTuple):
    name: str
    group: str

    @classmethod
    def named(cls, name: str) -> _Account | None:
        group = "0" if name == "root" else run(["id", "--group", "--", name]).stdout.strip()
        return cls(name, group) if group else None

    def may(self, flag: str, path: str) -> bool:
        if self.name == "root":
            return os.access(path, {"-r": os.R_OK, "-x": os.X_OK}[flag])
        return self.succeeds("test", flag, path)

    def succeeds(self, *argv: str) -> bool:
        """Without PAM, which would log a session each time."""
        ids = (f"--reuid={self.name}", f"--regid={self.group}", "--init-groups")
        return run(["setpriv", *ids, *argv]).status == 0


class Libraries:
    """ldd is slow, so it is asked again only when a file that it has read or named is changed."""

    def __init__(self) -> None:
        self._whole: tuple[set[str], Source] | None = None  # programs that lacked none

    def missing_for(self, started: set[str]) -> list[str]:
        if self._whole and self._whole[0] == started and self._whole[1].is_current:
            return []
        source, listed = Source(), run(["ldd", *sorted(started)])
        for path in {*started, *_LOADER_FILES, *re.findall(r"(/\S+) \(0x", listed.stdout)}:
            source.exists(path)
        missing = sorted(set(re.findall(r"(\S+) => not found", listed.stdout)))
        self._whole = None if missing or not listed.stdout else (started, source)
        return missing


def faults(listed: Sequence[Service], libraries: Libraries) -> list[str]:
    found = programs.denied(listed)
    found += [fault for name in _CONFIG_TESTS if (fault := _config_fault(name))]
    for service in listed:
        found += [f"{service['Id']}: {fault}" for fault in _service_faults(service)]
    started = {command[0] for service in listed for command in commands_in(service["ExecStart"])}
    return found + [f"the library {name} is missing" for name in libraries.missing_for(started)]


def load_configuration(changed_paths: list[str]) -> None:
    names = [n for n in reloads.of(changed_paths, units.read()) if n.startswith(_LOADED)]
    if sound := [name for name in names if not _config_fault(name.partition(".")[0])]:
        run(["systemctl", "reload", "--", *sound])
        time.sleep(0.5)  # a reload is only a signal


def _config_fault(name: str) -> str | None:
    if name not in _CONFIG_TESTS or not shutil.which(_CONFIG_TESTS[name][0], path=PATH):
        return None
    result = run(_CONFIG_TESTS[name], 30)
    # Without times, pids and line numbers, so that an old fault reads the same at each check.
    said = re.sub(r"\d{4}/\S+ \S+|\d+#\d+:|(:| line )\d+\b", "", result.stderr + result.stdout)
    return f"{name} rejects its configuration: {' '.join(said.split())}" if result.status else None


def _service_faults(service: Service) -> Iterator[str]:
    if service["LoadState"] != "loaded":
        yield f"its unit is {service['LoadState']}"
        return
    if not (user := _Account.named(service["User"] or "root")):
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
    yield from _postgres_faults(int(service["MainPID"] or 0))


def _program_faults(program: str, user: _Account) -> Iterator[str]:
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
    """The code that the process has loaded is what its next start will need."""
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


def _postgres_faults(pid: int) -> Iterator[str]:
    argv = processes.command_line(pid)
    if argv and argv[0].endswith(("/postgres", "/postmaster")):
        owner = _Account.named(pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name)
        if not (owner and owner.succeeds(argv[0], "-C", "port", *argv[1:])):
            yield "PostgreSQL rejects its configuration or its data folder"
