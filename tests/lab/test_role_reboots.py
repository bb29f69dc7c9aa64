"""The role's reboots, by real ansible-playbook. tests/vm has them with a real GRUB."""

from pathlib import Path

import pytest

from tests.support import role, small_content
from tests.support.fleet import playbook

pytestmark = [pytest.mark.lab, pytest.mark.slow]
GRUB = (Path(__file__).parents[1] / "support/grub_stand_in.sh").read_text()
ENTRY = "/boot/loader/entries/lab.conf"
OF_THE_GUARD = "find /etc /boot -name '*gemma-forge*' -o -name custom.cfg"


@pytest.fixture
def grub(lab):
    script = 'echo "$1" > /opt/grub.sh; bash /opt/grub.sh'
    lab.control("root", "bash", "-c", script, "-", GRUB)


def roll_out(lab, script, **variables):
    """Returns the playbook's output, whether the host failed, and the boots that it made."""
    small_content.install(lab)
    role.export(script)
    said, recap = playbook("fleet", {"lab": lab}, gemma_forge_allow_reboot=True, **variables)
    assert (lab.works(), lab.root(OF_THE_GUARD)) == (True, "")
    return said, bool(recap["lab"][1]), lab.root("cat /var/log/boots || true").splitlines()


def last_words(said):
    return said.rpartition("Stop the rollout")[2]


def test_the_role_says_so_before_a_reboot_that_it_cannot_guard(lab):
    said, failed, _ = roll_out(lab, "true")
    assert not failed
    before_the_reboot = said.partition('"rebooted"')[0].partition("changed: [lab]")[2]
    assert "the boot guard cannot be armed: /boot has no entries for GRUB" in before_the_reboot


@pytest.mark.usefixtures("grub")
def test_a_sound_change_is_kept_after_its_trial_boot(lab):
    said, failed, boots = roll_out(lab, f"sed -i '/^options/s/$/ audit=1/' {ENTRY}")
    assert (failed, boots) == (False, ["trial"])
    assert "Rebooting under the boot guard" in said
    assert lab.holds(f"grep audit=1 {ENTRY}; grep audit=1 /proc/cmdline; ls /etc/site/alone.conf")


@pytest.mark.usefixtures("grub")
def test_a_host_that_does_not_boot_comes_back_without_the_change(lab):
    said, failed, boots = roll_out(lab, f"sed -i '/^options/s/$/ no-boot/' {ENTRY}")
    assert (failed, boots) == (True, ["failed trial", "fallback", "good"])
    assert "came back on its last good boot entry" in last_words(said)
    assert lab.root(f"grep ^options {ENTRY}; ls /etc/site") == "options ro\n"
    assert lab.left_behind() == []


@pytest.mark.usefixtures("grub")
def test_a_host_whose_app_fails_in_the_trial_boot_falls_back(lab):
    said, failed, boots = roll_out(lab, f"sed -i '/^options/s/$/ no-app/' {ENTRY}")
    assert (failed, boots) == (True, ["trial", "good"])
    assert "fallen back to its last good boot entry. It is restored." in last_words(said)
    assert lab.root(f"grep ^options {ENTRY}; ls /etc/site") == "options ro\n"
    assert lab.left_behind() == []
