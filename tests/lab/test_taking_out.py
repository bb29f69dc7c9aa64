"""A useless fix leaves its batch alone, unless the others may have built on it."""

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import (
    ChangeMetadata,
    KeepChange,
    KeptFix,
    ReadDifferences,
    RestoreFixes,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.undo import ListKept, UndoFixes, UndoResult, UndoSelection
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings

pytestmark = pytest.mark.lab

USELESS = "mkdir /etc/site.d; echo 'x = 1' > /etc/site.d/x; sed -i '$a # x' /etc/login.defs"
EDIT = "grep -q 'by a person' /etc/login.defs || sed -i '1i # by a person' /etc/login.defs"
FIRST, LAST = "echo a > /etc/first", "echo b > /etc/last"


async def run(host, *scripts):
    await host.ask(TakeCheckpoint())
    for script in scripts:
        assert (await host.run_fix(script, FixSource.VENDOR)).status == 0


async def take_out(host, meanwhile=lambda: None, useless=USELESS, first=FIRST):
    """The lab's workers may move something in that moment, and then it rightly declines."""
    for _ in range(4):
        await run(host, first, useless, LAST)
        meanwhile()
        if await host.ask(RestoreFixes([useless])):
            return
        await restoring.restore(host)
    pytest.fail("It was never taken out.")


async def test_the_others_stay_and_can_be_restored_or_kept_and_undone_one_by_one(lab):
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await take_out(host)
        await restoring.restore(host)
        assert lab.fingerprint() == lab.pristine

        await take_out(host, lambda: lab.root(EDIT))
        assert (await host.ask(ReadDifferences())).files == ("/etc/first", "/etc/last")
        fixes = [KeptFix(change=1, rule_ids=(s[-4:],), script=s) for s in (FIRST, LAST)]
        await host.ask(KeepChange([ChangeMetadata(run_id="run", boot=host.boot, fixes=fixes)]))
        for selection, left in ((UndoSelection(fixes=(1,)), ["/etc/first"]), (UndoSelection(), [])):
            await host.ask(TakeCheckpoint())
            assert (
                await host.ask(UndoFixes({(await host.ask(ListKept()))[0].name: selection}))
                == UndoResult()
            )
            await host.ask(KeepChange())
            assert lab.root("ls -d /etc/{first,last,site.d} 2>/dev/null; true").split() == left
    assert lab.root("grep -xE '# (x|by a person)' /etc/login.defs") == "# by a person\n"
    lab.root("sed -i '/by a person/d' /etc/login.defs")


async def test_a_fix_that_asked_systemd_in_vain_goes_alone(lab):
    useless = "systemctl start absent.service || true"
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await take_out(host, useless=useless, first="systemctl restart rsyslog")
        assert (await host.ask(ReadDifferences())).files == ("/etc/last",)
        await restoring.restore(host)


async def test_a_fix_that_is_entangled_is_left_to_the_restore(lab):
    batches = [
        (USELESS, "echo y > /etc/site.d/y"),
        (USELESS, "echo '# y' >> /etc/login.defs"),
        (USELESS, "cat /etc/site.d/* > /etc/compiled"),
        (USELESS, "gzip < /etc/site.d/x > /etc/compiled"),
        ("echo '# x' > /etc/nginx/conf.d/x.conf", "systemctl reload nginx"),
        ("systemctl restart rsyslog", LAST),
        ("systemd-run --wait false || true", LAST),
        ("systemd-run --on-active=1h true", LAST),
        ("echo '# x' >> /etc/fstab; systemctl daemon-reload", LAST),
        ("sysctl -w net.ipv4.tcp_keepalive_time=601", LAST),
        (
            "echo 'net.ipv4.tcp_keepalive_time = 601' > /etc/sysctl.d/x.conf",
            "sysctl -p /etc/sysctl.d/x.conf",
        ),
    ]
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        for useless, other in batches:
            await run(host, useless, other)
            assert not await host.ask(RestoreFixes([useless])), other
            await restoring.restore(host)
    assert lab.differences() == []
