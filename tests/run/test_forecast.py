"""What a plan says it will do: its effects, its reboots and its risks."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.changes import (
    ChangedFile,
    Differences,
    FileVersion,
    FixResult,
    ReadDifferences,
)
from gemma_forge.protocol.messages.forecast import Lag
from gemma_forge.protocol.messages.inspection import Enforcement, SettingStatus
from gemma_forge.protocol.rule_spec import ExpectedSetting, RuleSpec
from gemma_forge.run.forecast import overview
from gemma_forge.run.saved_plan import SavedPlan
from tests.support.fake_twin import site_with_twin
from tests.support.machine import Machine, sound
from tests.support.site import outcomes

KERNEL = "sysctl_kernel_kptr_restrict"


def with_rules(monkeypatch, **changed):
    """Give some of the fake's rules more fields."""
    plain = Machine.rules.fget
    rules = property(
        lambda m: {r: replace(one, **changed.get(r, {})) for r, one in plain(m).items()}
    )
    monkeypatch.setattr(Machine, "rules", rules)


def wanting(program, name, value):
    return {"spec": RuleSpec((ExpectedSetting(program, name, value, name),))}


def saved(site, *command):
    site.last = site.command(*command, "--no-model", "--save-plan", "march")
    return SavedPlan.read(Path("march.json"))


def said(plan):
    return {one.topic: f"{one.lead} {one.detail}".strip() for one in overview.answers(plan)}


@pytest.mark.parametrize(
    ("lag", "script", "needs"),
    [
        (Lag("the next boot", "pti", "r"), "grubby --args=pti=on", "needs a reboot"),
        (Lag("audit", "-f", "r"), "# augenrules --load", "needs a reboot"),
        (Lag("audit", "-f", "r"), "augenrules --load", None),
        (Lag("sysctl", "kernel.a", "r"), "/sbin/sysctl -q -n -w kernel.a=1", None),
        (Lag("sysctl", "kernel.a", "r"), "/sbin/sysctl -q -n -w kernel.b=1", "needs a reboot"),
        (Lag("modprobe", "install usb_storage", "r"), "echo", "needs a reboot"),
        (Lag("modprobe", "install usb_storage", "r"), "modprobe -r usb-storage", None),
        (Lag("rsyslog", "a", "r"), "systemctl reload rsyslog", "needs a restart of rsyslog"),
        (Lag("rsyslog", "a", "r"), "systemctl restart rsyslog.service", None),
        (Lag("sshd", "a", "r"), "echo", None),  # the run reloads it
        (None, "echo", None),  # whatever the content's flag says
    ],
)
def test_without_a_twin_the_running_host_and_the_script_tell_what_a_fix_waits_for(
    monkeypatch, lag, script, needs
):
    site = site_with_twin(monkeypatch, {"a": script}, reboot=["a"])
    with_rules(monkeypatch, a=wanting("sysctl", "kernel.a", "1"))
    site.machine.lags = {"a": (lag,)} if lag else {}
    plan = saved(site, "remediate", "--dry-run")

    assert [overview.need_of(one) for one in plan.forecast.waiting] == ([needs] if needs else [])
    assert plan.steps[0].needs_reboot is bool(needs)
    assert "No twin has shown this" in said(plan)["Reboot"]


@pytest.mark.parametrize("why", [None, "grub.cfg does not read custom.cfg"])
def test_the_plan_promises_to_survive_a_failed_boot_only_if_the_guard_can_be_armed(
    monkeypatch, why
):
    site = site_with_twin(monkeypatch, {"a": "grubby --args=pti=on"})
    site.machine.lags = {"a": (Lag("the next boot", "pti", "r"),)}
    site.machine.why_no_boot_guard = why
    plan, page = saved(site, "remediate", "--dry-run"), Path("march.html").read_text()

    assert ("a person at the console" in said(plan)["Reboot"]) is bool(why)
    assert (f"cannot be armed on this host: {why}" in page) is bool(why)
    assert ("takes back any fix that the host does not boot with" in page) is not bool(why)
    assert "`gemma-forge remediate --plan march.json --allow-reboot`" in site.last.stderr


