"""One real host over several runs. tests/run has the same on a host in memory, in more forms."""

import json
from pathlib import Path

import pytest

from tests.support import releases, small_content
from tests.support.cli import Ended, forge, invoke
from tests.support.fleet import other_labs, playbook
from tests.support.one_rule import RULE, SOUND_FIX, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, script, select

pytestmark = pytest.mark.lab

TMOUT, DELAY, PACKAGE = "accounts_tmout", "accounts_logon_fail_delay", "package_s-nail_installed"
SSH = ["sshd_disable_root_login", "sshd_disable_x11_forwarding", "sshd_print_last_log"]
CHRONY = ["chronyd_client_only", "chronyd_no_chronyc_network"]
RULES = [TMOUT, DELAY, PACKAGE, "package_tuned_removed", *SSH, *CHRONY]


def failing(lab):
    return {rule for rule, result in lab.scan(*RULES).items() if result == "fail"}


@pytest.mark.slow(minutes=0.6)
def test_one_rule_comes_out_of_an_earlier_batch_and_run_and_the_rest_stays(lab, monkeypatch):
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*RULES))
    first = forge("remediate", "--no-model", "--json", "--exclude", CHRONY[1]).json["run_id"]
    second = forge("remediate", "--no-model", "--json").json["run_id"]
    others = "stat -c '%n %i %z' /etc/login.defs /etc/ssh/sshd_config"
    untouched = lab.root(others)

    going = [TMOUT, CHRONY[0], SSH[1], PACKAGE]
    undone = forge("undo", *(word for rule in going for word in ("--rule", rule)))

    assert (undone.status, failing(lab)) == (0, set(going))
    assert lab.root(others) == untouched  # no script has run again
    assert lab.root("grep port /etc/chrony.conf | grep -v '^#'") == "cmdport 0\n"
    invoke("export", "--format", "ansible", "--output", "fleet")
    plan = json.loads(Path("fleet/roles/gemma_forge/files/plan.json").read_text())
    in_role = {
        rule for step in plan["steps"] for fix in step.get("fixes", ()) for rule in fix["rules"]
    }
    assert in_role == set(RULES) - set(going)
    assert [forge("undo", run).status for run in (first, second)] == [0, 0]
    assert lab.differences() == []


@pytest.mark.slow
def test_a_fix_can_be_undone_after_the_package_whose_file_it_edited(lab):
    rules = "package_usbguard_installed", "configure_usbguard_auditbackend"
    ended = forge("remediate", "--no-model", "--json", tailoring=lab.tailoring(*rules))
    assert ended.outcomes == dict.fromkeys(rules, "fixed")
    assert [forge("undo", "--rule", rule).status for rule in rules] == [0, 0]
    assert lab.differences() == []


def test_an_undo_brings_back_no_line_of_a_fix_that_was_undone_before(lab):
    small_content.install(lab)
    shared = small_content.FILES["first"]
    lab.root(f"echo own > {shared}")
    Path("site.yaml").write_text("fixes: .")
    Path("first.sh").write_text(f"printf 'second off\\nfirst on\\n' >> {shared}")
    Path("second.sh").write_text(f"sed -i '/second off/d' {shared}; echo 'second on' >> {shared}")
    settings = {"site": "site.yaml", "content": small_content.BENCHMARK}
    forge("remediate", "--no-model", "--rule", "first", "--rule", "second", **settings)

    for rule, left in (("first", "own\nsecond on\n"), ("second", "own\n")):
        undone = forge("undo", "--rule", rule, **settings)
        assert (undone.status, lab.root(f"cat {shared}")) == (0, left)


def test_a_unit_that_dies_between_changes_is_not_forgiven(lab, server):
    lab.root("systemd-run --unit=side tail -f /dev/null")

    def kill_then_select(_):
        lab.root("systemctl kill --signal=KILL side")
        return select(RULE)

    server.play(
        architect=[kill_then_select, FINISH], worker=[script(SOUND_FIX)], auditor=[CHECK, KEEP]
    )
    ended = Ended(remediate(lab, server))
    invoke("report", "--output", "report.html")

    assert (ended.status, ended.outcomes) == (3, {RULE: "fixed"})
    assert ended.json["units_down"] == ["side.service"]
    assert "The host needs a person" in Path("report.html").read_text()


