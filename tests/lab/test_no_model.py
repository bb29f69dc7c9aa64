from pathlib import Path

import pytest

from tests.support.cli import forge

pytestmark = pytest.mark.lab


def test_vendor_fixes_land_with_the_profiles_values_on_the_embedded_lab(lab, monkeypatch):
    """With no setting that names the lab."""
    for name in lab.environment:
        monkeypatch.delenv(name)
    scope = ["--rule", "sshd_*", "--rule", "accounts_tmout", "--rule", "mount_option_dev_shm_*"]
    few = [
        rule for rule in lab.profile if rule.startswith(("sshd_", "accounts_t", "mount_option_"))
    ]
    ended = forge("remediate", "--no-model", "--json", *scope, tailoring=lab.tailoring(*few))

    fixed = [name for name, outcome in ended.outcomes.items() if outcome == "fixed"]
    assert (ended.status, ended.json["mode"], ended.json["status"]) == (0, "no-model", "complete")
    assert "needs root" in ended.stderr
    assert len(fixed) >= 18
    assert ended.json["before"]["fail"] - ended.json["after"]["fail"] == len(fixed)
    assert lab.scan(*fixed) == dict.fromkeys(fixed, "pass")
    assert "ClientAliveInterval 600" in lab.root("cat /etc/ssh/sshd_config.d/*")
    # This fix cannot work in a container. Its batch was kept, and its own edit was not.
    assert ended.outcomes["mount_option_dev_shm_noexec"] == "deferred"
    assert "noexec" not in lab.root("cat /etc/fstab")
    assert lab.works()


@pytest.mark.chaos
@pytest.mark.slow
def test_fixes_that_close_the_apps_port_or_take_sudo_away_do_not_stay(lab):
    rules = ["package_firewalld_installed", "sudo_remove_nopasswd"]
    ended = forge(
        "remediate", "--no-model", "--json", tailoring=lab.tailoring(*rules), sudo_password_file=""
    )

    firewall, sudo = (ended.json["rules"][rule]["reason"] for rule in rules)
    assert "app URL failed" in firewall
    assert "only proven way to root" in sudo
    assert ended.json["rules"]["sudo_remove_nopasswd"]["attempts"] == 0
    assert ended.status == 0
    assert lab.differences() == []
    assert lab.works()


@pytest.mark.slow
def test_with_the_password_the_run_outlives_nopasswd(lab):
    tailoring = lab.tailoring("sudo_remove_nopasswd")
    first = forge("remediate", "--no-model", "--json", tailoring=tailoring, health_url="")
    second = forge("scan", "--json", tailoring=tailoring)

    assert "only login and units are guarded" in first.stderr
    assert first.outcomes == {"sudo_remove_nopasswd": "fixed"}
    assert second.json["rules"] == {"sudo_remove_nopasswd": "pass"}


@pytest.mark.slow
def test_old_faults_block_nothing_and_unproved_access_rules_are_refused(lab):
    lab.root(
        "echo 'nonsense;' >> /etc/nginx/nginx.conf; systemd-run false; chage -d 2020-01-01 admin"
    )
    Path("wrong").write_text("not it\n")
    access = ["accounts_password_set_max_life_existing", "sudo_remove_nopasswd"]
    tailoring = lab.tailoring("accounts_tmout", *access)
    ended = forge(
        "remediate", "--no-model", "--json", tailoring=tailoring, sudo_password_file="wrong"
    )

    assert ended.outcomes == {"accounts_tmout": "fixed"} | dict.fromkeys(access, "deferred")
    assert [ended.json["rules"][rule]["attempts"] for rule in access] == [0, 0]
    assert "change that password first" in ended.json["rules"][access[0]]["reason"]
    assert "before any change, nginx rejects" in ended.stderr
    assert "refused the password" in ended.stderr
    assert lab.works()
