"""Tell how the services' TCP ports are doing, in a way that cannot hurt the live host.

A connection that is opened and dropped is not harmless. MariaDB, sshd and fail2ban count it against
the client, and a listener that waits for one client ends with it. It also proves nothing, because
the kernel accepts it by itself. So most ports are judged by the kernel's table alone. Only a web
server gets a request, which is a whole `GET /`.
"""

from __future__ import annotations

import contextlib
import functools
import re
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, ports, processes
from gemma_forge.on_host.system.ports import ListeningSocket
from gemma_forge.protocol.messages.probing import PortStatus

WEB_SERVERS = frozenset(("nginx", "httpd", "apache2", "haproxy", "caddy", "lighttpd"))
FIRST_SECONDS = 1  # a slower page is not asked for again, since every change would wait for it
LATER_SECONDS = 5
_REQUEST = b"GET / HTTP/1.0\r\nHost: localhost\r\nUser-Agent: gemma-forge\r\n\r\n"
_PIECE_BYTES = 1 << 16
_STATUS_LINE = re.compile(rb"HTTP/[\d.]+ (\d{3})")


@dataclass(frozen=True)
class _Owner:
    unit: str
    is_web_server: bool


class PortAsker:
    """Reads the ports. It remembers whose each one is, because that is slow to find out."""

    def __init__(self) -> None:
        self._owners: dict[str, _Owner | None] = {}  # by endpoint; None if it is no service's

    def ask(self, web_ports: Sequence[int] | None) -> tuple[PortStatus, ...]:
        """Answer `AskPorts`."""
        seconds = FIRST_SECONDS if web_ports is None else LATER_SECONDS
        waits = []
        for listener, owner in self._of_services():
            is_asked = owner.is_web_server if web_ports is None else listener.port in web_ports
            wait = None
            if is_asked:
                wait = commands.meanwhile(functools.partial(_http_status, listener, seconds))
            waits.append((listener, owner, wait))
        return tuple(
            PortStatus(
                listener.port,
                owner.unit,
                is_loopback=listener.is_loopback,
                is_full=listener.queued > listener.backlog,
                http_status=wait() if wait else None,
            )
            for listener, owner, wait in waits
        )

    def _of_services(self) -> list[tuple[ListeningSocket, _Owner]]:
        """Return one socket for each service's port, and a second if it has one on loopback too."""
        lasting = _lasting(ports.listening())
        if any(one.endpoint not in self._owners for one in lasting):
            lasting = _lasting(ports.listening(with_programs=True))
            self._owners = {one.endpoint: _owner_of(one) for one in lasting}
        found: dict[tuple[int, bool], tuple[ListeningSocket, _Owner]] = {}
        for one in sorted(lasting, key=lambda one: (one.port, one.address)):
            if owner := self._owners[one.endpoint]:
                found.setdefault((one.port, one.is_loopback), (one, owner))
        return list(found.values())


def _lasting(listeners: Sequence[ListeningSocket]) -> list[ListeningSocket]:
    """Leave out UDP, the ports that the kernel hands out at random, and those for one client."""
    ephemeral = ports.ephemeral()
    return [
        one
        for one in listeners
        if one.protocol == "tcp" and one.port not in ephemeral and one.backlog > 1
    ]


def _owner_of(listener: ListeningSocket) -> _Owner | None:
    """Find the service that holds the socket. A login's programs and our own belong to none."""
    pids = [pid for pid in listener.pids if not processes.is_ours(pid)]
    unit = next(filter(None, map(processes.service_of, pids)), None)
    return _Owner(unit, not WEB_SERVERS.isdisjoint(listener.programs)) if unit else None


def _http_status(listener: ListeningSocket, seconds: float) -> int | None:
    """Ask for the first page, and return the answer's status. A port for TLS answers 400."""
    address = listener.address.replace("[", "").replace("]", "").partition("%")[0]
    address = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    found, deadline = None, time.monotonic() + seconds
    endpoint = (address, listener.port)
    with contextlib.suppress(OSError), socket.create_connection(endpoint, seconds) as line:
        line.sendall(_REQUEST)
        found = _STATUS_LINE.match(line.recv(_PIECE_BYTES))
        # The rest is read too, so that the server logs no broken connection.
        while found and time.monotonic() < deadline and line.recv(_PIECE_BYTES):
            pass
    return int(found[1]) if found else None
