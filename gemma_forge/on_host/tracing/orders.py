"""Work out what a held system call orders systemd, another service or the kernel to change.

A service does not inherit the fix's filter, so we cannot follow its work. But we see the message,
signal or connection by which the fix asks for it. From that this module derives an order: which
state may change, and for how long. `order_tracker` follows each order to its end.
"""

from __future__ import annotations

import ctypes
import enum
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.attribution import scopes
from gemma_forge.on_host.attribution.scopes import ALL, Scope
from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import files, units
from gemma_forge.on_host.system.processes import service_of
from gemma_forge.on_host.tracing import messages, sockets
from gemma_forge.on_host.tracing.messages import MethodCall
from gemma_forge.on_host.tracing.seccomp import HeldCall

_SYSTEMD = "/org/freedesktop/systemd1"
_QUERY = re.compile(
    r"(?i)get|list|query|is[A-Z]|can[A-Z]|check|lookup|describe|dump|introspect|ping|hello"
    r"|\w+Match$|(un)?subscribe|(un)?ref|load|inhibit|authorize|ResetFailed|\w+Session"
)
_EDITS_UNIT_FILES = re.compile(r"UnitFiles|SetDefaultTarget|Set(Unit)?Properties")
_UNIT = re.compile(r"[\w:.@\\-]+\.(service|socket|timer|path|target|(auto)?mount|swap)")
_COMMANDS = "ExecStartPre,ExecStart,ExecStartPost,ExecReload,ExecStop,ExecStopPost"


class OrderEnd(enum.Enum):
    """The moment at which an order counts as carried out."""

    NEXT_CALL = "the caller makes its next held call"
    CLOSE = "the caller has closed the file"
    UNLOCK = "the caller gives its lock up"
    EXIT = "the caller ends"
    SOON_AFTER_EXIT = "a moment after the caller ends, as the service answers before it acts"
    SOON = "a moment from now"
    END = "the fix ends"


class ServiceOrder(NamedTuple):
    """Something that a fix has asked a service or the kernel to do."""

    scope: Scope
    until: OrderEnd = OrderEnd.EXIT
    units: Sequence[str] = ()  # the systemd units that the order names


def in_call(
    name: str, call: HeldCall, is_written_by_fix: Callable[[str], bool]
) -> Iterator[ServiceOrder]:
    """Yield the orders in a held call that is not about a file. `name` is the system call's."""
    if name in ("sendmsg", "sendto"):
        yield from _of_message(sockets.sent(name, call), is_written_by_fix)
    elif name in ("kill", "pidfd_send_signal") and call.arguments[1] & 0xFFFFFFFF:
        yield from _of_signal(name, call)
    elif name == "connect" and (peer := sockets.peer(name, call)):
        yield ServiceOrder(scopes.of_words(peer.path or f"port {peer.port}"))
    elif name == "sethostname":
        yield ServiceOrder({"sysctls": [scopes.HOST_NAME]})
    elif name == "ioctl":  # as ifconfig and route use it
        yield ServiceOrder({"network": ALL})


def is_query(method: MethodCall) -> bool:
    """Tell by its name whether a D-Bus call only asks for something."""
    return bool(_QUERY.match(method.member))


def unit_named_in(method: MethodCall) -> str:
    """Return the unit whose object a D-Bus call is made on, or else the call's first argument."""
    escaped = method.path.partition("/unit/")[2]
    name = re.sub(r"_([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), escaped)
    return name or next(iter(method.words), "")


def _of_message(data: bytes, is_written_by_fix: Callable[[str], bool]) -> Iterator[ServiceOrder]:
    """Yield the orders in a D-Bus or netlink message. A mere query holds none."""
    if not (method := messages.method_call(data)):
        if part := messages.part_changed_by(data):
            yield ServiceOrder({part: ALL})
    elif is_query(method):
        return
    elif method.path.startswith(_SYSTEMD):
        yield from _to_systemd(method, is_written_by_fix)
    elif "/FirewallD1/config" in method.path:  # firewalld's permanent settings
        yield ServiceOrder(scopes.FIREWALLD_FILES)
    else:
        yield _to_service(scopes.of_words(f"{method.path} {method.interface}"))


def _to_service(scope: Scope, units: Sequence[str] = ()) -> ServiceOrder:
    """Make the order for a service. NetworkManager answers before it acts, so it gets longer."""
    return ServiceOrder(
        scope, OrderEnd.SOON_AFTER_EXIT if "network" in scope else OrderEnd.EXIT, units
    )


def _to_systemd(
    method: MethodCall, is_written_by_fix: Callable[[str], bool]
) -> Iterator[ServiceOrder]:
    """Yield the orders in a D-Bus call to systemd."""
    name = unit_named_in(method)
    if _EDITS_UNIT_FILES.search(method.member):
        # A package marks a unit for a restart by setting a property.
        marked = [name] if "Properties" in method.member and _UNIT.fullmatch(name) else []
        yield ServiceOrder(scopes.UNIT_FILES, OrderEnd.NEXT_CALL, marked)
    elif not _UNIT.fullmatch(name):
        return
    elif "isolate" in method.words[:3]:
        yield ServiceOrder(scopes.EVERYTHING)
    elif method.member == "StartTransientUnit":
        yield from _of_own_unit(name, method.words)
    else:
        # Name the unit first, because the query below fails if the fix has broken systemctl.
        yield ServiceOrder({}, units=[name])
        [unit] = units.show(f"Id,FragmentPath,{_COMMANDS}", [name])
        commands = (c for key in _COMMANDS.split(",") for c in units.commands_in(unit[key]))
        words = [unit["Id"], *(word for command in commands for word in command)]
        is_site_unit = not programs.is_system(unit["FragmentPath"])
        if is_site_unit and is_written_by_fix(unit["FragmentPath"]):
            yield from _of_own_unit(unit["Id"], words)
        else:
            own = scopes.of_own_settings(unit["Id"])
            yield _to_service(scopes.joined([scopes.of_commands(words), own]), [unit["Id"]])


def _of_own_unit(name: str, words: Sequence[str]) -> Iterator[ServiceOrder]:
    """Yield the orders for a unit whose commands the fix wrote.

    Those commands are the fix's own code, but run where we cannot follow them. So they may change
    anything while the fix waits for them, and after that whatever they name.
    """
    mentioned = {
        f"{word}{end}"
        for word in re.findall(r"[\w@.-]+", " ".join(words))
        for end in ("", ".service")
    }
    running = sorted(mentioned.intersection(units.invocations()))  # a timer may stop them later
    yield ServiceOrder(scopes.of_commands(words), OrderEnd.END, [name, *running])
    if name.endswith(".service"):
        yield ServiceOrder(scopes.EVERYTHING)


def _of_signal(name: str, call: HeldCall) -> Iterator[ServiceOrder]:
    """Yield the order that a signal to a service's process, or to systemd, amounts to."""
    target = ctypes.c_int(call.arguments[0]).value
    if name == "pidfd_send_signal":
        about = files.text_of(f"/proc/{call.thread}/fdinfo/{target}")
        target = int((re.findall(r"(?m)^Pid:\s*(\d+)", about) or [0])[0])
    if service := service_of(abs(target)):
        yield ServiceOrder(scopes.of_words(service), OrderEnd.SOON, [service])
    elif target == 1:  # systemd takes some signals as orders to change the target
        yield ServiceOrder({"units": ALL}, OrderEnd.SOON)
