"""A say before changes, and evidence after them, on the real lab."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, forge, invoke, recorded
from tests.support.scripted import call
from tests.support.stig import small_manual
from tests.support.terminal import on_a_terminal

pytestmark = pytest.mark.lab
ROOT, X11, TMOUT = "sshd_disable_root_login", "sshd_disable_x11_forwarding", "accounts_tmout"
DELAY, LAST = "accounts_logon_fail_delay", "sudo_remove_nopasswd"
QUESTION = "[s]top: "


def test_dry_run_approval_waiver_and_evidence(lab, monkeypatch):
    Path("w").write_text(
        "- {rule: rhel-09-412035, reason: Jobs, approver: ISSO, expires: 2099-1-31}"
    )
    monkeypatch.setenv("FORGE_WAIVERS", "w")
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(ROOT, X11, TMOUT, DELAY, LAST))
    plan = forge("remediate", "--dry-run", "--json", "--exclude", X11).json["plan"]
    assert [(step["rule"], step["change"], step["risk"]) for step in plan] == [
        *((DELAY, 1, "low"), (ROOT, 1, "high"), (LAST, 2, "high"), (TMOUT, None, "low"))
    ]
    assert "PermitRootLogin no" in plan[1]["script"]
    assert (lab.differences(), recorded("SELECT id FROM runs")) == ([], [])

    command = (COMMAND, "remediate", "--no-model", "--no-rehearsal", "--approve", "--json")
    with on_a_terminal(*command, VISUAL="sed -i '$a touch /etc/edited'") as terminal:
        assert f"{X11}  RHEL-09-255155" in terminal.answer(QUESTION, "n")
        terminal.answer("Which rules?", "*x11*")
        terminal.answer("Why not?", "we use X11")
        assert X11 not in terminal.answer(QUESTION, "e").partition("A change for")[2]
        terminal.answer("Which rule's", ROOT)
        terminal.answer(QUESTION, "v")
        terminal.answer("Which rules?", ROOT)
        assert "| touch /etc/edited" in terminal.answer(QUESTION, "Y")
        assert "high risk" in terminal.answer(QUESTION, "s")
        summary = terminal.json_at_the_end()
    assert (terminal.process.returncode, summary["status"]) == (0, "stopped")
    assert {rule: told["outcome"] for rule, told in summary["rules"].items()} == {
        **{DELAY: "fixed", ROOT: "fixed", X11: "deferred", TMOUT: "waived", LAST: "not_attempted"}
    }
    assert "we use X11" in summary["rules"][X11]["reason"]
    assert lab.root("ls /etc/edited") == "/etc/edited\n"

    invoke("export", "--format", "arf", "--output", "arf.xml")
    results = json.loads(invoke("scan", "--json", "--from", "arf.xml"))["rules"]
    assert {r: said for r, said in results.items() if said != "notselected"} == lab.scan(
        *summary["rules"]
    )
    stig = small_manual("RHEL-09-255045", "RHEL-09-412035", "RHEL-09-211010")
    invoke("export", "--format", "cklb", "--output", "a.cklb", "--stig", stig)
    document = json.loads(Path("a.cklb").read_text())
    fixed, waived, tailored_out = document["stigs"][0]["rules"]
    assert (fixed["status"], waived["status"], tailored_out["status"]) == (
        *("not_a_finding", "open", "not_reviewed"),
    )
    assert "edited vendor fix" in fixed["comments"]
    assert "by ISSO: Jobs" in waived["comments"]
    assert document["target_data"]["host_name"] == "forgelab"


@pytest.mark.slow
def test_an_export_tells_of_the_fixes_of_earlier_runs_that_still_stand(lab, monkeypatch):
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(ROOT, X11, DELAY))
    first = forge("remediate", "--no-model", "--json", "--rule", "sshd_*").json["run_id"]
    forge("undo", "--rule", X11)
    lab.root("sed -si '/X11Forwarding/d; 1i X11Forwarding no' /etc/ssh/sshd_config{,.d/*}")
    lab.root("systemctl restart sshd")  # a setting that its daemon has not read is open
    second = forge("remediate", "--no-model", "--json")
    assert second.outcomes == {DELAY: "fixed"}

    stig = small_manual("RHEL-09-255045", "RHEL-09-255155")
    invoke("export", "--format", "cklb", "--output", "a.cklb", "--stig", stig)
    root, x11 = json.loads(Path("a.cklb").read_text())["stigs"][0]["rules"]
    assert f"(run {first}, change 1)" in root["comments"]
    assert x11["status"] == "not_a_finding"
    assert "no recorded fix accounts for that" in x11["comments"]
    role = forge("export", second.json["run_id"], "--format", "ansible", "--output", "fleet")
    assert f"1 rule fixed by run {first}, which this role lacks" in role.stderr


@pytest.mark.slow
def test_keys_that_the_fips_policy_refuses_are_named_beforehand(lab):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key"], check=True)
    lab.root(f"echo '{Path('key.pub').read_text()}' >> ~admin/.ssh/authorized_keys")
    known = Path(lab.environment["FORGE_KNOWN_HOSTS"]).read_text().splitlines()
    Path("known").write_text(next(line for line in known if "ed25519" in line))
    dry_run = ("remediate", "--dry-run")
    tailoring = lab.tailoring("configure_crypto_policy")
    assert "FIPS" not in forge(*dry_run, tailoring=tailoring).stderr
    assert "refuses this SSH key" in forge(*dry_run, tailoring=tailoring, ssh_key="key").stderr
    assert "RSA host key" in forge(*dry_run, tailoring=tailoring, known_hosts="known").stderr


def test_doctor_finds_a_typo_in_a_waiver(lab, server):
    names = ("RHEL-09-412035", "sshd_disable_rot_login")
    Path("w").write_text(
        "".join(f"- {{rule: {n}, reason: a, approver: b, expires: 2099-1-31}}\n" for n in names)
    )
    server.play(anyone=[call("check_service", service="nginx")])
    ended = forge("doctor", waivers="w", llm_base_url=server.url)
    assert ended.status == 1
    assert f"Did you mean {ROOT}" in ended.stdout
