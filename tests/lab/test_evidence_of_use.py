"""Evidence of use on a real host: a router, an account with a job, and a program in /tmp."""

import datetime

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import RunFix, TakeCheckpoint
from gemma_forge.protocol.messages.in_use import FindUses, RuleDemand
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.support.cli import forge

pytestmark = pytest.mark.lab

FORWARDING, AGE = "sysctl_net_ipv4_conf_all_forwarding", "accounts_password_set_max_life_existing"
NOEXEC = "mount_option_tmp_noexec"
BUSY_HOST = """
set -e
sysctl -qw net.ipv4.ip_forward=1
ip link add pods type veth peer name pod; ip addr add 10.88.1.1/24 dev pods
ip link set pods up; ip link set pod up
useradd -m transfer -p '$6$salt$hash'; chage -d "$(date -ud '50 days ago' +%F)" transfer
echo '0 1 * * * transfer true' > /etc/cron.d/transfer
cp /usr/bin/sleep /tmp/agent; systemd-run -q -u agent /tmp/agent 600
"""


@pytest.fixture
def busy_host(lab):
    lab.root(BUSY_HOST)
    yield lab
    lab.control("reset")


def reasons(lab, *names):
    told = forge("remediate", "--no-model", "--json", tailoring=lab.tailoring(*names)).json
    return {name: rule["reason"] for name, rule in told["rules"].items()}


async def test_a_busy_host_keeps_what_it_uses_against_rules_and_scripts(busy_host):
    lab = busy_host
    before = lab.fingerprint()
    said = reasons(lab, FORWARDING, AGE, NOEXEC)
    day = datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(days=11)
    assert "would stop IPv4 forwarding on a host that routes between" in said[FORWARDING]
    assert f"transfer on {day}, which ends its cron jobs (/etc/cron.d/transfer:1)" in said[AGE]
    assert "noexec, which stops /tmp/agent (agent.service starts it)" in said[NOEXEC]
    assert lab.fingerprint() == before

    scripts = {
        "touch /etc/ran; sysctl -w net.ipv4.ip_forward=0": "so it was not run",
        "off=0; echo net.ipv4.ip_forward=$off > /etc/sysctl.d/zz.conf": "stop IPv4 forwarding",
        "chage -M 365 transfer": "expire the account transfer",
        "echo 'tmpfs /tmp tmpfs noexec 0 0' >> /etc/fstab": "/tmp/agent",
    }
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        for script, harm in scripts.items():
            done = await host.ask(RunFix(script, FixSource.MODEL, guards_uses=True))
            [effect] = done.side_effects
            assert harm in effect.text
        assert lab.holds("test ! -e /etc/ran")
        await restoring.restore(host)
    assert lab.fingerprint() == before


async def test_the_lived_in_lab_has_no_evidence_against_any_rule(lab):
    values = {"var_accounts_maximum_age_login_defs": "60"}
    async with open_host(load_settings()) as host:
        rules = [RuleDemand(name, values=values) for name in lab.profile]
        assert await host.ask(FindUses(rules)) == {}