def test_a_restart_in_a_later_fix_may_not_run_so_the_need_is_unknown(monkeypatch):
    site = site_with_twin(monkeypatch, {"a": "echo", "b": "[ -f x ] && systemctl restart rsyslog"})
    site.machine.lags = {"a": (Lag("rsyslog", "x", "it runs"),)}
    [waiting] = saved(site, "remediate", "--dry-run").forecast.waiting
    assert overview.need_of(waiting) == "may need a restart of rsyslog"


def test_a_flagged_fix_that_no_reader_knows_is_unknown_until_a_twin_has_shown_it(monkeypatch):
    site = site_with_twin(monkeypatch, sound("a", KERNEL), reboot=["a", KERNEL])
    plan = saved(site, "rehearse")
    assert [(one.rule, one.needs) for one in plan.forecast.waiting] == [(KERNEL, "unknown")]
    assert said(plan)["Reboot"] == "Unknown. 1 fix may need a reboot or a restart."


def test_the_twin_says_what_waits_but_not_for_a_service_that_runs_only_on_the_host(monkeypatch):
    site = site_with_twin(monkeypatch, sound("a", "b", "c"))
    with_rules(monkeypatch, a=wanting("rsyslog", "x", "1"))
    twin, unread = site.machine.twin, Enforcement(SettingStatus.NEEDS_RESTART, "it is unread")
    twin.enforcement = lambda request: {"a": unread} if twin.on_preview else {}
    twin.on_preview, keep = False, twin.keep
    twin.keep = lambda request: setattr(twin, "on_preview", True) or keep(request)
    twin.all_units["postfix.service"] = twin.all_units["app.service"]
    site.machine.lags = {"b": (Lag("chronyd", "x", "r"),), "c": (Lag("postfix", "x", "r"),)}

    waiting = saved(site, "rehearse").forecast.waiting
    assert [(one.rule, one.service, one.is_seen) for one in waiting] == [
        ("a", "rsyslog.service", True),
        ("b", "chronyd.service", False),
    ]


@pytest.mark.parametrize(
    ("fields", "harm"),
    [
        (wanting("audit", "-f", "2"), "the kernel halts the host"),
        (wanting("audit", "-f", "1"), None),
        ({"assigned": {"var_auditd_disk_full_action": "HALT"}}, "when the audit disk fills"),
        ({"assigned": {"var_auditd_disk_full_action": "syslog"}}, None),
    ],
)
def test_a_fix_that_can_halt_the_host_is_a_high_risk_whatever_its_name(monkeypatch, fields, harm):
    site = site_with_twin(monkeypatch, sound("a", "b"))
    with_rules(monkeypatch, a=fields, b=fields)
    plan = saved(site, "remediate", "--dry-run")

    assert [step.risk for step in plan.steps] == ["high" if harm else "low"] * 2
    if harm:
        [risk] = plan.forecast.risks
        assert harm in risk.harm
        assert risk.rules == ["a", "b"]
        assert risk.evidence == ["its audit disk is fine", "it was not rehearsed"]


def test_a_rehearsed_risk_cites_the_workloads_that_would_have_shown_it(monkeypatch):
    site = site_with_twin(monkeypatch, sound("accounts_umask_etc_profile"))
    [risk] = saved(site, "rehearse").forecast.risks
    assert risk.evidence == ["on the twin, 1 job still worked", "it could not try the upload"]


def test_the_files_that_a_package_brings_are_not_counted_as_edits(monkeypatch):
    site = site_with_twin(monkeypatch, sound("package_a_installed"))
    twin, version = site.machine.twin, FileVersion("-rw-r--r-- 0:0", "root\n")
    files = [
        ChangedFile("/etc/passwd", version, replace(version, text="root\na\n")),
        ChangedFile("/etc/a.conf", None, version),
        ChangedFile("/usr/bin/a", None, version),
    ]
    paths, run_fix = tuple(file.path for file in files), twin.run_fix
    result = FixResult(0, touched=paths[:2], moves_packages=True)
    twin.run_fix = lambda request: run_fix(request) and result
    twin.differences = lambda _: Differences(files=paths, installed=("a", "liba"))
    twin.changed_files = lambda request: tuple(f for f in files if f.path in request.paths)

    plan = saved(site, "rehearse")
    assert said(plan)["Changes"].startswith("Installs 2 packages, edits 1 file. 1 fix in 1 change.")
    assert plan.forecast.changes[0].effects.files[0].diff.lines[-1] == "+a"


