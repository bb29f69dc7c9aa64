import json
import os
import subprocess
from pathlib import Path

from gemma_forge.protocol.messages.session import Completed
from tests.support.cli import COMMAND, invoke
from tests.support.site import Site


def test_the_role_holds_only_kept_scripts_as_data_and_passes_ansible_lint(world):
    invoke("export", "--format", "ansible", "--output", "fleet")
    plan = json.loads(Path("fleet/roles/gemma_forge/files/plan.json").read_text())
    fixes = [(step["change"], fix) for step in plan["steps"] for fix in step["fixes"]]
    assert [(number, fix["rules"], fix["source"], fix["script"]) for number, fix in fixes] == [
        (3, ["ssh"], "model", ["pass:ssh"]),
        (4, ["motd"], "vendor", ["pass:motd"]),
    ]
    assert not [path for path in Path("fleet").rglob("*.yml") if "pass:" in path.read_text()]
    command = ["ansible-lint", "--offline", "--strict", "--profile", "production"]
    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    subprocess.run(command, cwd="fleet", env=os.environ | path, check=True)


def test_the_plan_has_the_waivers_that_hold_at_the_export(monkeypatch):
    site = Site(monkeypatch, {"a": "pass:a", "b": "pass:b", "c": "pass:c"})
    site.run()
    waiver = "- {{rule: {}, reason: The app needs it, approver: ISSO, expires: {}}}\n"
    Path("waivers.yaml").write_text(
        waiver.format(site.stig_ids["a"], "2999-01-31") + waiver.format("b", "2001-01-31")
    )
    monkeypatch.setenv("FORGE_WAIVERS", "waivers.yaml")
    assert site.plan()["waivers"] == {
        "a": [{"last_day": "2999-01-31", "hosts": [], "exceptions": []}]
    }


def test_the_plan_has_the_regressions_that_the_run_kept_and_the_rules_to_watch(monkeypatch):
    site = Site(
        monkeypatch, {"a": "pass:a fail:x", "b": "pass:b", "x": "pass:x", "rpm_verify_y": ""}
    )
    site.run("--rule", "x")
    run_id = site.run("--rule", "a", "--rule", "b")["run_id"]

    plan = site.plan(run_id)

    assert [step["accepted_regressions"] for step in plan["steps"]] == [["x"]]
    slow = {rule["id"]: rule["is_slow_to_check"] for rule in plan["rules"]}
    assert slow == {"a": False, "b": False, "x": False, "rpm_verify_y": True}


def test_a_checks_command_reaches_one_private_file_of_the_role_and_nothing_else(monkeypatch):
    Path("site.yaml").write_text("checks: {portal: login hunter2}")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    site = Site(monkeypatch, {"a": "pass:a"})
    run = site.machine.run
    site.machine.run = lambda request: (Completed(1, "hunter2"),)
    site.run()
    assert "unhealthy before any change: check `portal` failed" in site.last.error.cause
    site.machine.run = run
    site.run()
    site.report()
    assert site.plan()["has_checks"]
    checks = Path("fleet/roles/gemma_forge/files/checks.json")
    telling = {p for p in Path().rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()}
    assert telling == {Path("site.yaml"), checks}
    assert checks.stat().st_mode & 0o777 == 0o600

    monkeypatch.delenv("FORGE_SITE")
    said = site.command("export", "--format", "ansible", "--output", "fleet").output
    assert "the role lacks checks that the last run had: portal" in " ".join(said.split())
    assert not checks.exists()


def test_the_twins_settings_are_the_site_files_or_else_the_last_runs(monkeypatch):
    Path("site.yaml").write_text("never_run: [billing.timer]\njob_seconds: 90")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    site = Site(monkeypatch, {"a": "pass:a"})
    site.run()

    def settings():
        plan = site.plan()
        return plan["never_run"], plan["job_seconds"]

    Path("site.yaml").write_text("never_run: [/etc/cron.d/mail]\njob_seconds: 60")
    assert settings() == (["/etc/cron.d/mail"], 60)
    monkeypatch.delenv("FORGE_SITE")
    assert settings() == (["billing.timer"], 90)
