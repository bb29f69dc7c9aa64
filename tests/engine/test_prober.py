"""The prober that a run and the role share, against a host that answers from its attributes."""

import json

import pytest

from gemma_forge import text
from gemma_forge.engine import prober as probing
from gemma_forge.engine.baseline import ProbeBaselines
from gemma_forge.engine.prober import OutsideProbes, Prober, Workloads
from gemma_forge.protocol import codec
from gemma_forge.protocol.faults import Fault, FaultKind
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.probing import FutureFaults, PredictFaults, ReadUnits, UnitStatus
from gemma_forge.protocol.messages.session import Completed

RUNNING = UnitStatus(running=True, wanted=True)
FAILED = UnitStatus(failed=True, wanted=True)
STOPPED = UnitStatus(wanted=True)
FIVE = [f"orders-{n}-reconciliation-of-the-nightly-database.service" for n in range(5)]


class Host:
    def __init__(self):
        self.units = dict.fromkeys(FIVE, RUNNING)
        self.faults, self.starts, self.proved = [], dict.fromkeys(FIVE, "old"), []
        self.command, self.asked = Completed(0), []

    async def ask(self, request):
        self.asked.append(type(request))
        if isinstance(request, ReadUnits):
            return dict(self.units)
        if isinstance(request, PredictFaults):
            return FutureFaults({"next boot": tuple(self.faults)}, self.starts, tuple(self.proved))
        if isinstance(self.command, Exception):
            raise self.command
        return (self.command,)


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(probing, "PAUSES", (0, 0, 0))
    return Host()


async def prober_of(host, workloads=None, **more):
    prober = Prober(host, workloads or Workloads(), **more)
    await prober.remember()
    return prober


async def test_five_units_come_back_as_five_however_short_the_sentence(host):
    prober = await prober_of(host, screen=lambda said: text.shorten(said, 100))
    host.units, host.starts = dict.fromkeys(FIVE, FAILED), dict.fromkeys(FIVE, "new")
    health = await prober.check()
    assert FIVE[2] not in health.harm
    assert health.units_with(FaultKind.UNIT_FAILED) == FIVE
    assert health.units_with(FaultKind.NEW_START) == FIVE
    assert await prober.broken_by_reboot() == FIVE


async def test_a_new_way_to_start_is_no_fault_once_a_fix_has_proved_it(host):
    prober = await prober_of(host)
    host.starts, host.proved = dict.fromkeys(FIVE, "new"), FIVE[1:]
    assert (await prober.check()).units_with(FaultKind.NEW_START) == FIVE[:1]


@pytest.mark.parametrize(
    ("now", "words", "tries"),
    [
        (FAILED, "failed", 1),
        (STOPPED, "stopped", 3),
        (UnitStatus(starting=True, restarting=True), "keeps restarting", 3),
        (UnitStatus(running=True), "would not start at the next boot", 3),
        (UnitStatus(), None, 1),
    ],
)
async def test_a_unit_is_asked_again_unless_systemd_has_given_up(host, now, words, tries):
    prober = await prober_of(host)
    host.units[FIVE[0]], host.asked = now, []
    assert (await prober.check()).harm == (words and f"units failed ({FIVE[0]} {words})")
    assert host.asked.count(ReadUnits) == tries


@pytest.mark.parametrize(("screen", "is_quoted"), [(None, False), (str, True)])
async def test_the_hosts_own_text_is_quoted_only_through_a_screen(host, screen, is_quoted):
    prober = await prober_of(host, Workloads("check"), screen=screen)
    host.command = Completed(3, "token=hunter2")
    host.faults = [Fault("PAM cannot read a line of sshd", quote="auth bindpw=hunter2")]
    health = await prober.check()
    assert "exit status 3" in health.harm
    assert "PAM cannot read a line of sshd" in health.harm
    assert repr(health).count("hunter2") == (2 if is_quoted else 0)


async def test_a_baseline_reaches_a_prober_in_another_process(host):
    host.units[FIVE[0]], host.faults = FAILED, [Fault("an old fault", quote="its line")]
    stored = json.dumps(codec.to_json((await prober_of(host)).baselines))
    host.units[FIVE[1]] = FAILED
    host.faults.append(Fault("a new fault"))
    later = Prober(host, Workloads(), baselines=codec.from_json(ProbeBaselines, json.loads(stored)))
    harm = f"units failed ({FIVE[1]} failed); next boot failed (a new fault)"
    assert (await later.check()).harm == harm


async def test_checks_leave_the_baselines_as_they_are(host):
    prober = await prober_of(host, Workloads("check", (FIVE[0],)))
    before = prober.baselines
    host.units[FIVE[0]] = FAILED
    outage = await prober.outage()
    assert outage.harm == f"app units failed ({FIVE[0]} not running)"
    assert (await prober.with_units(outage)).units_with(FaultKind.UNIT_FAILED) == FIVE[:1]
    assert (await prober.check_against_start()).failed
    assert await prober.broken_by_reboot() == FIVE[:1]
    assert prober.baselines == before


async def test_after_a_reboot_only_a_unit_that_ran_at_the_start_still_counts(host):
    prober = await prober_of(host)
    host.units |= {FIVE[0]: FAILED, "brought.service": FAILED}
    assert await prober.forgive_reboot() == ["brought.service", FIVE[0]]
    assert not (await prober.check()).failed
    assert (await prober.check_against_start()).units_with(FaultKind.UNIT_FAILED) == FIVE[:1]


async def test_a_helper_that_cannot_run_the_command_fails_its_probe(host):
    prober = await prober_of(host, Workloads("check"))
    host.command = HelperError("web1", "bash is gone")
    assert (await prober.outage()).harm == "app command failed (On web1: bash is gone.)"


async def test_the_login_is_tried_again_and_the_url_is_left_to_its_own_retries(host):
    tries = []

    class Url:
        async def fault(self, is_cut_off=None):
            tries.append("url")
            return Fault("HTTP 502")

    async def log_in():
        tries.append("login")
        return Fault("refused") if tries.count("login") == 1 else None

    prober = await prober_of(host, outside=OutsideProbes(log_in, Url()))
    assert (await prober.check_essentials()).harm == "app URL failed (HTTP 502)"
    assert sorted(tries) == ["login", "login", "url"]
