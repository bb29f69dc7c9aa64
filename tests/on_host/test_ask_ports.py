"""Which ports are watched, and which of them get a connection. The sockets are this test's own."""

import contextlib
import socket
import threading

import pytest

from gemma_forge.on_host.probes.ask_ports import PortAsker
from gemma_forge.on_host.system import ports, processes
from gemma_forge.protocol.messages.probing import PortStatus


@pytest.fixture
def table(monkeypatch):
    """The lines that `ss` prints. The process 7 is a service's, and others are a login's."""
    lines = []
    monkeypatch.setattr(ports, "listening", lambda **_: ports.parse("\n".join(lines)))
    monkeypatch.setattr(ports, "ephemeral", lambda: range(1000, 1010))
    monkeypatch.setattr(processes, "service_of", {7: "app.service"}.get)
    monkeypatch.setattr(processes, "is_ours", lambda _: False)
    return lines


def line(endpoint, program="app", *, pid=7, queues="0 128", protocol="tcp"):
    return f'{protocol} LISTEN {queues} {endpoint} *:* users:(("{program}",pid={pid},fd=3))'


def test_only_the_lasting_ports_of_services_are_watched(table):
    table += [
        *(line("0.0.0.0:22"), line("[::]:22"), line("127.0.0.1:25", queues="129 128")),
        line("*:1005"),
        line("*:20", queues="0 1"),
        line("*:53", protocol="udp"),
        line("127.0.0.1:6010", pid=8),
    ]
    assert PortAsker().ask(None) == (
        PortStatus(22, "app.service"),
        PortStatus(25, "app.service", is_loopback=True, is_full=True),
    )


def test_a_web_server_gets_a_whole_request_and_no_other_program_gets_a_connection(table):
    heard = []

    def answer(server):
        with server.accept()[0] as client:
            heard.append(client.recv(999))
            client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    with contextlib.ExitStack() as stack:
        web, database = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "ab")
        for server, program in ((web, "nginx"), (database, "mariadbd")):
            table.append(line(f"127.0.0.1:{server.getsockname()[1]}", program))
        threading.Thread(target=answer, args=[web], daemon=True).start()
        asker = PortAsker()
        assert {one.port: one.http_status for one in asker.ask(None)} == {
            web.getsockname()[1]: 403,
            database.getsockname()[1]: None,
        }
        assert heard[0].startswith(b"GET / ")
        assert heard[0].endswith(b"\r\n\r\n")

        asker.ask(web_ports=())
        for server in (web, database):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()
