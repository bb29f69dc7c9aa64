"""A vendor's fix changes what the rule's check fails, and nothing that it accepts."""

import json
from pathlib import Path

import pytest

from gemma_forge.scap.content.rules import read_fixes
from tests.support.cli import forge
from tests.support.lab import CONTENT, RULE

pytestmark = pytest.mark.lab

GROUPS = "file_groupownership_system_commands_dirs"
RULES = (
    GROUPS,
    "file_ownership_binary_dirs",
    "file_permissions_home_directories",
    "file_permission_user_init_files_root",
    "accounts_user_interactive_home_directory_defined",
)
HOST = """
cd /usr/local/bin
install -g admin /bin/true 'disk report'
install -g admin /bin/true $'caf\\xe9\\n\\001'; install -g admin /bin/true $'caf\\xc3\\xa9'
install -g mail -m 2755 /bin/true drop
install -g mail /bin/true capable
python3 -c 'import os; net_raw = bytes([0, 0, 0, 2, 0, 32]) + bytes(14)
os.setxattr("capable", "security.capability", net_raw)'
install -D -o mission -m 4755 /bin/true /opt/tool/run; ln -s /opt/tool/run; chown -h admin run
useradd -m -d /srv/site -s /usr/sbin/nologin site; chmod 755 /srv/site
useradd -m -d /srv/person -s /bin/bash person; chmod 755 /srv/person
install -d -o person -m 755 /srv/person/.shared
useradd -m -d /flat -s /bin/bash flat; install -d -o flat -g flat -m 700 /home/flat
"""
OTHERS = """
cd /usr/local/bin
stat -c '%n %a %U %G %z' drop capable /opt/tool/run /srv/site /srv/site/.bashrc /srv/person/.shared
python3 -c 'import os; print(os.listxattr("capable"))'
getent passwd site person admin
"""
OFFENDERS = """
stat -c '%n %a %U %G' /usr/local/bin/{disk*,run} /srv/person /srv/person/.bashrc
getent passwd flat | cut -d: -f6
"""


@pytest.mark.slow(minutes=0.6)
def test_only_the_offenders_are_changed_and_an_undo_brings_them_back(lab):
    assert lab.holds(HOST)
    others, offenders = lab.root(OTHERS), lab.root(OFFENDERS)
    tailoring = lab.tailoring(*RULES)

    ended = forge("remediate", "--no-model", "--json", tailoring=tailoring)

    assert ended.outcomes == dict.fromkeys(RULES, "fixed")
    assert lab.root(OTHERS) == others  # even their times of change
    assert lab.root(OFFENDERS).splitlines() == [
        "/usr/local/bin/disk report 755 root root",
        "/usr/local/bin/run 777 root root",
        "/srv/person 750 person person",
        "/srv/person/.bashrc 640 person person",
        "/home/flat",
    ]
    assert forge("undo", ended.json["run_id"], tailoring=tailoring).status == 0
    assert (lab.root(OTHERS), lab.root(OFFENDERS)) == (others, offenders)


@pytest.mark.slow
def test_a_plan_with_the_vendors_own_text_applies_and_keeps_to_the_offenders(lab):
    assert lab.holds(HOST)
    others, tailoring = lab.root(OTHERS), lab.tailoring(GROUPS)
    forge("remediate", "--dry-run", "--save-plan", "plan", tailoring=tailoring)
    plan = json.loads(Path("plan.json").read_text())
    vendors = read_fixes(lab.root(f"oscap xccdf generate fix --profile stig {CONTENT}"))
    plan["steps"][0]["script"] = vendors[RULE + GROUPS]
    Path("plan.json").write_text(json.dumps(plan))

    ended = forge("remediate", "--plan", "plan.json", "--json", tailoring=tailoring)

    assert (ended.outcomes, lab.root(OTHERS)) == ({GROUPS: "fixed"}, others)
