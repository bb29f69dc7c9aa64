"""Refuse a model's script whatever a restore could not take back.

A restore brings back files that the tracer has saved. It cannot bring back rows that a database
server has deleted, an overwritten data file or a sent packet. So the tracer asks `Sandbox.check`
before it lets such a script's call go on. The package manager is exempt, since it needs its
repositories and keeps files of its own. docs/safety.md has the same rules for users.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from pathlib import Path

from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import processes, units
from gemma_forge.on_host.tracing import messages, orders, sockets, syscalls
from gemma_forge.on_host.tracing.coverage import Coverage, CoverageLevel
from gemma_forge.on_host.tracing.messages import MethodCall
from gemma_forge.on_host.tracing.seccomp import HeldCall
from gemma_forge.on_host.tracing.syscalls import CallType, DecodedCall

# The sockets of systemd and udev, D-Bus, the account caches, SELinux's labels and chronyd.
_SOCKETS = re.compile(
    r"/dev/log|/var/lib/sss/pipes/.*"
    r"|(/var)?/run/(systemd/(?!resolve/)|udev/|dbus/|nscd/|setrans/|chrony/).*"
)
# The services on D-Bus that hold the host's settings. Any other may only be queried.
_BUS_SERVICES = re.compile(
    r"/org/freedesktop/(DBus|systemd1|login1|hostname1|timedate1|locale1|NetworkManager)(/.*)?"
    r"|/org/fedoraproject/FirewallD1(/.*)?"
)
_KERNEL_CONTROLS = re.compile(r"/proc/(sysrq-trigger|.*/mem)|/sys/(?!fs/(selinux|cgroup)/).*")
_PACKAGE_MANAGER = re.compile(r"(/usr)?/bin/(dnf(-3)?|yum|rpm)")
# With such an argument it would fetch from a place that the script has chosen.
_OWN_SOURCE = re.compile(r".*://|--(repofrompath|config|setopt=\S*(url|link|list|dir))|-c$")
_NAME_SERVER_PORT = 53


class Sandbox:
    """Judges the held calls of one script."""

    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage
        self.violation: str | None = None  # the first; it goes on from "the script"

    def check(self, call: HeldCall, decoded: DecodedCall, made: set[str]) -> None:
        """Raise OSError if the call may not go on. `made` are the paths that the script made."""
        if decoded.type in (CallType.CONTACT, CallType.MAY_ORDER):
            violation = _of_contact(call)
        else:
            own = (path for path in (decoded.path, decoded.source) if path and path not in made)
            violation = next(filter(None, (self._of_file(path, decoded) for path in own)), None)
        if violation and not _is_package_manager(call.thread):
            self.violation = self.violation or violation
            raise OSError(errno.EPERM, "a model's script may not do that")

    def _of_file(self, path: str, decoded: DecodedCall) -> str | None:
        if decoded.type in (CallType.ACCESS, CallType.LOCK, CallType.UNLOCK):
            return None
        exists = os.path.lexists(path)
        if not (decoded.may_overwrite if exists else decoded.may_create or decoded.source):
            return None  # the call will fail by itself
        if decoded.type is CallType.WRITE and _is_raw_access(path):
            return f"tries to write to {path}"
        if not self._coverage.holds_data(path):
            return None
        is_addition = not exists or (decoded.type is CallType.WRITE and not decoded.truncates)
        if is_addition and self._coverage.of(path) is CoverageLevel.DELETIONS:
            return None  # a new log, or a new line in one
        return f"tries to change {path}, which holds data and no settings"


def _is_raw_access(path: str) -> bool:
    """Tell whether a write to the path goes to a disk or to the kernel, and not to a file."""
    is_disk = os.path.exists(path) and stat.S_ISBLK(os.stat(path).st_mode)
    return is_disk or bool(_KERNEL_CONTROLS.fullmatch(path))


def _of_contact(call: HeldCall) -> str | None:
    name = syscalls.table().name(call)
    peer = sockets.peer(name, call)
    if peer and peer.port == _NAME_SERVER_PORT:
        return "tries to look a name up on the network"
    if peer and sockets.is_route_lookup(call, peer) and not _is_package_manager(call.thread):
        raise OSError(errno.ENETUNREACH, "no route")  # no violation, and getaddrinfo copes
    if peer and not _SOCKETS.fullmatch(peer.path):
        return f"tries to connect to {peer}"
    method = messages.method_call(sockets.sent(name, call))
    if not method or orders.is_query(method):
        return None
    if not _BUS_SERVICES.fullmatch(method.path):
        return f"tries to call {method.interface}.{method.member} over D-Bus"
    return _of_order_to_systemd(method)


def _of_order_to_systemd(method: MethodCall) -> str | None:
    """Refuse to have systemd run any commands but a package's, since no tracer follows those."""
    unit = orders.unit_named_in(method)
    if method.member == "StartTransientUnit":  # a scope's processes stay the caller's own
        return None if unit.endswith(".scope") else "tries to have systemd run a command"
    if not (unit.endswith(".service") and re.search("Start|Restart|Reload|Job", method.member)):
        return None
    [shown] = units.show("FragmentPath", [unit])
    if shown["FragmentPath"] and not programs.is_system(os.path.realpath(shown["FragmentPath"])):
        return f"tries to start {unit}, which is not a package's unit"
    return None


def _is_package_manager(thread: int) -> bool:
    """Tell whether the caller is dnf or rpm with the host's own repositories, or a child of one."""
    pid = thread
    while pid > 1 and pid != os.getpid() and (status := processes.status(pid)):
        name, words = processes.name_of(pid), processes.command_line(pid)
        # A script's interpreter stands before it, perhaps with one option.
        paths = [processes.program_of(pid), *(w for w in words[1:3] if Path(w).name == name)]
        if any(map(_PACKAGE_MANAGER.fullmatch, paths)):
            return not any(map(_OWN_SOURCE.match, words))
        pid = status.parent
    return False
