"""The role's steps on a host in memory. tests/lab/test_role_reboots.py runs them with Ansible."""

import json
from pathlib import Path
from unittest import mock

import jinja2
import pytest
import yaml

from gemma_forge import paths
from gemma_forge.on_host import main
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.role import local_host, rollout
from gemma_forge.on_host.role.local_host import RolloutError
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import current_boot
from gemma_forge.protocol.health import NEXT_RESTART
from gemma_forge.protocol.link import Router
from gemma_forge.protocol.messages.boot import GuardBoot
from gemma_forge.protocol.messages.changes import ChangeMetadata, FixResult, KeptFix, TakeCheckpoint
from gemma_forge.protocol.messages.probing import FutureFaults
from gemma_forge.protocol.messages.session import Access, ClaimAnswer, Completed
from gemma_forge.protocol.messages.undo import Kept

ROLE = paths.infra("ansible") / "roles/gemma_forge"
REBOOT = {"reboot": True, "fixes": []}
ON_TRIAL = {"change_open": True, "trial_boot": True}
FALLEN_BACK = {"change_open": True, "restoring": True}


class Host:
    """Its app fails once the script `harm` has run. `asked` has what was done to it, in order."""

    def __init__(self):
        self.asked, self.is_app_up = [], True
        self.helper = mock.Mock()  # it has a method for each request, under the request's name
        self.router = mock.create_autospec(Router, instance=True)
        self.router.answer.side_effect = lambda r: getattr(self.helper, type(r).__name__)(r)
        self.checkpoints = mock.create_autospec(Checkpoints, instance=True)
        label = ChangeMetadata("run", current_boot.boot_id(), (KeptFix(9, (), ""),))
        self.helper.configure_mock(
            **{
                "ListKept.return_value": [Kept("fresh", label)],
                "GuardBoot.return_value": None,
                "RestoreCheckpoint.return_value": (),
                "ListNotices.return_value": (),
                "CheckEnforcement.return_value": {},
                "ReadUnits.return_value": {},
                "PredictFaults.return_value": FutureFaults({NEXT_RESTART: []}),
                "RunCommands.side_effect": self._run,
                "RunFix.side_effect": self._run_fix,
            }
        )

    def _run(self, request):
        [argv] = request.argvs
        if argv[0] != "oscap":
            return [Completed(int(not self.is_app_up))]
        self.asked.append("scan")
        results = "".join(
            f'<rule-result idref="{rule}"><result>fail</result></rule-result>' for rule in argv
        )
        xml = f"<b><TestResult>{results}</TestResult></b>".encode()
        return [Completed(2, files={"results.xml": xml})]

    def _run_fix(self, request):
        self.asked.append(request.script)
        self.is_app_up &= self.asked[-1] != "harm"
        return FixResult(0)

    def take(self, verb, step=REBOOT, **claim):
        plan = {"format": 1, "run_id": "run", "content": "c", "profile": "p", "rule_prefix": ""}
        Path("plan.json").write_text(json.dumps(plan | {"steps": [step]}))
        self.helper.ClaimHost.return_value = ClaimAnswer(Access.MINE, "", watched=True, **claim)
        request = {"verb": verb, "step": 0, "lease": 120, "fix_seconds": 1, "boot_seconds": "90"}
        request |= {"content": "", "health_command": "", "app_units": [], "app_data": []}
        request |= {"allow_reboot": True}
        return rollout.RoleStep(request, self.router, self.checkpoints).take()


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr("sys.argv", ["helper.pyz"])
    monkeypatch.setattr(local_host.time, "sleep", lambda _: None)
    return Host()


def test_the_guard_is_armed_under_the_checkpoint_before_a_reboot(host):
    assert host.take("apply") == ("Rebooting under the boot guard and the watchdog.", "reboot")
    assert host.helper.mock_calls[-2:] == [
        mock.call.TakeCheckpoint(TakeCheckpoint(["fresh"])),
        mock.call.GuardBoot(GuardBoot(90)),
    ]