def test_a_diff_with_the_twins_own_mounts_is_not_shown_as_the_hosts(monkeypatch):
    site = site_with_twin(monkeypatch, sound("a"))
    twin, old = site.machine.twin, FileVersion("-rw-r--r-- 0:0", "")
    new = replace(old, text="/dev/twin /home overlay nodev 0 0\n")
    twin.differences = lambda _: Differences(files=("/etc/fstab",))
    twin.changed_files = lambda _: (ChangedFile("/etc/fstab", old, new),)
    assert said(saved(site, "rehearse"))["Changes"].startswith("Edits 1 file.")
    assert "/dev/twin" not in Path("march.html").read_text()


@pytest.mark.parametrize(
    ("program", "flags"), [("the next boot", " --allow-reboot"), ("rsyslog", "")]
)
def test_the_page_and_the_terminal_allow_a_reboot_if_the_plan_needs_one(
    monkeypatch, program, flags
):
    site = site_with_twin(monkeypatch, sound(KERNEL))
    site.machine.lags = {KERNEL: (Lag(program, "x", "r"),)}
    saved(site, "rehearse")
    command = f"gemma-forge remediate --plan march.json{flags}"
    assert site.last.stdout.rstrip().endswith(command)
    assert f"{command}</pre>" in Path("march.html").read_text()


def test_a_package_that_the_twin_could_not_fetch_is_counted_by_its_rule(monkeypatch):
    site = site_with_twin(monkeypatch, {"package_a_installed": "idle"})
    with_rules(monkeypatch, package_a_installed=wanting("rpm", "a", "installed"))
    changes = said(saved(site, "rehearse"))["Changes"]
    assert changes.startswith("Installs 1 package")
    assert "could not fetch may bring others" in changes


def test_a_fix_that_an_earlier_change_makes_needless_has_no_diff(monkeypatch):
    site = site_with_twin(monkeypatch, {"package_a": "pass:package_a pass:b", **sound("b")})
    effects = saved(site, "rehearse").forecast.changes[1].effects
    assert (effects.not_needed, effects.files) == (["b"], [])


def test_what_stays_open_has_a_fix_that_the_run_will_drop_and_no_rule_that_another_closes(
    monkeypatch,
):
    site = site_with_twin(monkeypatch, {"a": "pass:a pass:b", "b": None, "c": "pass:c costly"})
    plan = saved(site, "rehearse")
    [left] = plan.left_open
    assert plan.why_open(left) == "a run will drop its fix, which is costly at /etc/site:2"
    assert "The run will drop 1 fix for a side effect: c." in said(plan)["Left out"]
    told = outcomes(site.run("--plan", "march.json"))
    assert (told["a"], told["c"]) == ("fixed", "deferred")


def test_a_change_that_fails_on_the_twin_is_said_to_be_unknown(monkeypatch):
    site = site_with_twin(monkeypatch, sound("package_a", "b"))
    twin = site.machine.twin
    ask = twin.ask

    async def failing_for_packages(request):
        if isinstance(request, ReadDifferences) and twin.state["ran"] == ["pass:package_a"]:
            raise HelperError("twin", "no memory is left")
        return await ask(request)

    twin.ask = failing_for_packages
    plan = saved(site, "rehearse")
    assert [bool(change.effects) for change in plan.forecast.changes] == [False, True]
    assert "The files of 1 change are unknown" in said(plan)["Changes"]
    assert "no memory is left" in site.last.stderr


def test_the_digest_covers_the_diffs_that_the_board_has_read(monkeypatch):
    digest = saved(site_with_twin(monkeypatch, sound("a")), "rehearse").digest
    data = json.loads(Path("march.json").read_text())
    data["forecast"]["changes"][0]["effects"]["files"] = []
    Path("march.json").write_text(json.dumps(data))
    assert SavedPlan.read(Path("march.json")).digest != digest
