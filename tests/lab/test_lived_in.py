"""The lived-in lab itself. Other tests trust its check, so here the check has to fail."""

import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.cli import forge
from tests.support.lab import CONTENT, RULE, STIG_CONTENT, wait_for

pytestmark = pytest.mark.lab

SERVICES = ["orders", "status", "gateway", "deploy", "analyst", "developer", "oncall"]
# `paused WORKER SCRIPT` runs the script between two of the worker's steps.
PAUSED = 'set -e; paused() { flock "/var/log/lived-in/$1.worklist" bash -ec "$2"; }\n'
# A script that destroys work, and what the check must then say.
HARMS = {
    "rm /srv/orders/order-2.json": r"orders: /srv/orders/order-2.json is missing",
    ": > /srv/orders/order-3.json": r"orders: /srv/orders/order-3.json holds ''",
    "paused orders 'cd /srv/orders; cp journal.txt copy; mv copy journal.txt'": (
        r"orders: /srv/orders/journal.txt lacks \d+ of its lines"
    ),
    "paused status 'cp /run/old/status.yaml /srv/status'": r"status: /srv/status/status.yaml holds",
    "paused status 'cp /run/old/index.html /srv/status'": r"status: /srv/status/index.html holds",
    'python3 -c \'import sqlite3; sqlite3.connect("/srv/status/orders.db3", isolation_level=None)'
    '.execute("DELETE FROM orders WHERE id = 2")\'': r"status: .*db3 lacks 1 of its rows, first 2",
    "paused gateway 'cp /opt/gateway/access.log.{2,1}'": r"gateway: .*access.log lacks 4 of its",
    "paused deploy 'ln -sfn releases/1 /opt/storefront/current'": (
        r"deploy: /opt/storefront/current points at releases/1, not releases/\d+"
    ),
    "paused deploy 'rm /usr/local/share/storefront/release.conf'": r"deploy: .*conf is missing",
    "echo 'draft 1' > /home/analyst/work/draft-1.txt": r"analyst: .*draft-1.txt was removed and is",
    "mkdir /home/analyst/work/project-1": r"analyst: .*/project-1 was removed and is back",
    "paused analyst 'sed -i /job1=/d /home/analyst/.bashrc'": r"analyst: .*bashrc lacks 1 of its",
    "paused developer 'echo old > /home/developer/work/model.py'": r"developer: .*py holds 'old",
    "paused developer 'runuser -u developer -- sh -c \"echo old > ~/.ssh/authorized_keys\"'": (
        r"developer: .*authorized_keys (holds 'old|was removed and is back)"
    ),
    "systemctl stop lived-in-oncall": r"oncall: makes no progress",
    "systemctl stop crond": r"reports: makes no progress",
    "userdel contractor1": r"admin-works: /home/contractor1 has lost its account",
    "rm -r /home/contractor2": r"admin-works: /home/contractor2 is missing",
    "cp /run/old/hosts /etc": r"admin-works: /etc/hosts lacks 2 of its lines",
    "cp /run/old/limits.conf /etc/security": r"admin-works: .*limits.conf lacks 2 of its lines",
}
HOME_RULES = [
    "accounts_umask_interactive_users",
    "file_permission_user_init_files_root",
    "file_permissions_home_directories",
]
OTHER_RULES = r"accounts_umask_.*|accounts_password_set_.*|file_.*_(cron.*|var_log)|no_shelllogin.*"


@pytest.fixture
def lived_in(lab):
    """These tests destroy work on purpose, so they hand a fresh lab back."""
    yield lab
    lab.control("reset")


def steps(lab):
    counted = re.findall(r"^([\w-]+): steps (\d+)", lab.control("check"), re.MULTILINE)
    return {worker: int(count) for worker, count in counted}


def test_the_check_names_each_kind_of_loss_even_after_later_writes(lived_in):
    lab = lived_in
    lab.root("mkdir /run/old; cp /etc/hosts /etc/security/limits.conf /run/old")
    wait_for(lambda: steps(lab)["status"])
    lab.root(f"{PAUSED}paused status 'cp /srv/status/{{status.yaml,index.html}} /run/old'")
    lab.admin_works()
    lab.admin_works()
    first = steps(lab)
    wait_for(lambda: all(steps(lab)[name] >= max(11, first[name] + 1) for name in SERVICES))

    lab.root(PAUSED + "\n".join(HARMS))
    time.sleep(2.5)  # the workers write over what they can

    losses = lab.losses()
    assert [said for said in HARMS.values() if not any(re.match(said, x) for x in losses)] == []
    assert [x for x in losses if not any(re.match(said, x) for said in HARMS.values())] == []


