"""Web requests: each site's front page, and the requests that the logs show to have worked."""

from __future__ import annotations

import functools
import glob
import http.client
import os
import re
import socket
import ssl
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from gemma_forge.on_host.daemons.common.registry import DAEMONS
from gemma_forge.on_host.system import commands, files
from gemma_forge.on_host.twin.workloads import ports
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.on_host.twin.workloads.ports import Port
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

_LOGGED = re.compile(r'"GET (/[!#-~]*) HTTP/[\d.]+" (?:2\d\d|304) ')
_LOGS = ("/var/log/*access*", "/var/log/*/*access*")
_TAIL_BYTES = 256 << 10
_PATHS_OF_A_LOG = 15
_MOST_SITES = 20
_MOST_OF_A_PORT = 60
_ANSWER_SECONDS = 20
_FIRST_ANSWER_SECONDS = 3  # a port that speaks something else may stay silent
_TOKEN = re.compile(r"(?=[\w:-]*\d)[\w:-]{16,}")  # a part of a path that may be a secret
_FAILURES = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class WebRequest:
    address: str
    port: int
    is_tls: bool
    site: str = ""  # for the Host header
    path: str = field(default="/", repr=False)
    least_bad_status: int = 400  # 500 for a front page that is closed or missing anyway
    is_health_url: bool = False

    kind = WorkloadKind.REQUEST

    @property
    def name(self) -> str:
        path = _TOKEN.sub("…", self.path.partition("?")[0])[:80]
        where = f" on port {self.port}" if self.port else ""
        return f"{'the health URL' if self.is_health_url else 'GET'} {self.site}{path}{where}"

    def attempt(self, _: HostFacts) -> Observation:
        if not self.port:
            return Observation(Fault("is served by none of the twin's ports"))
        try:
            status = self.status(_ANSWER_SECONDS)
        except _FAILURES as error:
            return Observation(Fault("gets no answer", quote=str(error)))
        is_bad = status >= self.least_bad_status
        return Observation(Fault(f"gets the status {status}") if is_bad else None)

    def status(self, seconds: float) -> int:
        connection = http.client.HTTPConnection(self.site or self.address, self.port)
        connection.sock = socket.create_connection((self.address, self.port), seconds)
        try:
            if self.is_tls:
                connection.sock = _tls().wrap_socket(
                    connection.sock, server_hostname=self.site or None
                )
            connection.request("GET", self.path, headers={"Accept": "*/*"})
            return connection.getresponse().status
        finally:
            connection.close()


def find(facts: HostFacts) -> Iterator[WebRequest]:
    """Try the sites and the logged paths on each port that speaks HTTP. Yield those that work.

    A log seldom says which port or site a request was for, so each is tried.
    """
    listening = [port for port in ports.find(facts) if port.protocol == "tcp"]
    waits = [commands.meanwhile(functools.partial(_front_page, port)) for port in listening]
    servers = [server for server in (wait() for wait in waits) if server]
    if facts.settings.health_url:
        yield _health_request(facts.settings.health_url, servers)
    names = [name for daemon in DAEMONS for name in daemon.site_names()]
    sites, paths = list(dict.fromkeys(["", *names]))[:_MOST_SITES], _logged_paths()
    for server in servers:
        if (_status(server) or 500) < 500:
            yield replace(server, least_bad_status=400 if _works(server) else 500)
        tries = (replace(server, site=site, path=path) for path in ["/", *paths] for site in sites)
        working = (one for one in tries if one != server and _works(one))
        yield from (one for one, _ in zip(working, range(_MOST_OF_A_PORT)))


def paths_in(log: str) -> list[str]:
    """Return the paths that a log shows to have worked: the commonest of each folder first."""
    by_use = [path for path, _ in Counter(_LOGGED.findall(log)).most_common()]
    by_folder = {os.path.dirname(path.partition("?")[0]): path for path in reversed(by_use)}
    firsts = set(by_folder.values())
    return sorted(by_use, key=lambda path: path not in firsts)[:_PATHS_OF_A_LOG]


def _logged_paths() -> list[str]:
    """Read the usual access logs, and any other log that a process has open."""
    in_use = [path for path in files.open_for_writing() if "log" in path and os.path.isfile(path)]
    usual = [path for pattern in _LOGS for path in glob.glob(pattern) if os.path.isfile(path)]
    found = []
    for path in sorted({*usual, *in_use}):
        with open(path, "rb") as log:
            log.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
            found += paths_in(log.read(_TAIL_BYTES).decode(errors="replace"))
    return [path for path in dict.fromkeys(found) if path != "/"]


def _front_page(port: Port) -> WebRequest | None:
    """Return the request for `/`, if the port speaks HTTP or HTTPS."""
    plain, secure = (WebRequest(port.address, port.number, is_tls) for is_tls in (False, True))
    status = _status(plain, _FIRST_ANSWER_SECONDS)
    # An HTTPS server answers a plain request with 400, or hangs up.
    if status in (None, 400) and _status(secure, _FIRST_ANSWER_SECONDS):
        return secure
    return plain if status else None


def _health_request(url: str, servers: Sequence[WebRequest]) -> WebRequest:
    """Find where the twin serves the URL. A proxy or a forwarded port may stand before the host."""
    parts = urlsplit(url)
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    port = parts.port or {"https": 443}.get(parts.scheme, 80)
    unserved = WebRequest("", 0, False, parts.hostname or "", path, is_health_url=True)
    nearest = sorted(servers, key=lambda server: server.port != port)
    tries = (replace(unserved, address=s.address, port=s.port, is_tls=s.is_tls) for s in nearest)
    return next(filter(_works, tries), unserved)


def _works(request: WebRequest) -> bool:
    return (_status(request) or 400) < 400


def _status(request: WebRequest, seconds: float = _ANSWER_SECONDS) -> int | None:
    try:
        return request.status(seconds)
    except _FAILURES:
        return None


@functools.cache
def _tls() -> ssl.SSLContext:
    """Accept any certificate. We ask whether the server answers, and send it nothing secret."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
