"""DISA's benchmark beside the content, drift and saved plans, on the lab."""

import json
from pathlib import Path

import pytest

from tests.support.cli import forge
from tests.support.lab import shows_no_drift
from tests.support.scripted import CHECK, FINISH, KEEP, script, select
from tests.support.small_benchmark import small_benchmark
from tests.support.stig import small_manual

pytestmark = pytest.mark.lab

ROOT_LOGIN, DELAY = "RHEL-09-255045", "RHEL-09-412050"
DISAS = f"disa_{DELAY}"


def checklist():
    stig = small_manual(ROOT_LOGIN, DELAY)
    assert forge("export", "--format", "cklb", "--stig", stig, "--output", "a.cklb").status == 0
    rules = json.loads(Path("a.cklb").read_text())["stigs"][0]["rules"]
    return {rule["rule_version"]: rule for rule in rules}


@pytest.mark.slow(minutes=0.6)
def test_what_only_the_benchmark_fails_is_open_until_the_agents_close_it(lab, server, monkeypatch):
    wanted = {DELAY: ("/etc/login.defs", "FAILLOG_ENAB yes")}
    monkeypatch.setenv("FORGE_BENCHMARK", str(small_benchmark(wanted, system="/no-such-system")))
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring("accounts_logon_fail_delay"))
    first = forge("remediate", "--no-model", "--json")
    assert first.outcomes == {"accounts_logon_fail_delay": "fixed", DISAS: "deferred"}
    assert (review := checklist()[DELAY])["status"] == "open"
    assert "platform check accepts only RHEL itself" in review["finding_details"]

    assert shows_no_drift(forge("drift", "--json", benchmark=""))
    assert checklist()[DELAY]["status"] == "open"

    fix = script("echo 'FAILLOG_ENAB yes' >> /etc/login.defs")
    server.play(architect=[select(DISAS), FINISH], worker=[fix], auditor=[CHECK, KEEP])
    assert forge("remediate", "--json", llm_base_url=server.url).outcomes == {DISAS: "fixed"}
    assert checklist()[DELAY]["status"] == "not_a_finding"
    assert (
        forge("export", "--format", "package", "--stig", "manual.xml", "--output", "p.zip").status
        == 0
    )
    assert forge("verify", "p.zip").status == 0


def test_a_plan_is_applied_and_drift_is_named_by_its_lines_and_repaired(lab, monkeypatch):
    rules = ("accounts_logon_fail_delay", "sshd_disable_root_login", "file_groupowner_cron_weekly")
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*rules, "accounts_tmout"))
    lab.root("chgrp 1 /etc/cron.weekly")
    flags = ("--dry-run", "--exclude", "accounts_tmout", "--save-plan", "plan")
    assert forge("remediate", *flags).status == 0
    lab.admin_works()
    applied = forge("remediate", "--plan", "plan.json", "--json")
    assert applied.outcomes == dict.fromkeys(rules, "fixed")

    lab.root(
        "sed -i 's/^FAIL_DELAY.*/FAIL_DELAY 1/' /etc/login.defs; chgrp 1 /etc/cron.weekly;"
        "echo 'PermitRootLogin yes' > /etc/ssh/sshd_config.d/00-a.conf"
    )
    found = forge("drift", "--json")
    files = {rule: told["files"] for rule, told in found.json["worse"].items()}
    assert (found.status, files.keys()) == (4, set(rules))
    assert [file["lines"] for file in files[rules[0]]] == [["-FAIL_DELAY 4", "+FAIL_DELAY 1"]]
    assert [file["lines"] for file in files[rules[1]]] == [["+PermitRootLogin yes"]]
    assert [file["new_access"].split()[1] for file in files[rules[2]]] == ["0:1"]

    repaired = forge("remediate", "--drifted", "--no-model", "--json")
    assert repaired.outcomes == dict.fromkeys(rules, "fixed")
