"""Others go on working while a restore runs, and what the fix brought ends with it."""

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import ListNotices, TakeCheckpoint
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.lab.test_authorship import keep_and_undo

pytestmark = pytest.mark.lab

WAYS_BACK = [pytest.param("restore", marks=pytest.mark.slow), "undo"]
UNITS = "/etc/systemd/system"
TABLES = """nft 'add table inet blk; add chain inet blk c
add table inet site; add chain inet site c
add rule inet site c tcp dport 21 drop; add rule inet site c tcp dport 25 drop'"""
RULES_OF_THE_FIX = """nft add rule inet site c tcp dport 23 drop
nft delete rule inet site c handle 2"""


def unit(name, lines):
    return f"printf '[Service]\\n{lines}\\n' > {UNITS}/{name}.service\n"


async def fix_and_go_back(lab, fix, way_back, then="true"):
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        done = await host.run_fix(f"set -e\n{fix}", FixSource.VENDOR)
        assert done.status == 0, done.output
        lab.root(f"set -e\n{then}")
        await (restoring.restore(host) if way_back == "restore" else keep_and_undo(host, fix))
        return {notice.path for notice in await host.ask(ListNotices()) if notice.left}


def while_the_restore_stops_own(work):
    """Return a scene in which stopping own.service waits for someone else's `work`."""
    return (
        unit("own", 'ExecStart=tail -f /dev/null\\nExecStop=sh -c "echo > /run/go; cat /run/done"')
        + f"mkfifo /run/go /run/done; echo 'cat /run/go; {work}; echo > /run/done' > /run/work\n"
        + "systemd-run sh /run/work"
    )


@pytest.mark.parametrize("way_back", WAYS_BACK)
async def test_rules_and_stops_that_arrive_during_it_stay(lab, way_back):
    wanted = "ExecStart=tail -f /dev/null\\n[Install]\\nWantedBy=multi-user.target"
    lab.root(unit("backup", wanted) + "systemctl enable --now backup")
    bans = (f"nft add rule inet {table} c ip saddr 203.0.113.7 drop" for table in ("blk", "site"))
    lab.root(
        f"{TABLES}\n" + while_the_restore_stops_own("; ".join([*bans, "systemctl stop backup"]))
    )
    await fix_and_go_back(lab, f"systemctl start own\n{RULES_OF_THE_FIX}", way_back)

    rules = lab.root("nft list ruleset")
    assert rules.count("203.0.113.7") == 2
    assert [port for port in (21, 23, 25) if f"dport {port}" in rules] == [21, 25]
    assert rules.index("dport 21") < rules.index("dport 25")
    assert not lab.holds("systemctl is-active backup")


@pytest.mark.slow
async def test_tables_outlast_the_flush_with_which_nftables_stops(lab):
    flushing = "Type=oneshot\\nRemainAfterExit=yes\\nExecStart=true\\nExecStop=nft flush ruleset"
    lab.root(f"{TABLES}\n{unit('nftables', flushing)}systemctl daemon-reload")
    before = lab.root("nft list table inet blk; nft list table inet site")
    await fix_and_go_back(lab, f"systemctl start nftables\n{RULES_OF_THE_FIX}", "restore")

    assert not lab.holds("systemctl is-active nftables")
    assert lab.root("nft list table inet blk; nft list table inet site") == before


@pytest.mark.slow
async def test_a_zone_entry_that_arrives_during_it_outlasts_firewallds_reload(lab):
    lab.root("dnf install -y firewalld; firewall-cmd --add-service=http")
    lab.root(while_the_restore_stops_own("firewall-cmd --zone=drop --add-source=203.0.113.7"))
    fix = "firewall-cmd --add-port=7000/tcp; firewall-cmd --permanent --add-port=7000/tcp"
    await fix_and_go_back(lab, f"systemctl start own; {fix}", "restore")

    zones = lab.root("firewall-cmd --list-all-zones")
    assert ("203.0.113.7" in zones, "7000/tcp" in zones) == (True, False)
    assert lab.works()


@pytest.mark.parametrize("way_back", WAYS_BACK)
async def test_a_unit_ends_with_the_unit_file_or_program_that_the_fix_brought(lab, way_back):
    idle = "ExecStart=tail -f /dev/null"
    lab.root(unit("sites", "ExecStart=/usr/local/bin/new 600") + unit("theirs", idle))
    fix = unit("brought@", idle) + "cp /usr/bin/sleep /usr/local/bin/new; systemctl daemon-reload"
    then = f"systemctl start brought@1 sites theirs; rm {UNITS}/theirs.service"
    named = await fix_and_go_back(lab, fix, way_back, then)

    states = lab.root("systemctl is-active brought@1 sites theirs || true")
    assert states.split() == ["inactive", "inactive", "active"]
    assert named.isdisjoint({"brought@1.service", "sites.service"})


@pytest.mark.slow
async def test_a_service_that_came_with_a_package_goes_with_it(lab):
    await fix_and_go_back(lab, "dnf install -y firewalld", "restore", "systemctl start polkit")

    assert not lab.holds("systemctl is-active polkit")
