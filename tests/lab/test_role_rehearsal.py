"""The role rehearses on a twin of each host, by real ansible-playbook and with its defaults."""

import tomllib
from pathlib import Path

import pytest

from tests.support.cli import forge
from tests.support.fleet import playbook

pytestmark = pytest.mark.lab

CASES = tomllib.loads(Path(__file__).with_name("workload_cases.toml").read_text())
CASE = CASES["su-to-database-account"]
HARMFUL, SOUND = CASE["rules"][0], ("accounts_logon_fail_delay", "accounts_tmout")
NSPAWN = "/usr/bin/systemd-nspawn"


@pytest.fixture
def host_with_a_dump(lab, monkeypatch):
    """Export a run on the pristine lab, and then give that a job which the run has not seen."""
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(HARMFUL, *SOUND))
    assert forge("remediate", "--no-model").status == 0
    assert lab.scan(HARMFUL) == {HARMFUL: "pass"}
    assert forge("export", "--format", "ansible", "--output", "fleet").status == 0
    lab.control("reset")
    lab.control("root", "bash", "-ec", CASE["setup"])
    yield lab
    lab.control("reset")


@pytest.mark.slow(minutes=3)
def test_a_rollout_leaves_out_the_fix_that_breaks_this_hosts_job(host_with_a_dump):
    lab = host_with_a_dump
    lab.root(f"mv {NSPAWN} {NSPAWN}.away")
    said, recap = playbook("fleet", {"lab": lab}, rehearsing=True)
    assert recap == {"lab": (0, 1)}
    assert "dnf install systemd-container`. Or set gemma_forge_rehearsal to false" in said
    assert "That step has changed nothing." in said
    lab.root(f"mv {NSPAWN}.away {NSPAWN}")

    # The shortest lease, which the rehearsal must renew.
    said, recap = playbook("fleet", {"lab": lab}, rehearsing=True, gemma_forge_watchdog_seconds=30)

    assert recap["lab"][1] == 0
    assert said.count("Rehearsed on a twin.") == 1
    [left_out] = [line for line in said.splitlines() if f"Left out: {HARMFUL}," in line]
    assert "changes /etc/passwd" in left_out
    assert "the cron job /etc/cron.d/database-dump" in left_out
    assert "not available" not in said  # what nologin has printed
    assert lab.scan(HARMFUL, *SOUND) == {HARMFUL: "fail"} | dict.fromkeys(SOUND, "pass")
    assert lab.root("ls /srv/dumps; ls -d /run/gemma-forge-twin 2>/dev/null || true") == ""
    lab.control("root", "bash", "-ec", CASE["survives"])
    assert lab.works()
