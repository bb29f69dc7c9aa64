"""Would each running service start again? A running process hides nearly every such fault."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import time
from collections.abc import Iterator, Sequence

from . import programs, reloads, state
from .commands import PATH, run
from .programs import commands_in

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


def services(app_units: Sequence[str]) -> list[Service]:
    """The running services and the app's, as their files define them now."""
    if state.needs_reload():
        run(["systemctl", "daemon-reload"])
        state.forget_units()
    units = state.steady(state.units())
    running = [name for name, unit in units.items() if unit.pid and not unit.transient]
    return state.show(_PROPERTIES, sorted({*running, *app_units}))


def faults(listed: Sequence[Service]) -> list[str]:
    found = programs.denied(listed)
    found += [fault for name in _CONFIG_TESTS if (fault := _config_fault(name))]
    for service in listed:
        found += [f"{service['Id']}: {fault}" for fault in _service_faults(service)]
    started = {command[0] for service in listed for command in commands_in(service["ExecStart"])}
    libraries = re.findall(r"(\S+) => not found", run(["ldd", *sorted(started)]).stdout)
    return found + [f"the library {name} is missing" for name in sorted(set(libraries))]


def load_configuration(changed_paths: list[str]) -> None:
    names = [n for n in reloads.of(changed_paths, state.units()) if n.startswith(_LOADED)]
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
    user = service["User"] or "root"
    if user != "root" and run(["id", "--", user]).status:
        yield f"the account {user} is gone"
        return
    needed = re.findall(r"^(/.*) \(ignore_errors=no", service["EnvironmentFiles"], re.MULTILINE)
    needed += re.findall(r"^/.*", service["WorkingDirectory"])
    yield from (f"{path} is missing" for path in needed if not os.path.exists(path))
    for program, *arguments in commands_in(service["ExecStart"]):
        yield from _program_faults(shutil.which(program, path=PATH) or program, user)
        for path in (word for word in arguments if word.endswith((".py", ".sh", ".jar", ".js"))):
            if path.startswith("/") and _as(user, "test", "-r", path):
                yield f"{user} cannot read {path}"
    limit = state.text_of("/proc/sys/user/max_user_namespaces").strip()
    if service["PrivateUsers"] not in ("no", "") and limit == "0":
        yield "it needs a user namespace, and user.max_user_namespaces is 0"
    yield from _loaded_code_faults(service["MainPID"])
    yield from _postgres_faults(service["MainPID"])


def _as(user: str, *argv: str) -> int:
    """Without PAM, which would log a session each time."""
    if user == "root":
        return run(argv).status
    group = run(["id", "--group", "--", user]).stdout.strip()
    return run(["setpriv", f"--reuid={user}", f"--regid={group}", "--init-groups", *argv]).status


def _program_faults(program: str, user: str) -> Iterator[str]:
    if not os.path.isfile(program) or _as(user, "test", "-x", program):  # noexec counts too
        yield f"{user} cannot run {program}"
        return
    with open(program, "rb") as file:
        head = file.readline(200).decode(errors="replace")
    if head.startswith("#!") and head[2:].split():
        if _as(user, "test", "-r", program, "-a", "-x", interpreter := head[2:].split()[0]):
            yield f"{user} cannot run {program} with {interpreter}"
    elif not head.startswith("\x7fELF"):
        yield f"{program} is not a program"


def _loaded_code_faults(pid: str) -> Iterator[str]:
    """The code that the process has loaded is what its next start will need."""
    maps = state.text_of(f"/proc/{pid}/maps")
    if not maps or os.stat(f"/proc/{pid}/root")[1:3] != os.stat("/")[1:3]:
        return  # it has a root folder of its own
    for path in sorted(set(re.findall(r" ..x. [^/\n]+(/(?!memfd:|dev/)\S+)", maps))):
        folder, name = os.path.split(path)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        stem = re.split(r"\.so|-\d", name)[0]  # an update renames a library
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            yield f"it loads code from {folder}, which is mounted noexec"
        elif not any(other.startswith(stem) for other in os.listdir(folder)):
            yield f"{path} is missing"


def _postgres_faults(pid: str) -> Iterator[str]:
    argv = state.text_of(f"/proc/{pid}/cmdline").split("\0")[:-1]
    if argv and argv[0].endswith(("/postgres", "/postmaster")):
        owner = pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name
        if _as(owner, argv[0], "-C", "port", *argv[1:]):
            yield "PostgreSQL rejects its configuration or its data folder"
