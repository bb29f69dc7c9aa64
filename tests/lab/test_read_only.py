"""The commands that only look leave the host as it is, also while a unit waits for a reload."""

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import TakeCheckpoint
from gemma_forge.protocol.messages.inspection import ReadSiteFacts
from gemma_forge.protocol.messages.probing import PredictFaults
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.support.cli import forge

pytestmark = pytest.mark.lab

LOADED_AT = "systemctl show -P UnitsLoadTimestampMonotonic"
DROP_IN = "/etc/systemd/system/crond.service.d"
LISTEN = (
    "import socket, time; s = socket.socket(socket.AF_INET6); "
    "s.bind(('::ffff:127.0.0.1', 8005)); s.listen(); time.sleep(60)"
)


@pytest.fixture
def edited_unit(lab):
    """An administrator has half edited a unit, and has not had systemd read it."""
    lab.root(f"mkdir {DROP_IN}; printf '[Service]\\nUser=nobody-yet\\n' > {DROP_IN}/draft.conf")
    assert lab.root("systemctl show -P NeedDaemonReload crond") == "yes\n"
    yield
    lab.root(f"rm -r {DROP_IN}; systemctl daemon-reload")


@pytest.mark.usefixtures("edited_unit")
def test_commands_that_only_look_change_nothing(lab, server):
    settings = {"tailoring": lab.tailoring("accounts_tmout"), "llm_base_url": server.url}
    before = (lab.root(LOADED_AT), lab.fingerprint())
    changed_by = []
    for command, said in (
        (["init"], "site.yaml"),
        (["doctor"], "Passed: "),
        (["remediate", "--no-model", "--dry-run"], "accounts_tmout"),
        (["scan", "--json"], "accounts_tmout"),
        (["drift", "--json"], '"complete"'),
    ):
        ended = forge(*command, **settings)
        assert said in ended.stdout + ended.stderr
        if (lab.root(LOADED_AT), lab.fingerprint()) != before or lab.left_behind():
            changed_by.append(command)
    assert changed_by == []


@pytest.mark.usefixtures("edited_unit")
async def test_a_run_reads_the_edited_unit_first_so_that_no_fix_is_blamed_for_it():
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        predicted = await host.ask(PredictFaults(load_settings().app_units))
        assert "nobody-yet is gone" in str(predicted.faults)


def test_app_data_that_is_a_link_to_the_systems_files_is_refused(lab):
    lab.root("ln -s /etc /run/app-data")
    ended = forge("remediate", "--no-model", "--dry-run", app_data="/run/app-data")
    lab.root("rm /run/app-data")
    assert ended.status == 2
    assert "/run/app-data, which is /etc," in ended.stderr


async def test_a_dual_stack_socket_on_loopback_opens_the_host_to_nobody(lab):
    script = f'systemd-run -u dual python3 -c "{LISTEN}"; until ss -ltn | grep :8005; do :; done'
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        done = await host.run_fix(script, FixSource.MODEL, RuleSpec())
        assert "8005/tcp" not in (await host.ask(ReadSiteFacts())).listeners
        lab.root("systemctl stop dual")
        await restoring.restore(host)
    [opened] = [effect for effect in done.side_effects if effect.text.startswith("opens")]
    assert (opened.text, opened.is_forbidden) == ("opens [::ffff:127.0.0.1]:8005/tcp", False)