def test_a_guard_that_cannot_be_armed_is_named_on_one_line_and_the_reboot_goes_on(host):
    host.helper.GuardBoot.return_value = "/boot/odd\nname is gone"
    message, left_open = host.take("apply")
    assert r"Warning: the boot guard cannot be armed: /boot/odd\nname is gone." in message
    assert left_open == "reboot"


def test_a_sound_trial_boot_is_kept_only_when_the_role_says_so(host):
    assert host.take("booted", **ON_TRIAL).message == "The host is back."
    host.helper.KeepChange.assert_not_called()
    assert host.take("keep", **ON_TRIAL).message == "It is kept."
    host.helper.KeepChange.assert_called_once()


@pytest.mark.parametrize("verb", ["booted", "keep"])
@pytest.mark.parametrize(
    ("claim", "words"),
    [(FALLEN_BACK, "came back on its last good boot entry"), ({}, "until its watchdog had acted")],
)
def test_a_host_that_came_back_without_the_changes_has_failed_its_reboot(host, verb, claim, words):
    with pytest.raises(RolloutError, match=words):
        host.take(verb, **claim)
    host.helper.KeepChange.assert_not_called()


def test_an_unwell_trial_boot_is_left_before_the_restore(host):
    host.is_app_up = False
    with pytest.raises(RolloutError, match="after the reboot: the health command ended with 1"):
        host.take("booted", **ON_TRIAL)

    assert host.take("restore", **ON_TRIAL).left_open == "reboot"
    host.checkpoints.prepare_good_boot.assert_called_once()
    host.helper.RestoreCheckpoint.assert_not_called()

    host.is_app_up = True
    assert host.take("restore", **FALLEN_BACK) == ("It is restored.", "")
    host.helper.RestoreCheckpoint.assert_called_once()


def test_an_unguarded_boot_is_restored_where_it_is(host):
    assert host.take("restore", change_open=True) == ("It is restored.", "")
    host.checkpoints.prepare_good_boot.assert_not_called()


def test_the_watchdog_reboots_a_host_that_ansible_has_left_before_its_second_reboot(
    host, monkeypatch
):
    monkeypatch.setattr(main.watchdog, "report_ready", lambda: None)
    monkeypatch.setattr(main.guard, "is_trial_boot", lambda: True)
    monkeypatch.setattr(store_dir, "manifest", lambda: store_dir.RESTORING)
    main._watch(30, mock.Mock(held=True), host.checkpoints)
    assert host.checkpoints.mock_calls == [mock.call.reboot_to_good_entry()]


def test_ansible_waits_for_two_deadlines_two_more_boots_and_the_watchdog():
    def read(name):
        return yaml.safe_load((ROLE / name).read_text())

    known = read("defaults/main.yml")
    for name, value in read("tasks/step.yml")[1]["vars"].items():
        known[name] = jinja2.Template(value).render(known)
    wait = read("tasks/reboot.yml")[0]["ansible.builtin.reboot"]["reboot_timeout"]
    assert int(jinja2.Template(wait).render(known)) == 4 * 300 + 120 + 240


@pytest.mark.parametrize(
    ("scripts", "words"),
    [
        (["sound", "harm", "later"], "broke the host, from the fix of harm on: the health command"),
        (["harm"], "broke the host: the health command"),
    ],
)
def test_no_fix_and_no_scan_follows_a_fix_that_stops_the_app(host, scripts, words):
    fixes = [{"rules": [name], "script": [name], "vendors": True} for name in scripts]
    step = {"change": 1, "by_worker": False, "pending_reboot": [], "fixes": fixes}
    with pytest.raises(RolloutError, match=words):
        host.take("apply", step)
    assert host.asked == ["scan", *scripts[: scripts.index("harm") + 1]]
    host.helper.LoadConfiguration.assert_not_called()
