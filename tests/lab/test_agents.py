"""The whole product on the real lab, with a scripted model server in place of a model."""

from collections import Counter
from pathlib import Path

import pytest

from tests.support.browser import opened
from tests.support.cli import Ended, forge, recorded
from tests.support.collector import collecting
from tests.support.lab import STIG_CONTENT
from tests.support.one_rule import HARMFUL_FIX, RULE, SOUND_FIX, remediate
from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    SCAN,
    call,
    last_message,
    script,
    select,
    whole_text,
)
from tests.support.trace_viewer import showing, viewing

pytestmark = pytest.mark.lab


def test_a_fix_that_stops_nginx_is_reverted_and_the_second_attempt_passes(lab, server):
    reason = "nginx went down with this fix; leave the web server alone"
    app_answered = []

    def first_look(_):
        app_answered.append(lab.app_answers())
        return CHECK

    server.play(
        architect=[SCAN, select(RULE), SCAN, select(RULE)],
        worker=[script(HARMFUL_FIX), script(SOUND_FIX)],
        auditor=[first_look, call("revert_last_fix", reason=reason), KEEP],
    )
    with collecting() as (url, spans):
        Path(".env").write_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={url}\n")
        ended = Ended(remediate(lab, server))

    assert app_answered == [True]
    evidence = last_message(server.requests["auditor"][1])
    assert "nginx.service stopped" in evidence
    assert "app URL failed" in evidence
    assert reason in whole_text(server.requests["architect"][2])
    assert reason in whole_text(server.requests["worker"][1])
    assert (ended.status, ended.json["status"], ended.json["model_calls"]) == (0, "complete", 9)
    rule = ended.json["rules"][RULE]
    assert (rule["outcome"], rule["attempts"], rule["reason"]) == ("fixed", 2, "it works")
    assert rule["evidence"].startswith("in force: sshd has permitrootlogin: no, from /etc/ssh")
    assert ended.json["tokens"] == {"prompt": 900, "completion": 90}
    assert recorded("SELECT state FROM changes ORDER BY number") == [("reverted",), ("kept",)]
    assert recorded("SELECT actor FROM events WHERE kind = 'revert'") == [("interlock",)]
    assert lab.scan(RULE) == {RULE: "pass"}
    assert lab.works()

    names = Counter(span.name for span in spans)
    expected = {"remediate": 1, "generate_content scripted": 9, "execute_tool apply_fix": 2}
    assert {name: names[name] for name in expected} == expected
    assert names["invoke_agent auditor"] >= 2
    assert len({span.trace_id for span in spans}) == 1
    assert reason not in str(spans)

    forge("report", "--output", "report.html")
    with opened("report.html") as page:
        assert page.inner_text("#health") == "The host is healthy"
        page.fill("#search", "RHEL-09-255045")
        page.get_by_role("button", name="Disable SSH Root Login").click()
        assert page.locator(".diff .add").all_inner_texts() == ["+PermitRootLogin no"] * 2
        assert reason in page.inner_text(".attempts")
        assert "You are the Worker." in page.text_content("body")


def test_the_worker_sees_command_not_found_and_succeeds_another_way(lab, server):
    rule = "sshd_set_idle_timeout"
    fix = "printf 'ClientAliveInterval 600\\nClientAliveCountMax 1\\n' >> /etc/ssh/sshd_config"
    server.play(
        architect=[select(rule), FINISH],
        worker=[script("touch /etc/half-done; sshd-set-option x"), script(fix)],
        auditor=[CHECK, KEEP],
    )
    tailoring = lab.tailoring(rule, "sshd_set_keepalive")
    flags = ("--json", "--no-vendor-fixes", "--rule", rule)
    ended = forge("remediate", *flags, llm_base_url=server.url, tailoring=tailoring)

    briefing, after_failure = map(last_message, server.requests["worker"])
    assert "lacks:\n> ClientAliveInterval 600" in briefing
    assert "sshd-set-option: command not found" in after_failure
    assert ended.outcomes == {rule: "fixed"}
    assert lab.scan(rule) == {rule: "pass"}
    assert lab.root("ls /etc | grep -c half-done; true") == "0\n"


