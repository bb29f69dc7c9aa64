"""`doctor` and `init` boot a twin, name what it does not cover, and change nothing."""

import asyncio
from pathlib import Path

import pytest
import yaml

from gemma_forge.protocol.messages.changes import TakeCheckpoint
from gemma_forge.remote import claiming, restoring
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.support.cli import forge

pytestmark = pytest.mark.lab

JOB = "/etc/cron.d/upload"


@pytest.fixture
def failing_job(lab):
    lab.root(f"echo '0 3 1 1 * root echo no route to the partner >&2; exit 1' > {JOB}")
    yield
    lab.root(f"rm {JOB}")


def doctor(**settings):
    ended = forge("doctor", "--no-model", rehearsing=True, **settings)
    return ended.status, [" ".join(line.split()) for line in ended.stdout.splitlines()]


@pytest.mark.usefixtures("failing_job")
@pytest.mark.slow
def test_doctor_names_the_uncovered_job_and_asks_for_no_health_setting(lab):
    before = lab.fingerprint()
    status, rows = doctor(health_url="")
    assert status == 0
    assert any(row.startswith("ok twin: It boots.") for row in rows)
    [named] = [row for row in rows if JOB in row]
    assert named.startswith("warning twin: Uncovered:")
    assert named.endswith("no route to the partner")
    assert "FORGE_HEALTH_URL" not in " ".join(rows)
    assert (lab.fingerprint(), lab.left_behind()) == (before, [])


@pytest.mark.slow
@pytest.mark.usefixtures("failing_job")
def test_init_names_it_too_and_obeys_the_site_file_that_is_in_use(lab):
    before = lab.fingerprint()
    settings = {"tailoring": lab.tailoring("accounts_tmout"), "site": "site.yaml"}
    assert JOB in forge("init", rehearsing=True, **settings).stderr
    written = Path("site.yaml").read_text()
    assert (JOB in written, yaml.safe_load(written)) == (True, {"format": 1})

    Path("site.yaml").write_text(f"format: 1\nnever_run: [{JOB}]\n")
    again = forge("init", "--output", "new.yaml", rehearsing=True, **settings)
    assert (again.status, "no route to the partner" in again.stderr) == (0, False)
    assert (lab.fingerprint(), lab.left_behind()) == (before, [])


@pytest.mark.slow
@pytest.mark.usefixtures("lab")
async def test_doctor_goes_on_while_another_run_has_the_host():
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        claimed = await asyncio.to_thread(doctor)
        await host.ask(TakeCheckpoint())
        with_a_change = await asyncio.to_thread(doctor)
        await restoring.restore(host)
    for status, rows in (claimed, with_a_change):
        assert status == 0
        assert any(row.startswith("skipped twin: Not tried. Another gemma-forge") for row in rows)


@pytest.mark.slow
def test_without_nspawn_doctor_fails_with_both_cures_and_init_writes_its_file(lab):
    lab.root("mv /usr/bin/systemd-nspawn /root/")
    status, rows = doctor()
    ended = forge("init", rehearsing=True, tailoring=lab.tailoring("accounts_tmout"))
    lab.root("mv /root/systemd-nspawn /usr/bin/")
    assert (status, rows[-2].split(":")[0]) == (1, "failed twin")
    assert "dnf install systemd-container" in rows[-1]
    assert "--no-rehearsal" in rows[-1]
    assert (ended.status, "dnf install systemd-container" in ended.stderr) == (0, True)
    assert "No workload was tried" in Path("site.yaml").read_text()
