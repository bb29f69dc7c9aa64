"""A dry run's plan in the terminal."""

from gemma_forge.protocol.messages.forecast import Lag
from tests.support.machine import sound
from tests.support.site import Site

SSH, SUDO = "sshd_disable_root_login", "sudo_remove_nopasswd"


def test_a_dry_run_gives_the_overview_and_lists_every_change_before_any_script(monkeypatch):
    site = Site(
        monkeypatch, sound(SSH, SUDO) | {"chronyd_a": "pass:chronyd_a [bold]", "disk": None}
    )
    site.machine.lags = {"chronyd_a": (Lag("chronyd", "port", "it runs"),)}
    printed = site.command("remediate", "--dry-run").stdout
    totals, overview, risks, changes, first, *_, last = printed.split("\n\n")

    assert "4 findings on the host" in totals
    assert "  Reboot         None, but a restart of chronyd." in overview
    assert "Which files they edit is unknown" in overview
    assert "its root's logins is fine; it was not rehearsed" in risks
    assert changes.splitlines()[1:] == [
        "   1. The SSH server and time (2 fixes)",
        f"   2. Title of {SUDO} (1 fix)",
    ]
    assert "low severity, no known risk, needs a restart of chronyd" in first
    assert "    | pass:chronyd_a [bold]" in first
    assert last.startswith("No fix is ready: 1 rule\n  disk")