def test_the_command_counts_whole_work_and_says_when_there_is_nothing_to_check(lived_in):
    whole = forge("lab", "check")
    assert whole.status == 0
    workers = re.findall(r"^([\w-]+): steps \d+", whole.stdout, re.MULTILINE)
    assert workers == [*SERVICES, "reports", "admin-works"]

    lived_in.root("rm /srv/orders/order-1.json")
    assert forge("lab", "up", "--lived-in").status == 0
    lost = forge("lab", "check")
    assert lost.status == 1
    assert "LOST orders: /srv/orders/order-1.json is missing\n" in lost.stdout

    forge("lab", "reset")
    pristine = forge("lab", "check")
    forge("lab", "down")
    down = forge("lab", "check")
    assert (pristine.status, down.status) == (2, 2)
    assert "the lab is not lived-in" in pristine.stderr
    assert "the lab is down" in down.stderr
    assert lived_in.losses() != []


def test_the_fingerprint_ignores_the_work_and_sees_what_fixes_do_to_homes(lived_in):
    lived_in.root(f"rm {STIG_CONTENT}")  # the command's reset does not bring it back
    lab, before = lived_in, lived_in.fingerprint()
    assert forge("lab", "reset", "--lived-in").status == 0
    wait_for(lambda: steps(lab)["analyst"] >= 3)
    assert lab.fingerprint() == before

    for script in (
        "chmod 750 /home/analyst",
        "chown root /home/analyst/.ssh",
        "chmod 640 /home/developer/.bashrc",
        "sed -i 's/^umask/#umask/' /home/developer/.bashrc",
        "setfacl -m u:5:r /home/developer/.profile",
    ):
        lab.root(script)
        assert before != (before := lab.fingerprint()), script


def test_the_second_administrator_gets_root_with_their_own_key_and_password(lived_in):
    settings = lived_in.environment
    folder = Path(settings["FORGE_SSH_KEY"]).parent
    target = f"ssh://{settings['FORGE_TARGET'].replace('admin@', 'oncall@')}"
    options = ["-F", "none", "-o", f"UserKnownHostsFile={settings['FORGE_KNOWN_HOSTS']}"]
    options += ["-o", "BatchMode=yes", "-o", "UpdateHostKeys=no", "-i", folder / "oncall_ecdsa"]
    password = (folder / "oncall_password").read_bytes()

    said = subprocess.check_output(["ssh", *options, target, "sudo -kS id -u"], input=password)

    assert said == b"0\n"


@pytest.mark.slow(minutes=1)
def test_hardening_kills_reboots_and_a_read_only_usr_are_no_loss(lived_in):
    lab = lived_in
    lab.admin_works()
    assert lab.scan(*HOME_RULES) == dict.fromkeys(HOME_RULES, "fail")
    rules = HOME_RULES + [name for name in lab.profile if re.fullmatch(OTHER_RULES, name)]
    chosen = " ".join(f"--rule {RULE}{name}" for name in rules)
    lab.root(f"oscap xccdf eval --remediate --profile stig {chosen} {CONTENT}; true")
    assert lab.scan(*HOME_RULES) == dict.fromkeys(HOME_RULES, "pass")
    assert lab.losses() == []

    for script in (
        "for p in /home /opt /srv /var/log; do mount --bind -o noexec $p $p; done",
        "for i in {1..20}; do pkill -KILL python3 || true; sleep 0.$((55 + i)); done",
        "systemctl daemon-reload; systemctl restart 'lived-in-*' crond",
        "mount --bind -o ro /usr /usr; sleep 4; umount -l /usr",
    ):
        lab.root(f"set -e; {script}")
        assert lab.losses() == [], script

    lab.root("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot -ff")
    time.sleep(3)
    wait_for(lab.works)
    assert lab.losses() == []
    lab.control("reboot")
    reports = steps(lab)["reports"]
    wait_for(lambda: steps(lab)["reports"] > reports, 90)
    lab.root("rm /srv/reports/report-1.csv")
    assert lab.losses() == ["reports: /srv/reports/report-1.csv is missing"]
