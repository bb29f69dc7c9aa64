"""The prober that a run and the role share, against a host that answers from its attributes."""

import json
from dataclasses import replace

import pytest

from gemma_forge import text
from gemma_forge.engine import prober as probing
from gemma_forge.engine.baseline import ProbeBaselines
from gemma_forge.engine.prober import HealthSettings, OutsideProbes, Prober
from gemma_forge.protocol import codec
from gemma_forge.protocol.faults import Fault, FaultKind
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.probing import (
    AskPorts,
    FutureFaults,
    PortStatus,
    PredictFaults,
    ReadUnits,
    UnitStatus,
)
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
        self.ports, self.requests = [], []

    async def ask(self, request):
        self.asked.append(type(request))
        self.requests.append(request)
        if isinstance(request, AskPorts):
            return tuple(self.ports)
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


async def prober_of(host, settings=None, **more):
    prober = Prober(host, settings or HealthSettings(), **more)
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
    prober = await prober_of(host, HealthSettings("check"), screen=screen)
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
    later = Prober(
        host, HealthSettings(), baselines=codec.from_json(ProbeBaselines, json.loads(stored))
    )
    harm = f"units failed ({FIVE[1]} failed); next boot failed (a new fault)"
    assert (await later.check()).harm == harm


async def test_checks_leave_the_baselines_as_they_are(host):
    prober = await prober_of(host, HealthSettings("check", (FIVE[0],)))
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
    prober = await prober_of(host, HealthSettings("check"))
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


WEB = PortStatus(80, FIVE[0], http_status=200)


@pytest.mark.parametrize(
    ("was", "now", "trouble"),
    [
        ({}, None, "is closed"),
        ({}, {"is_loopback": True}, "is closed to other hosts"),
        ({"is_loopback": True}, {}, None),
        ({}, {"is_full": True}, "accepts no more clients"),
        ({}, {"http_status": 403}, "answers HTTP 403, where it answered HTTP 200"),
        (
            {"http_status": 404},
            {"http_status": None},
            "gives no answer, where it answered HTTP 404",
        ),
        ({}, {"http_status": 302}, None),
        ({}, {"http_status": 429}, None),
        ({"http_status": 502}, {"http_status": 503}, None),
        ({"unit": "nightly-job.service"}, None, None),
    ],
)
async def test_a_port_that_gets_worse_is_harm(host, was, now, trouble):
    host.ports = [replace(WEB, **was)]
    prober = await prober_of(host)
    host.ports = [] if now is None else [replace(WEB, **now)]
    harm = trouble and f"ports failed ({FIVE[0]}: port 80/tcp {trouble})"
    assert (await prober.check()).harm == harm
    assert (await prober.check_against_start()).harm == harm


async def test_a_port_may_go_with_a_service_that_a_fix_removes(host):
    host.ports = [WEB]
    prober = await prober_of(host)
    host.ports, host.units[FIVE[0]] = [], UnitStatus()
    assert not (await prober.check()).failed


async def test_open_ports_decides_only_about_ports_that_other_hosts_reach(host):
    host.ports = [PortStatus(n, FIVE[0], is_loopback=n == 25) for n in (25, 53, 80, 8005)]
    prober = await prober_of(host, HealthSettings(open_ports=("53/udp", "8000-8010/tcp")))
    assert [one.port for one in prober.baselines.latest.ports] == [25, 8005]


async def test_only_the_first_baseline_tries_which_ports_speak_http(host):
    host.ports = [WEB, PortStatus(3306, FIVE[0])]
    prober = await prober_of(host)
    await prober.check()
    await prober.forgive_reboot()
    await prober.remember()
    asked = [one.web_ports for one in host.requests if isinstance(one, AskPorts)]
    assert asked == [None, (80,), (80,), (80,)]


async def test_a_check_is_named_and_nothing_of_its_command_is_told(host):
    prober = await prober_of(host, HealthSettings(checks={"portal": "login hunter2"}), screen=str)
    host.command = Completed(7, stderr="login hunter2: refused")
    for health in (await prober.check(), await prober.check_essentials()):
        assert health.harm == "check `portal` failed (exit status 7)"
        assert "hunter2" not in repr(health)
    assert "hunter2" not in str(host.requests[-1].argvs)
    assert await prober.outage() is None  # which follows each of a run's hundreds of fixes
