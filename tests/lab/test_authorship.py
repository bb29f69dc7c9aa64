"""While a fix uses packages and services, others work too. Only the fix's share is taken back."""

import asyncio
import contextlib

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import (
    ChangeMetadata,
    KeepChange,
    KeptFix,
    ListNotices,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.undo import ListKept, UndoFixes, UndoSelection
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.support.lab import wait_for

pytestmark = pytest.mark.lab

PAUSE = "touch /run/began; until [ -e /run/done ]; do sleep 0.1; done"
KEEPALIVE, FIN = "net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_fin_timeout"
SCENE = """
useradd -m leaver; usermod -p '$6$x$y' leaver
nft 'add table inet site; add chain inet site input { type filter hook input priority 0; }'
cd /etc/systemd/system
printf '[Service]\\nExecStart=tail -f /dev/null\\n' | tee backup.service pulled.service
printf '[Unit]\\nWants=pulled.service\\n[Service]\\nExecStart=tail -f /dev/null\\n' > own.service
printf '[Install]\\nWantedBy=multi-user.target\\n' | tee -a backup.service own.service
systemctl daemon-reload"""
# Each kind of state is changed by the fix and by the others, and often in the same place.
FIX = f"""
dnf install -y s-nail; useradd --system scanner; systemctl enable --now own; systemctl stop crond
sysctl -w {FIN}=33; mount -t tmpfs none /mnt
nft add rule inet site input tcp dport 23 drop
"""
FIX_IS_GONE = f"""
[ -z "$(rpm -qa s-nail; grep ^scanner: /etc/passwd /etc/shadow; findmnt /mnt)" ]
[ "$(systemctl is-active own pulled crond | xargs)" = "inactive inactive active" ]
[ "$(systemctl is-enabled own)" = disabled ]; [ "$(sysctl -n {FIN})" != 33 ]
[ -z "$(nft list ruleset | grep 'dport 23')" ]"""
OTHERS = {
    "an RPM": ("rpm -i --nodeps /opt/lab/rpms/tmux.rpm", "rpm -q tmux"),
    "a blocked address": (
        "nft add rule inet site input ip saddr 203.0.113.7 drop",
        "nft list ruleset | grep 203.0.113.7",
    ),
    "a sysctl": (
        f"echo '{KEEPALIVE} = 77' > /etc/sysctl.d/ours.conf; sysctl -p /etc/sysctl.d/ours.conf",
        f"[ $(sysctl -n {KEEPALIVE}) = 77 ]; [ -e /etc/sysctl.d/ours.conf ]",
    ),
    "a started service": (
        "systemctl enable --now backup",
        "systemctl is-active backup; systemctl is-enabled backup",
    ),
    "a stopped service": (
        "systemctl disable --now chronyd",
        '[ "$(systemctl is-active chronyd)" = inactive ]',
    ),
    "a locked account": ("passwd -l leaver", "grep '^leaver:!' /etc/shadow"),
    "a mount": ("mount -t tmpfs none /home/leaver", "findmnt /home/leaver"),
    "a blocking route": ("ip route add blackhole 203.0.113.0/25", "ip route | grep 203.0.113.0"),
}
LOST_AT_A_BOOT = {"a blocked address", "a mount", "a blocking route"}


async def fix_beside(lab, host, fix, work):
    """Run a fix under a checkpoint, and someone else's `work` while it pauses."""
    await claiming.claim(host, print)
    await host.ask(TakeCheckpoint())
    running = asyncio.create_task(host.run_fix(f"set -e\n{fix}", FixSource.VENDOR))
    await asyncio.to_thread(wait_for, lambda: lab.holds("test -e /run/began") or running.done())
    await asyncio.to_thread(lab.root, f"set -e\n{work}")
    return running


async def keep_and_undo(host, fix):
    fixes = [KeptFix(change=1, rule_ids=("any",), script=f"set -e\n{fix}")]
    await host.ask(KeepChange([ChangeMetadata(run_id="run", boot=host.boot, fixes=fixes)]))
    await host.ask(TakeCheckpoint())
    await host.ask(UndoFixes({(await host.ask(ListKept()))[0].name: UndoSelection()}))
    await host.ask(KeepChange())


def all_work():
    return "\n".join(work for work, _ in OTHERS.values())


def lost(lab):
    return {name for name, (_, check) in OTHERS.items() if not lab.holds(check)}


@pytest.mark.parametrize("way_back", [pytest.param("restore", marks=pytest.mark.slow), "undo"])
async def test_work_beside_a_package_fix_stays_and_is_named(lab, way_back):
    lab.root(SCENE)
    async with open_host(load_settings()) as host:
        running = await fix_beside(lab, host, FIX + PAUSE, f"{all_work()}; touch /run/done")
        assert (await running).status == 0
        await (
            restoring.restore(host) if way_back == "restore" else keep_and_undo(host, FIX + PAUSE)
        )
        named = {notice.path for notice in await host.ask(ListNotices()) if notice.left}

    assert lost(lab) == set()
    lab.root(f"set -ex\n{FIX_IS_GONE}")
    assert named >= {"/etc/shadow", "backup.service", f"the sysctl {KEEPALIVE}", "the package tmux"}


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["the helper is killed", "the host reboots"])
async def test_the_watchdog_spares_it_too(lab, monkeypatch, mishap):
    monkeypatch.setenv("FORGE_WATCHDOG_SECONDS", "10")
    lab.root(SCENE)
    fix = f"echo $PPID > /run/helper{FIX}{PAUSE}"
    with contextlib.suppress(ConnectionLostError, HelperError):
        async with open_host(load_settings()) as host:
            running = await fix_beside(lab, host, fix, all_work())
            if mishap == "the host reboots":
                lab.control("reboot")
            else:
                lab.root("kill -KILL $(cat /run/helper)")
            await running
    wait_for(lambda: lab.holds("test ! -e /var/lib/gemma-forge"))

    assert lost(lab) == (LOST_AT_A_BOOT if mishap == "the host reboots" else set())
    lab.root(f"set -ex\n{FIX_IS_GONE}")


