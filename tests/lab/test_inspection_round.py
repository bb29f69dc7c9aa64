"""An administrator's way to an inspection, on the lab as a server.

Harden with exceptions, undo one fix, see five kinds of drift, repair, and roll out to another host.
"""

import json
from pathlib import Path

import pytest

from tests.support.cli import forge
from tests.support.fleet import other_labs, playbook
from tests.support.lab import added_in
from tests.support.site import waive

pytestmark = pytest.mark.lab

NOPASSWD, STICKY = "sudo_remove_nopasswd", "dir_perms_world_writable_sticky_bits"
UNDONE, DELAY = "sshd_disable_x11_forwarding", "accounts_logon_fail_delay"
SHELLS = "no_shelllogin_for_systemaccounts"
OFFENDERS = """
install -d -m 777 /srv/drop /srv/other
useradd -p "$(openssl rand -hex 9 | openssl passwd -6 -stdin)" dev
install -m 440 /dev/stdin /etc/sudoers.d/dev <<<'dev ALL=(ALL) NOPASSWD: ALL'
id bkup || useradd bkup
install -m 440 /dev/stdin /etc/sudoers.d/bkup <<<'bkup ALL=(root) NOPASSWD: /usr/bin/rsync'
"""
FIXED = "test -k /srv/other; ! grep -q '^dev.*NOPASSWD' /etc/sudoers.d/dev"
SPARED = "test ! -k /srv/drop; grep -q '^bkup.*NOPASSWD' /etc/sudoers.d/bkup"
DRIFT = """
useradd -p "$(openssl rand -hex 9 | openssl passwd -6 -stdin)" eve
install -m 440 /dev/stdin /etc/sudoers.d/eve <<<'eve ALL=(ALL) NOPASSWD: ALL'
ssh-keygen -q -t ecdsa -N '' -f /root/new-key
cat /root/new-key.pub >>/home/admin/.ssh/authorized_keys
systemd-run -q python3 -m http.server 4444; until ss -ltn | grep -q :4444; do sleep 0.1; done
install -m 4755 /bin/true /usr/local/bin/new-root
sed -i 's/^FAIL_DELAY.*/FAIL_DELAY 1/' /etc/login.defs
"""


def harden(lab, monkeypatch, *rules, **how):
    assert lab.succeeds(OFFENDERS)
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(NOPASSWD, STICKY, UNDONE, DELAY, *rules))
    waive(
        monkeypatch, {"rule": NOPASSWD, "except": "bkup"}, {"rule": STICKY, "except": "/srv/drop"}
    )
    ran = forge("remediate", "--no-model", "--json", **how)
    assert (ran.outcomes[NOPASSWD], ran.outcomes[STICKY]) == ("waived", "waived")
    assert lab.holds(FIXED)
    assert lab.holds(SPARED)
    assert forge("undo", "--rule", UNDONE).status == 0


@pytest.mark.slow(minutes=1)
def test_only_what_is_new_is_drift_and_a_repair_spares_what_was_excepted_or_undone(
    changed_lab, monkeypatch
):
    lab = changed_lab
    harden(lab, monkeypatch)
    assert lab.succeeds(DRIFT)

    drifted = forge("drift", "--json")
    assert (drifted.status, drifted.json["worse"].keys()) == (4, {NOPASSWD, DELAY})
    assert drifted.json["worse"][NOPASSWD]["offenders"] == ["/etc/sudoers.d/eve (of eve)"]
    kinds = ["account", *["sudo right"] * 2, "SSH key", "listening port", "setuid or setgid file"]
    assert [one["kind"] for one in added_in(drifted.json)] == kinds

    repaired = forge("remediate", "--no-model", "--drifted", "--json")
    assert repaired.outcomes == {NOPASSWD: "waived", DELAY: "fixed"}
    assert lab.holds(f"{SPARED}; ! grep -q '^eve.*NOPASSWD' /etc/sudoers.d/eve")
    assert lab.scan(UNDONE) == {UNDONE: "fail"}
    [host] = forge("status", "--json").json["hosts"]
    rights = [one["name"] for one in host["added"] if one["kind"] == "sudo right"]
    assert rights == ["eve may run ALL as ALL"]
    comments = forge("show", STICKY, "--json").json["shown"][0]["comments"]
    assert "were fixed: /srv/other" in comments
    assert "excepts: /srv/drop." in comments


@pytest.mark.slow(minutes=2)
def test_the_role_spares_the_exceptions_and_the_undone_fix_on_a_second_host(
    changed_lab, monkeypatch
):
    harden(changed_lab, monkeypatch)
    assert forge("export", "--format", "ansible", "--output", "fleet").status == 0
    assert UNDONE not in json.dumps(
        json.loads(Path("fleet/roles/gemma_forge/files/plan.json").read_text())["steps"]
    )
    with other_labs(1) as labs:
        assert (second := labs["lab1"]).succeeds(OFFENDERS)
        assert playbook("fleet", labs)[1]["lab1"][1] == 0
        assert second.holds(FIXED)
        assert second.holds(SPARED)
        assert second.scan(UNDONE, DELAY) == {UNDONE: "fail", DELAY: "pass"}
        assert playbook("fleet", labs)[1] == {"lab1": (0, 0)}


@pytest.mark.slow(minutes=1)
def test_a_repair_does_not_redo_a_fix_that_was_reversed_for_a_job(changed_lab, monkeypatch):
    lab = changed_lab
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(SHELLS))
    lab.root("useradd -r -m -s /bin/bash reports")
    assert forge("remediate", "--no-model", "--json").outcomes == {SHELLS: "fixed"}
    lab.root(
        "usermod -s /bin/bash reports\n"
        "echo '10 2 * * * root su - reports -c date' >/etc/cron.d/reports"
    )

    repair = forge("remediate", "--no-model", "--drifted", "--json", rehearsing=True)

    assert repair.outcomes == {SHELLS: "deferred"}
    assert lab.holds("su - reports -c date")
