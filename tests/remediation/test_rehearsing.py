"""What a run does with a rehearsal's findings. The host and its twin are in memory."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gemma_forge.cli.main import app
from gemma_forge.engine.rehearsal.results import Effect, LeftOut
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.fix import Fix, FixSource, digest_of
from gemma_forge.protocol.messages.changes import ChangedFile, Differences, FileVersion, RunFix
from gemma_forge.protocol.messages.twin import NoTwin, TwinSettings
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from gemma_forge.record import reading
from gemma_forge.record.change import Script
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.change.approval import Approvals
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.rehearsing import wording
from gemma_forge.remediation.rehearsing.rehearser import Rehearser, new_twins
from tests.support import modelled_twin
from tests.support.machine import MachineScanner
from tests.support.modelled_twin import ModelledTwin
from tests.support.site import Site, outcomes
from tests.support.world import World

HARMFUL = "pass:bad break:job"
FIXES = {"good": "pass:good", "bad": HARMFUL}
REASON = (
    "the vendor fix broke a workload on the twin: job ends with status 1: Permission denied. "
    f"The fix changes /etc/stig (writes `{HARMFUL}`)"
)


class TwinnedHost:
    """Gives a host in memory a twin, and notes each script that reaches the host itself."""

    def __init__(self, monkeypatch, machine):
        self.machine, self.ran = machine, []
        self.twin = ModelledTwin(lambda: machine.state["results"])
        ask_host, scan_host = machine.ask, MachineScanner.scan

        async def ask(request):
            if isinstance(request, RunFix):
                self.ran.append(request.script)
            is_for_twin = self.twin.router.answers(type(request).__name__)
            return await (self.twin.ask if is_for_twin else ask_host)(request)

        async def scan(scanner, only=(), on=None):
            if on:
                return await modelled_twin.scan(on, [rule.id for rule in only])
            return await scan_host(scanner, only)

        monkeypatch.setattr(machine, "ask", ask)
        monkeypatch.setattr(MachineScanner, "scan", scan)

    def operations(self):
        """Return the operations of a `World`'s run, in which nothing has been rehearsed yet."""
        world = self.machine
        run = (world.worklist, world.target(), world.record)
        rehearser = Rehearser(*run, new_twins(run[1].host, TwinSettings()))
        return Operations(*run, Approvals(None, world.record), rehearser=rehearser)


def host_with(monkeypatch, fixes):
    return TwinnedHost(monkeypatch, Site(monkeypatch, fixes).machine)


@pytest.fixture
def host(monkeypatch):
    return host_with(monkeypatch, FIXES)


def command(*flags):
    return CliRunner().invoke(app, ["remediate", "--no-model", "--json", *flags])


def remediate(*flags):
    ended = command(*flags)
    if ended.exception and not isinstance(ended.exception, SystemExit):
        raise ended.exception
    return json.loads(ended.stdout)


def test_a_left_out_fix_never_reaches_the_host_and_its_rule_says_why(host):
    told = remediate()
    assert outcomes(told) == {"good": "fixed", "bad": "deferred"}
    assert REASON in told["rules"]["bad"]["reason"]
    assert host.ran == ["pass:good"]
    assert (host.twin.starts, host.twin.is_started) == (1, False)


def test_the_json_lists_the_workloads_and_why_one_is_uncovered(host):
    host.twin.uncovered = {"port"}
    job, port = remediate()["workloads"]
    assert job == {"name": "job", "kind": "job", "covered": True, "reason": None}
    assert (port["covered"], port["reason"]) == (False, "ends with status 1: Permission denied")


def test_the_findings_replay_from_the_record(host):
    told = remediate()
    [state] = reading.all_hosts(Path("state"))
    left_out = state.rules["bad"].selection.left_out[digest_of(HARMFUL)]
    assert (left_out.reason, [one.name for one in left_out.broken]) == (REASON, ["job"])
    assert state.rules["good"].selection.rehearsed == {digest_of("pass:good")}
    assert [one.name for one in state.runs[told["run_id"]].workloads] == host.twin.workloads


def test_a_retry_rehearses_a_left_out_fix_anew(host):
    remediate()
    host.twin.workloads.remove("job")
    assert outcomes(remediate("--retry"))["bad"] == "fixed"


def test_a_fix_that_a_boot_takes_back_does_not_reach_the_host(monkeypatch):
    host = host_with(monkeypatch, {"a": "untilboot:a"})
    assert "a boot takes the vendor fix back" in remediate()["rules"]["a"]["reason"]
    assert host.ran == []


def test_fix_anyway_applies_a_left_out_fix_and_marks_it_as_not_rehearsed(host, monkeypatch):
    remediate()
    Path("site.yaml").write_text(f"fix_anyway: {host.machine.stig_ids['bad']}")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    told = remediate()["rules"]["bad"]
    assert told["outcome"] == "fixed"
    assert "`fix_anyway`" in told["not_rehearsed"]