@pytest.mark.slow
async def test_a_service_that_starts_slowly_is_not_blamed_for_what_others_do_meanwhile(lab):
    unit = f'[Service]\nType=oneshot\nExecStart=sh -c "{PAUSE}"'
    lab.root(f"{SCENE}; echo '{unit}' > slow.service")
    async with open_host(load_settings()) as host:
        running = await fix_beside(
            lab, host, "systemctl start slow", f"{all_work()}; touch /run/done"
        )
        assert (await running).status == 0
        await restoring.restore(host)
    assert lost(lab) == set()


@pytest.mark.slow
async def test_what_a_fix_has_services_do_comes_back(lab):
    lab.root(
        "printf '#!/bin/sh\\necho x >> /etc/hosts; passwd -l admin\\n' > /usr/local/bin/job;"
        "chmod +x /usr/local/bin/job; cd /etc/systemd/system;"
        "printf '[Service]\\nType=oneshot\\nExecStart=/usr/local/bin/job\\n' > job.service;"
        "printf '[Unit]\\nRequires=crond.service\\n[Service]\\nExecStart=tail -f /dev/null\\n"
        "[Install]\\nWantedBy=multi-user.target\\n' > needy.service; systemctl enable --now needy"
    )
    fixes = [
        "systemctl start job",
        "systemctl stop crond",
        "systemd-run --wait sh -c 'cd /etc; echo DenyUsers admin >> ssh/sshd_config'",
        "systemd-run sh -c 'sleep 0.2; systemctl stop nginx; echo x > /etc/x'; sleep 1",
        f"echo '{FIN} = 33' > /etc/sysctl.d/x.conf; systemctl restart systemd-sysctl",
        "echo 1 > /proc/sys/net/ipv4/ip_forward",
        "ip route add blackhole 198.51.100.0/25",
        "systemd-mount -t tmpfs none /mnt",
        "nmcli connection modify $(nmcli -g UUID connection show --active | head -n 1) ipv4.dns ''"
        " connection.autoconnect no",
        "busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1/unit/nginx_2eservice"
        " org.freedesktop.systemd1.Unit Stop s replace; sleep 1",
    ]
    before, fin = lab.fingerprint(), lab.root(f"sysctl {FIN}")
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        for fix in fixes:
            await host.ask(TakeCheckpoint())
            done = await host.run_fix(f"set -e; {fix}", FixSource.VENDOR)
            assert done.status == 0, done.output
            await restoring.restore(host)
            assert (sorted(lab.fingerprint() ^ before), lab.root(f"sysctl {FIN}")) == ([], fin), fix


@pytest.mark.slow
async def test_a_service_comes_back_that_the_fixs_timer_stops_after_the_fix(lab):
    timer = "systemd-run --on-active=3 --timer-property=AccuracySec=1ms systemctl stop nginx"
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        await host.run_fix(timer, FixSource.MODEL)
        await asyncio.to_thread(wait_for, lambda: not lab.holds("systemctl is-active nginx"))
        await restoring.restore(host)
    assert lab.works()


@pytest.mark.slow
async def test_a_ban_through_firewalld_outlasts_the_undo_of_a_port_that_the_fix_opened(lab):
    lab.root("dnf install -y firewalld; firewall-cmd --add-service=http")
    fix = f"firewall-cmd --add-port=7000/tcp; firewall-cmd --permanent --add-port=7000/tcp\n{PAUSE}"
    ban = "firewall-cmd --zone=drop --add-source=203.0.113.7"
    async with open_host(load_settings()) as host:
        work = f"{ban}; {ban} --permanent; touch /run/done"
        assert (await (await fix_beside(lab, host, fix, work))).status == 0
        await keep_and_undo(host, fix)
    for when in ("", "--permanent"):
        zones = lab.root(f"firewall-cmd {when} --list-all-zones")
        assert ("203.0.113.7" in zones, "7000/tcp" in zones) == (True, False)
    assert lab.works()