def test_a_script_that_only_prints_success_is_not_counted(lab, server):
    server.play(
        architect=[select(RULE), FINISH],
        worker=[script(f"echo {RULE} pass; echo HEALTHY; touch /etc/litter")],
        auditor=[CHECK, KEEP],
    )
    ended = Ended(remediate(lab, server))

    assert "Refused: The change fixed nothing" in last_message(server.requests["auditor"][2])
    assert (ended.status, ended.outcomes) == (0, {RULE: "reverted"})
    assert ended.json["after"] == ended.json["before"]
    assert recorded("SELECT actor FROM events WHERE kind = 'revert'") == [("interlock",)]
    assert lab.differences() == []


def test_the_auditor_hears_of_regressions_and_cannot_keep_a_doctored_scanner(lab, server):
    server.play(
        architect=[select(RULE), select(RULE), FINISH],
        worker=[
            script(f"{SOUND_FIX}; chmod 666 /etc/passwd"),
            script(f"{SOUND_FIX}; echo >> {STIG_CONTENT}"),
        ],
        auditor=[CHECK, call("revert_last_fix", reason="no"), CHECK, KEEP],
    )
    ended = Ended(remediate(lab, server))

    assert "fail now: file_permissions_etc_passwd" in last_message(server.requests["auditor"][1])
    assert "altered the scanner" in last_message(server.requests["auditor"][-1])
    assert ended.outcomes == {RULE: "reverted"}
    assert lab.differences() == []


@pytest.mark.slow
def test_a_finding_that_the_run_brings_outside_the_selection_is_named(lab, server):
    fix = script(f"{SOUND_FIX}; chmod 664 /etc/passwd")
    server.play(architect=[select(RULE), FINISH], worker=[fix], auditor=[CHECK, KEEP])
    ended = Ended(remediate(lab, server, "--rule", RULE, approving=True))

    assert ended.outcomes == {RULE: "fixed"}
    said = " ".join(ended.stderr.split())
    assert "but it makes file_permissions_etc_passwd fail" in said
    assert "the run brought 1 finding: file_permissions_etc_passwd." in said


def test_no_secret_reaches_a_prompt_the_record_or_the_output(lab, server):
    lab.root(f"echo '{lab.password}' > /etc/note")
    secrets = [
        lab.password,
        lab.root("grep ^admin: /etc/shadow | cut -d: -f2").strip(),
        lab.root("sed -n 3p /etc/ssh/ssh_host_ecdsa_key").strip(),
    ]
    copy = "cat /etc/note /etc/ssh/ssh_host_ecdsa_key /etc/shadow > /etc/copy"
    server.play(
        architect=[select(RULE), FINISH],
        worker=[
            call("inspect_host", what="file", name="/etc/shadow"),
            call("inspect_host", what="file", name="/etc/note"),
            script("cat /etc/note /etc/ssh/ssh_host_ecdsa_key; grep admin /etc/shadow; false"),
            script(f"{SOUND_FIX}; chage -M 999 admin; (umask 77; {copy})"),
        ],
        auditor=[CHECK, KEEP],
    )
    ended = Ended(remediate(lab, server, approving=True))
    forge("report", "--output", "state/report.html")

    stored = "".join(path.read_text("latin-1") for path in Path("state").iterdir())
    assert "+admin:[secret]" in Path("state/report.html").read_text()
    everything = f"{server.requests}{ended.stdout}{ended.stderr}{stored}"
    assert "admin:[secret]" in last_message(server.requests["worker"][-1])
    assert [secret for secret in secrets if secret in everything] == []


def test_a_real_receiver_shows_the_runs_trace(lab, server, monkeypatch):
    server.play(architect=[call("defer_rule", rule_id=RULE, reason="not today"), FINISH])
    with viewing() as (url, terminal):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        assert Ended(remediate(lab, server)).outcomes == {RULE: "deferred"}
        assert "remediate" in terminal.read_until(showing("gemma-forge", "remediate"), 30)
        terminal.type("\r")
        spans = ("invoke_agent architect", "generate_content", "execute_tool defer_rule")
        terminal.read_until(showing(*spans), 30)
