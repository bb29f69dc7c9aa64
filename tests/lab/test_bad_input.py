"""Each fault gets its cause and its cure before the first scan ends, and changes nothing."""

from pathlib import Path

import asyncssh
import pytest

from tests.support.cli import forge, recorded
from tests.support.lab import CONTENT

pytestmark = pytest.mark.lab


def refused(lab, status, words, *options, **settings):
    before = lab.fingerprint()
    ended = forge("remediate", "--no-model", *options, **settings)
    assert ended.status == status
    assert [word for word in words if word not in ended.stderr] == []
    assert recorded("SELECT * FROM events WHERE kind = 'scan'") == []
    assert lab.fingerprint() == before


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ({"content": "/no/such.xml"}, 2, ["no SCAP content", "FORGE_CONTENT"]),
        ({"content": ""}, 2, ["ssg-rhel9-ds.xml", "scap-security-guide"]),
        ({"content": "/etc/passwd"}, 2, ["not SCAP content", "FORGE_CONTENT"]),
        (
            {"profile": "stiig", "content": CONTENT},
            2,
            ["no profile 'stiig'", "FORGE_PROFILE", "stig_gui"],
        ),
        ({"app_units": "nginx, mision-app"}, 1, ["mision-app.service not running", "APP_UNITS"]),
        ({"app_data": "/opt/mision"}, 2, ["FORGE_APP_DATA", "/opt/mision"]),
        ({"health_command": "echo db down; false"}, 1, ["unhealthy before", "db down"]),
    ],
)
def test_a_wrong_setting(lab, settings, status, words):
    refused(lab, status, words, **settings)


def test_a_rule_that_matches_nothing(lab):
    refused(lab, 2, ["matches no rule", "accounts_tmout"], "--rule", "accounts_timeout")


def test_an_unknown_host_key_even_when_ssh_config_turns_checking_off(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(".ssh").mkdir()
    Path(".ssh/config").write_text("UserKnownHostsFile none\nStrictHostKeyChecking no\n")
    refused(lab, 1, ["host key", "known_hosts"], known_hosts="")


def test_a_key_that_the_account_does_not_accept(lab):
    asyncssh.generate_private_key("ecdsa-sha2-nistp256").write_private_key("key")
    refused(lab, 1, ["refused the login", "FORGE_SSH_KEY"], ssh_key="key")


def test_an_app_that_is_down(lab):
    lab.root("systemctl stop mission-app")
    refused(lab, 1, ["unhealthy before", "HTTP 502"])


def test_a_missing_scanner(lab):
    lab.root("rm /usr/bin/oscap")
    refused(lab, 1, ["oscap is not installed", "dnf install"])


def test_content_for_another_platform(lab):
    """The system is a rebuild of RHEL 9, so only the scan can show it."""
    lab.root("rpm -e redhat-release; rm /etc/redhat-release")
    lab.root("printf 'ID=other\\nID_LIKE=rhel\\nVERSION_ID=9\\n' > /etc/os-release")
    refused(lab, 2, ["notapplicable", "another platform", "FORGE_CONTENT"])


def test_every_command_that_chooses_content_refuses_another_major_version(lab):
    lab.root("sed -i 's/^VERSION_ID=.*/VERSION_ID=\"10.1\"/' /etc/os-release")
    name = "Red Hat Enterprise Linux 10.1"
    refused(lab, 2, [name, "and RHEL 9", "FORGE_CONTENT"], content="")
    for command in (["scan"], ["init", "--output", "site.yaml"], ["remediate", "--dry-run"]):
        ended = forge(*command, content=CONTENT)
        assert (ended.status, name in ended.stderr) == (2, True)
    lab.root("rm /usr/bin/oscap")  # as on most hosts of another kind
    doctor = forge("doctor", "--no-model", content=CONTENT)
    assert doctor.status == 1
    assert f"content: The target runs {name}" in " ".join(doctor.stdout.split())


def test_drift_is_refused_and_undo_still_works_after_an_upgrade_to_an_unknown_system(lab):
    rule = "accounts_logon_fail_delay"
    settings = {"tailoring": lab.tailoring(rule)}
    before = lab.root("cat /etc/login.defs")
    assert forge("remediate", "--no-model", "--json", **settings).outcomes == {rule: "fixed"}
    lab.root("sed -i 's/^VERSION_ID=.*/VERSION_ID=\"10.1\"/' /etc/os-release")

    drift = forge("drift", **settings)
    assert (drift.status, "Red Hat Enterprise Linux 10.1" in drift.stderr) == (2, True)
    assert forge("undo", **settings).status == 0
    assert lab.root("cat /etc/login.defs") == before


def test_a_wrong_sudo_password_is_tried_once(lab):
    lab.root(
        "rm /etc/sudoers.d/90-cloud-init-users;"
        "sed -i '/^auth.*pam_deny/i auth [default=die] pam_faillock.so authfail' "
        "/etc/pam.d/system-auth"
    )
    Path("wrong").write_text("not it\n")
    refused(
        lab, 1, ["refused the password", "FORGE_SUDO_PASSWORD_FILE"], sudo_password_file="wrong"
    )
    refused(lab, 1, ["asks for a password", "FORGE_SUDO_PASSWORD_FILE"], sudo_password_file="")
    assert lab.root("faillock --user admin | grep -c ' V$'") == "1\n"


def test_a_change_that_an_earlier_run_left_open(lab):
    lab.root("mkdir /var/lib/gemma-forge; echo {} > /var/lib/gemma-forge/checkpoint.json")
    refused(lab, 3, ["left a change open", "helper.pyz restore"])
