"""Refuse a model's script whatever a restore could not take back.

A restore brings back files that the tracer has saved. It cannot bring back rows that a database
server has deleted, an overwritten data file or a sent packet. So the tracer asks `Sandbox.check`
before it lets such a script's call go on. The package manager is exempt, since it needs its
repositories and keeps files of its own. docs/reference/safety.md has the same rules for users.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Collection
from pathlib import Path

from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import processes, units
from gemma_forge.on_host.tracing import messages, orders, sockets, syscalls
from gemma_forge.on_host.tracing.coverage import Coverage, CoverageLevel
from gemma_forge.on_host.tracing.guard import CallGuard
from gemma_forge.on_host.tracing.messages import MethodCall
from gemma_forge.on_host.tracing.seccomp import HeldCall
from gemma_forge.on_host.tracing.syscalls import CallType, DecodedCall

# The sockets of systemd and udev, D-Bus, the account caches, SELinux's labels and chronyd.
_SOCKETS = re.compile(
    r"/dev/log|/var/lib/sss/pipes/.*"
    r"|(/var)?/run/(systemd/(?!resolve/)|udev/|dbus/|nscd/|samba/winbindd/|setrans/|chrony/).*"
)
# The services on D-Bus that hold the host's settings. Any other may only be queried.
_BUS_SERVICES = re.compile(
    r"/org/freedesktop/(DBus|systemd1|login1|hostname1|timedate1|locale1|NetworkManager)(/.*)?"
    r"|/org/fedoraproject/FirewallD1(/.*)?"
)
_KERNEL_CONTROLS = re.compile(r"/proc/(sysrq-trigger|.*/mem)|/sys/(?!fs/(selinux|cgroup)/).*")
_PACKAGE_MANAGER = re.compile(r"(/usr)?/bin/(dnf(-3)?|yum|rpm(keys|db)?)")
# With such an argument it would fetch from a place that the script has chosen.
_OWN_SOURCE = re.compile(
    r"://|\b(dnf|yum).* (-c|--config|--repofrompath|--setopt=\S*(url|link|list|dir))\b"
)
# Files in /var/log and /var/spool that their programs write anew or in place as a matter of course.
_REWRITTEN = re.compile(
    r"/var/(log/((last|fail|tally)log|(faillock|aide)/.*)|spool/postfix/pid/.*)"
)
_NAME_SERVER_PORT = 53
_RUN_COMMANDS = (".service", ".socket", ".timer", ".path")  # at once, or when they fire
_CHANGE_CONTENT = (CallType.WRITE, CallType.CREATE, CallType.REMOVE, CallType.RENAME)
_IS_DATA = "which holds data and no settings"


class Sandbox(CallGuard):
    """Judges the held calls of one script."""

    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage

    def check(self, call: HeldCall, decoded: DecodedCall, made: Collection[str]) -> None:
        if decoded.type in (CallType.CONTACT, CallType.MAY_ORDER):
            violation = _of_peer(call) or _of_bus_call(call, made)
        else:
            violation = self._of_removal(decoded.source, made) or self._of_target(decoded, made)
        if not violation or _is_package_manager(call.thread):
            return
        if not _is_route_lookup(call):  # getaddrinfo goes on without it, so the script may too
            self.violation = self.violation or violation
        raise OSError(errno.EPERM, "a model's script may not do that")

    def _of_removal(self, path: str, made: Collection[str]) -> str | None:
        """Judge the old path of a rename."""
        is_data = os.path.lexists(path) and path not in made and self._coverage.holds_data(path)
        return f"tries to move {path}, {_IS_DATA}" if is_data else None

    def _of_target(self, decoded: DecodedCall, made: Collection[str]) -> str | None:
        """Judge the path that a call writes, makes, removes or renames to."""
        path = decoded.path
        if decoded.type not in _CHANGE_CONTENT or path in made or _REWRITTEN.fullmatch(path):
            return None
        exists = os.path.lexists(path)
        can_create = decoded.may_create or decoded.type is CallType.RENAME
        if not (decoded.may_overwrite if exists else can_create):
            return None  # the call will fail by itself
        if decoded.type is CallType.WRITE and _is_raw_access(path):
            return f"tries to write to {path}"
        is_log = self._coverage.of(path) is CoverageLevel.DELETIONS
        if not self._coverage.holds_data(path) or (is_log and (decoded.appends or not exists)):
            return None
        return f"tries to change {path}, {_IS_DATA}"


def _is_raw_access(path: str) -> bool:
    """Tell whether a write to the path goes to a disk or to the kernel, and not to a file."""
    is_disk = os.path.exists(path) and stat.S_ISBLK(os.stat(path).st_mode)
    return is_disk or bool(_KERNEL_CONTROLS.fullmatch(path))


def _of_peer(call: HeldCall) -> str | None:
    peer = sockets.peer(syscalls.table().name(call), call)
    if not peer or _SOCKETS.fullmatch(peer.path):
        return None
    if peer.port == _NAME_SERVER_PORT:
        return "tries to look a name up on the network"
    return f"tries to connect to {peer}"


def _is_route_lookup(call: HeldCall) -> bool:
    peer = sockets.peer(syscalls.table().name(call), call)
    return bool(peer and peer.port != _NAME_SERVER_PORT and sockets.is_route_lookup(call, peer))


def _of_bus_call(call: HeldCall, made: Collection[str]) -> str | None:
    method = messages.method_call(sockets.sent(syscalls.table().name(call), call))
    if not method or orders.is_query(method):
        return None
    if not _BUS_SERVICES.fullmatch(method.path):
        return f"tries to call {method.interface}.{method.member} over D-Bus"
    return _of_order_to_systemd(method, made)


def _of_order_to_systemd(method: MethodCall, made: Collection[str]) -> str | None:
    """Refuse to have systemd run any commands but a package's, since no tracer follows those."""
    unit = orders.unit_named_in(method)
    if method.member == "StartTransientUnit":  # a scope's processes stay the caller's own
        return None if unit.endswith(".scope") else "tries to have systemd run a command"
    if not (unit.endswith(_RUN_COMMANDS) and re.search("Start|Restart|Reload|Job", method.member)):
        return None
    [shown] = units.show("LoadState,FragmentPath", [unit])
    file = os.path.realpath(shown["FragmentPath"])
    if shown["LoadState"] == "loaded" and (file in made or not programs.is_system(file)):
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
            return not _OWN_SOURCE.search(" ".join(words))
        pid = status.parent
    return False