def test_what_a_twin_cannot_show_is_applied_and_marked(monkeypatch):
    name = "kernel_module_sctp_disabled"
    host_with(monkeypatch, {name: f"pass:{name} break:job"})
    told = remediate()["rules"][name]
    assert (told["outcome"], told["not_rehearsed"]) == ("fixed", "a twin has no kernel of its own")


def test_without_a_twin_the_run_stops_before_any_change_and_names_the_cures(host):
    host.twin.lack = NoTwin("systemd-nspawn is not installed", "Install it")
    error = command().exception
    assert "systemd-nspawn is not installed" in error.cause
    assert error.cure.startswith("Install it. Or give --no-rehearsal")
    assert host.ran == []

    assert outcomes(remediate("--no-rehearsal")) == {"good": "fixed", "bad": "fixed"}
    assert host.twin.starts == 1


async def test_a_ready_fix_that_was_not_rehearsed_is_so_when_its_turn_comes(monkeypatch):
    host = TwinnedHost(monkeypatch, World(FIXES))
    operations = host.operations()
    operations.select(Actor.ARCHITECT, ["bad"], "try")
    verdict = (await operations.apply_vendor_fix(Actor.WORKER)).verdict
    assert (verdict.left_out, verdict.reason) == (True, REASON)
    assert (host.ran, operations.assignment) == ([], None)
    assert operations.worklist["bad"].ready_fix is None


async def test_a_batch_goes_on_without_its_late_harmful_fix(monkeypatch):
    host = TwinnedHost(monkeypatch, World(FIXES))
    operations = host.operations()
    operations.select(Actor.ARCHITECT, ["good", "bad"], "try")
    change = await operations.apply_vendor_fix(Actor.WORKER)
    assert (list(change.rule_ids), host.ran) == (["good"], ["pass:good"])


async def test_a_models_script_reaches_the_host_only_if_it_passes_on_a_twin(monkeypatch):
    host = TwinnedHost(monkeypatch, World({"bad": None}))
    operations = host.operations()
    operations.select(Actor.ARCHITECT, ["bad"], "try")
    verdict = (await operations.run_script(Script(HARMFUL, "a fix"))).verdict
    assert verdict.left_out
    assert verdict.reason.startswith("the script broke a workload on the twin: job")
    with pytest.raises(RefusalError, match="This script already failed"):
        await operations.run_script(Script(HARMFUL, "a fix"))
    assert (host.ran, host.twin.starts) == ([], 1)

    await operations.run_script(Script("pass:bad", "a better fix"))
    assert (host.ran, host.twin.starts) == (["pass:bad"], 2)


def reason(effect, *names):
    broken = tuple(Workload(0, name, WorkloadKind.JOB, Fault("fails")) for name in names)
    return wording.why_left_out(LeftOut(Fix(("a",), "", FixSource.VENDOR), broken, effect))


def changed(path, old, new, new_access="-rw-r--r-- 0:0"):
    return ChangedFile(path, FileVersion("-rw-r--r-- 0:0", old), FileVersion(new_access, new))


def test_the_reason_gives_two_errors_and_only_names_the_other_workloads():
    assert reason(Effect(), "a", "b", "c").endswith(": a fails; b fails; it also breaks c")


def test_the_reason_names_a_package_in_place_of_its_files():
    effect = Effect((changed("/etc/ftp", "a\n", "b\n"),), Differences(removed=("vsftpd",)))
    assert reason(effect, "a").endswith("The fix removes vsftpd")


def test_the_reason_begins_with_the_line_that_is_nearest_to_the_harm():
    files = (
        changed("/etc/motd", "", "# a comment\nhello\n"),
        changed("/etc/passwd-", "", "a backup\n"),
        changed("/etc/passwd", "postgres:/bin/bash\n", "postgres:/sbin/nologin\n"),
    )
    said = reason(Effect(files), "the dump of postgres")
    assert "The fix changes /etc/passwd (writes `postgres:/sbin/nologin`)" in said
    assert "hello" in said
    assert "comment" not in said
    assert "backup" not in said


def test_the_reason_gives_a_changed_mode():
    effect = Effect((changed("/srv/drop", None, None, "-rw------- 0:0"),))
    assert reason(effect, "a").endswith("/srv/drop (from -rw-r--r-- 0:0 to -rw------- 0:0)")


def test_of_many_changed_lines_the_one_that_lost_most_is_named_first():
    old = ["bin:x:2:2::/usr/sbin:/usr/sbin/nologin", "db:x:9:9::/var/db:/bin/bash"]
    new = ["bin:x:2:2::/usr/sbin:/sbin/nologin", "db:x:9:9::/var/db:/sbin/nologin"]
    versions = (FileVersion("-rw-r--r-- 0:0", "\n".join(lines)) for lines in (old, new))
    effect = Effect((ChangedFile("/etc/passwd", *versions),))
    said = wording.why_left_out(LeftOut(Fix(("a",), "", FixSource.VENDOR), (), effect))
    assert said.index(new[1]) < said.index(new[0])
