"""Read what the host has today for each thing that a site file decides, and try its servers."""

from __future__ import annotations

import functools
import re
import socket
from collections.abc import Sequence

from gemma_forge.on_host.daemons import chrony, resolver, rsyslog
from gemma_forge.on_host.daemons.accounts import local_accounts
from gemma_forge.on_host.daemons.common.reader import Source
from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.probes.services import list_services
from gemma_forge.on_host.system import commands, ports
from gemma_forge.protocol.messages.inspection import SiteFacts

_NTP_QUESTION = b"\x23" + bytes(47)  # version 4, as a client
_SECONDS = 3


def read(readings: Readings) -> SiteFacts:
    source, found = Source(), readings.of(("the resolver", "chronyd", "rsyslog"))

    def named(program: str, topic: str) -> list[str]:
        settings = (s for s in found[program].settings or () if s.is_read)
        return [s.subjects[0] for s in settings if s.topic == topic]

    packaged = source.lines(*source.glob("/usr/lib/sysusers.d/*.conf"))
    return SiteFacts(
        name_servers=named("the resolver", resolver.NAME_SERVER),
        time_servers=named("chronyd", chrony.SOURCE),
        log_servers=named("rsyslog", rsyslog.FORWARDING),
        root_mail=re.findall(r"(?im)^root\s*:\s*(\S.*)", source.text("/etc/aliases")),
        accounts=[account.name for account in local_accounts(source)],
        system_accounts=[
            line.text.split()[1] for line in packaged if re.match(r"u!?\s", line.text)
        ],
        listeners=listeners(),
    )


def unpackaged(app_units: Sequence[str]) -> tuple[str, ...]:
    """List the code that services and jobs need and that no package has installed."""
    return tuple(programs.unpackaged(list_services(app_units)))


def listeners() -> dict[str, str]:
    """Return the listening programs by port, without those that only this host can reach."""
    # A link-local address is where the DHCPv6 client listens.
    return {
        f"{one.port}/{one.protocol}": ", ".join(one.programs)
        for one in ports.listening(with_programs=True)
        if not (one.is_loopback or one.is_link_local)
    }


def unreachable(servers: Sequence[tuple[str, int, str]]) -> tuple[str, ...]:
    """Try the servers side by side. Each is a host, a port, and `tcp` or `ntp`."""
    asked = [(one[0], commands.meanwhile(functools.partial(_fault, *one))) for one in servers]
    return tuple(f"{host} ({fault})" for host, wait in asked if (fault := wait()))


def _fault(host: str, port: int, protocol: str) -> str | None:
    """Say why the server does not answer, or return None if it does."""
    try:
        if protocol == "tcp":
            socket.create_connection((host, port), _SECONDS).close()
            return None
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as line:
            line.settimeout(_SECONDS)
            line.connect(address)
            line.send(_NTP_QUESTION)
            line.recv(len(_NTP_QUESTION))
    except OSError as error:
        return error.strerror or "no answer"
    return None