def test_a_profile_beside_a_tailoring_gets_a_warning_and_doctor_can_skip_the_models(lab):
    settings = {"tailoring": lab.tailoring(RULE), "llm_base_url": "http://127.0.0.1:1/v1"}
    ended = forge("doctor", "--no-model", profile="cis", **settings)
    assert ended.status == 0
    assert "FORGE_PROFILE=cis has no effect beside" in " ".join(ended.stdout.split())
    assert "architect" not in ended.stdout


@pytest.mark.slow
def test_a_cis_dry_run_on_a_stig_host_says_that_it_would_undo_the_crypto_policy(lab):
    rule, module = "configure_crypto_policy", "fips_custom_stig_sub_policy"
    run = forge("remediate", "--no-model", "--json", tailoring=lab.tailoring(rule, module))
    assert run.outcomes == {rule: "fixed", module: "fixed"}
    plan = forge("remediate", "--dry-run", "--json", profile="cis").json["plan"]
    clashing = [step for step in plan if step["undoes"]]
    assert {(step["undoes"], step["risk"]) for step in clashing} == {(module, "high")}
    assert "changing the crypto policy from FIPS" in clashing[0]["risk_reason"]


@pytest.mark.slow(minutes=1)
def test_the_role_of_several_runs_brings_another_host_to_the_same_scan(lab):
    forge("remediate", "--no-model", tailoring=lab.tailoring(TMOUT, PACKAGE, *SSH))
    forge("remediate", "--no-model", tailoring=lab.tailoring(DELAY, *CHRONY))
    forge("undo", "--rule", SSH[1])
    forge("export", "--format", "ansible", "--output", "fleet")
    with other_labs(1) as labs:
        assert playbook("fleet", labs)[1] == {"lab1": (3, 0)}
        assert failing(labs["lab1"]) == failing(lab) == {SSH[1], "package_tuned_removed"}
        settings = {name[6:]: value for name, value in labs["lab1"].environment.items()}
        assert forge("undo", "--rule", SSH[0], **settings).status == 0
        assert failing(labs["lab1"]) == failing(lab) | {SSH[0]}


def test_a_host_of_the_first_release_is_known_under_a_new_name_and_can_be_undone(lab, monkeypatch):
    printed = releases.printed_by("abbff4d")
    batch, _, _, agents = (run["run_id"] for run in printed["runs"]["runs"])
    releases.load_record(releases.FOLDER / "abbff4d/record.sql")
    monkeypatch.setenv("FORGE_CONTENT", small_content.BENCHMARK)
    monkeypatch.setenv("FORGE_TARGET", "admin@alias")
    monkeypatch.setenv("HOME", str(lab.home_with_alias("alias")))
    releases.put_on(lab, "abbff4d")
    assert releases.as_far_as(printed["scan"], forge("scan", "--json").json) == printed["scan"]

    run = forge("remediate", "--no-model", "--json")
    assert run.outcomes == dict.fromkeys(("gone", "rough", "unwanted"), "deferred")
    assert "taken back by the undo" in run.json["rules"]["gone"]["reason"]
    assert "the app needs it off" in run.json["rules"]["unwanted"]["reason"]
    assert run.json["rules"]["rough"]["attempts"] == 0
    run = forge("remediate", "--no-model", "--json", "--rule", "gone")

    assert "Applying" not in forge("undo", "--rule", "alone").stderr
    assert forge("undo", "--rule", "first").status == 0
    assert lab.root("cd /etc/site; grep . *").split("\n") == [
        *("gone.conf:gone on", "hard.conf:hard on", "shared.conf:second on", "")
    ]
    assert [forge("undo", one).status for one in (batch, agents, run.json["run_id"])] == [0, 0, 0]
    lab.root(f"rmdir /etc/site; rm -r {small_content.FOLDER}")
    assert lab.differences() == []
