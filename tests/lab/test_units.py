"""systemd is asked and reloaded only where needed, and nothing about a unit is missed for it."""

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import TakeCheckpoint
from gemma_forge.protocol.messages.probing import PredictFaults, ReadUnits, RestartUnit
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings

pytestmark = pytest.mark.lab

RELOADED = "systemctl show -P UnitsLoadTimestampMonotonic"
MOUNT = "echo 'tmpfs /mnt tmpfs noauto 0 0' >> /etc/fstab"
HAS_MOUNT = "systemctl cat mnt.mount"
OWN = r"fsck@dev-disk-by\x2dpath-0:1"  # spelled as the units of disks are


async def test_a_restore_reloads_systemd_only_if_that_may_have_read_the_fix(lab):
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        before = lab.root(RELOADED)
        await host.run_fix(MOUNT, FixSource.MODEL)
        await restoring.restore(host)
        assert lab.root(RELOADED) == before

        await host.ask(TakeCheckpoint())
        await host.run_fix(MOUNT, FixSource.MODEL)
        lab.root("systemctl daemon-reload")  # by a person
        assert lab.holds(HAS_MOUNT)
        await restoring.restore(host)
        assert not lab.holds(HAS_MOUNT)


async def test_the_probes_see_a_unit_anew_when_a_fix_edits_what_it_was_generated_from(lab):
    source, unit = "/etc/init.d/legacy", "/run/systemd/system/legacy.service"
    text = rf"[Unit]\nSourcePath={source}\n[Service]\nExecStart=/bin/sleep 600\n"
    lab.root(f"mkdir -p /etc/init.d; touch {source}; printf '{text}' > {unit}")
    lab.root("systemctl daemon-reload; systemctl start legacy; sleep 1")
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        await host.ask(PredictFaults((), None))
        before = lab.root(RELOADED)
        await host.run_fix(f"echo '# edited' >> {source}", FixSource.VENDOR)
        await host.ask(PredictFaults((), None))
        assert lab.root(RELOADED) != before
        await restoring.restore(host)


async def test_what_a_person_does_to_a_unit_shows_at_the_next_look(lab):
    async with open_host(load_settings()) as host:
        for command, unit, fact, value in (
            ("true", "crond", "running", True),
            ("systemctl stop crond", "crond", "running", False),
            ("systemctl start crond", "crond", "running", True),
            (f"systemd-run --unit '{OWN}' sleep 60", OWN, "running", True),
            (f"systemctl kill --signal KILL '{OWN}'; sleep 1", OWN, "failed", True),
            (f"systemctl reset-failed '{OWN}'", OWN, "failed", None),
        ):
            lab.root(command)
            status = (await host.ask(ReadUnits())).get(f"{unit}.service")
            assert (status and getattr(status, fact)) is value, command


async def test_a_new_start_also_gives_one_to_a_required_unit_that_had_used_up_its_own(lab):
    once = "[Unit]\nStartLimitBurst=1\nStartLimitIntervalSec=1h\n[Service]\nType=oneshot\n"
    lab.root(
        f"cd /etc/systemd/system; echo '{once}ExecStart=test -e /run/mended' > base.service;"
        "echo '[Unit]\nRequires=base.service\nAfter=base.service\n[Service]\nExecStart=sleep 60'"
        "> top.service; systemctl add-wants multi-user.target top.service;"
        "! systemctl start top && touch /run/mended"
    )
    async with open_host(load_settings()) as host:
        assert await host.ask(RestartUnit("top.service"))
        assert (await host.ask(ReadUnits()))["top.service"].running


async def test_a_service_that_a_socket_wakes_may_end_during_a_fix(lab):
    lab.root(
        "cd /etc/systemd/system; echo '[Socket]\nListenStream=/run/idle' > idle.socket;"
        "echo '[Service]\nExecStart=sh -c \"until test -e /run/done; do sleep .1; done\"'"
        "> idle.service; systemctl start idle.socket idle.service"
    )
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        done = await host.run_fix(
            "touch /run/done; sleep 1; systemctl stop crond", FixSource.MODEL, RuleSpec()
        )
        assert not lab.holds("systemctl is-active idle.service")
        stops = [effect.text for effect in done.side_effects if effect.text.startswith("stops")]
        assert stops == ["stops crond.service"]
