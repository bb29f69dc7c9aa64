"""A port that only the host itself can reach is told from one that others can."""

import pytest

from gemma_forge.on_host.inspection import facts, site_facts
from gemma_forge.on_host.probes import next_boot
from gemma_forge.on_host.system import commands

LOCAL = ["127.0.0.1", "127.0.0.53%lo", "[::1]", "[::ffff:127.0.0.1]", "[::1]%lo", "*%lo"]
OUTER = ["0.0.0.0", "*", "[::]", "192.0.2.1", "[::ffff:192.0.2.1]", "0.0.0.0%eth0", "[::1:2]"]


@pytest.mark.parametrize("address", [*LOCAL, *OUTER])
def test_a_listener_on_loopback_needs_no_open_port(monkeypatch, address):
    def ss(argv):
        protocol = "tcp " if "--udp" in argv else ""
        return commands.CommandOutput(0, f"{protocol}LISTEN 0 100 {address}:8005 *:*\n", "")

    monkeypatch.setattr(commands, "run", ss)
    monkeypatch.setattr(next_boot, "run", ss)
    is_outer = address in OUTER
    assert (8005 in next_boot._listening_ports()) is is_outer
    assert ("8005/tcp" in site_facts.listeners()) is is_outer
    inspected = facts.inspect("ports", "")
    assert ":8005/tcp" in inspected.output
    assert (":8005/tcp" in inspected.reachable) is is_outer
