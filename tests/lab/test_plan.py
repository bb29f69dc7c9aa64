"""A rehearsed plan, held against the run that applies it."""

from pathlib import Path

import pytest

from gemma_forge.record import reading
from gemma_forge.run.saved_plan import SavedPlan
from tests.support.cli import forge

pytestmark = pytest.mark.lab
LOGGING, SELINUX = "rsyslog_remote_access_monitoring", "selinux_state"
HALT, ROOT = "audit_rules_system_shutdown", "sshd_disable_root_login"
MODULE = "kernel_module_tipc_disabled"  # the content says that it needs a reboot


def test_the_run_makes_the_plans_diffs_and_waits_for_the_plans_reboots(lab, monkeypatch):
    rules = (LOGGING, SELINUX, HALT, ROOT, MODULE, "accounts_tmout")
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*rules))
    assert forge("rehearse", "--no-model", "--save-plan", "march").status == 0
    assert lab.differences() == []
    plan = SavedPlan.read(Path("march.json"))
    ended = forge("remediate", "--plan", "march.json", "--json")

    pending = {rule for rule, outcome in ended.outcomes.items() if outcome == "pending_reboot"}
    assert {step.rule for step in plan.steps if step.needs_reboot} == pending
    assert {one.rule: (one.needs, one.service) for one in plan.forecast.waiting} == {
        LOGGING: ("restart", "rsyslog.service"),
        SELINUX: ("reboot", None),
    }
    [host] = reading.all_hosts(Path("state"))
    made = {(c.number, d.path): d for c in host.changes() for d in c.evidence.diffs}
    planned = {(c.number, f.path): f.diff for c in plan.forecast.changes for f in c.effects.files}
    assert planned == made
    assert "+PermitRootLogin no" in [line for d in planned.values() for line in d.lines or ()]

    evidence = {
        rule: " ".join(risk.evidence) for risk in plan.forecast.risks for rule in risk.rules
    }
    assert "the audit log is in /var/log/audit" in evidence[HALT]
    assert "root has no authorized SSH key" in evidence[ROOT]
    assert plan.forecast.why_no_boot_guard == "/boot has no entries for GRUB"
