"""Auditing, SELinux's roles, user namespaces and a vfat partition."""

import pytest

from gemma_forge.protocol.messages.changes import ListNotices
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from gemma_forge.site import built_in_fixes
from tests.support.changes import harm_of
from tests.support.cli import Ended, forge, start

pytestmark = [pytest.mark.vm, pytest.mark.slow]

AUDITD = "sed -i -E 's/^({}) = .*/\\1 = {}/' /etc/audit/auditd.conf".format
WATCH = "echo '-w /etc/hosts -p wa' > /etc/audit/rules.d/50-hosts.rules; augenrules --load"
AUTHSELECT = "enable_authselect"
# The rules whose vendor fixes stop unless authselect has an intact profile.
WAITING_FOR_AUTHSELECT = (
    "account_password_pam_faillock_password_auth",
    "account_password_pam_faillock_system_auth",
    "accounts_password_pam_unix_rounds_password_auth",
    "accounts_password_pam_unix_rounds_system_auth",
    "accounts_passwords_pam_faillock_audit",
    "accounts_passwords_pam_faillock_deny",
    "accounts_passwords_pam_faillock_deny_root",
    "accounts_passwords_pam_faillock_dir",
    "accounts_passwords_pam_faillock_interval",
    "accounts_passwords_pam_faillock_unlock_time",
    "no_empty_passwords",
)


async def test_a_revert_unloads_audit_rules_and_names_those_that_are_locked(vm):
    await harm_of([WATCH])
    assert vm.differences() == []

    await harm_of([f"{WATCH}; auditctl -e 2"])
    async with open_host(load_settings()) as host:
        [notice] = await host.ask(ListNotices())
    assert "keeps the fix's audit settings until the next boot" in notice.reason
    assert vm.works()
    assert not vm.holds("grep -r /etc/hosts /etc/audit")


async def test_auditd_is_not_told_to_halt_a_host_whose_audit_partition_is_full(vm):
    vm.root("fallocate --length 400M /var/log/audit/old.log")
    halting, single = await harm_of(
        [AUDITD("disk_full_action", "HALT")], [AUDITD("admin_space_left_action", "single")]
    )
    vm.root("rm /var/log/audit/old.log")
    assert "auditd would soon stop the host" in halting
    assert "auditd would soon stop the host" in single
    assert vm.differences() == []


async def test_a_limit_with_which_auditd_does_not_start_is_harm(vm):
    def starts_after(fix):
        vm.root(f"{fix}; systemctl kill --signal=TERM auditd; sleep 5")
        return vm.holds("! systemctl is-active auditd && systemctl start auditd")

    percentage, megabytes = AUDITD("admin_space_left", "50%"), AUDITD("admin_space_left", 100)
    harmless, harmful = await harm_of([percentage], [megabytes])
    assert (harmless, "auditd would not start" in harmful) == ("", True)
    assert (starts_after(percentage), starts_after(megabytes)) == (True, False)


async def test_a_restore_and_a_run_reload_auditd_although_its_unit_refuses_a_restart(vm):
    def reloads():
        return vm.root("cat /var/log/audit/audit.log").count("type=DAEMON_CONFIG")

    assert not vm.holds("systemctl restart auditd")
    at_first = reloads()
    await harm_of([f"{AUDITD('freq', 100)}; systemctl kill --signal=HUP auditd; sleep 3"])
    assert reloads() == at_first + 2

    vm.root(AUDITD("freq", 100))
    ended = forge("remediate", "--no-model", "--json", tailoring=vm.tailoring("auditd_freq"))
    assert ended.outcomes == {"auditd_freq": "fixed"}
    assert reloads() == at_first + 3


async def test_a_role_for_sudo_that_another_administrator_lacks_is_harm(vm):
    vm.root("useradd --groups wheel second")
    line = "echo '%wheel ALL=(ALL) TYPE={} ROLE={} ALL' > /etc/sudoers.d/10-role".format
    lacking, usual = await harm_of(
        [line("sysadm_t", "sysadm_r")], [line("unconfined_t", "unconfined_r")]
    )
    assert "sudo would fail for second: unconfined_u lacks the role sysadm_r" in lacking
    assert not usual


def test_authselect_replaces_untouched_pam_files_and_the_rules_that_wait_for_it_close(vm):
    assert vm.holds("rpm --verify pam glibc")
    rules = (AUTHSELECT, *WAITING_FOR_AUTHSELECT)
    running = start("remediate", "--no-model", "--json", tailoring=vm.tailoring(*rules))
    ended = Ended(running, seconds=3600)
    assert (ended.status, ended.outcomes) == (0, dict.fromkeys(rules, "fixed"))
    assert vm.holds("authselect check")
    assert vm.works()


def test_authselect_does_not_replace_a_pam_file_with_a_line_of_the_sites(vm):
    vm.root("echo 'session     optional      pam_echo.so Welcome' >> /etc/pam.d/system-auth")
    ended = forge("remediate", "--no-model", "--json", tailoring=vm.tailoring(AUTHSELECT))
    assert ended.outcomes == {AUTHSELECT: "deferred"}
    assert vm.holds("test ! -L /etc/pam.d/system-auth; grep Welcome /etc/pam.d/system-auth")


def test_pam_is_fixed_through_the_profile_that_authselect_has(vm):
    vm.root("authselect select sssd --force")
    rules = (
        "accounts_passwords_pam_faillock_deny",
        "accounts_password_pam_unix_rounds_password_auth",
        "no_empty_passwords",
    )
    ended = forge("remediate", "--no-model", "--json", tailoring=vm.tailoring(*rules))
    assert ended.outcomes == dict.fromkeys(rules, "fixed")
    assert vm.holds("authselect check")
    assert vm.works()


def test_the_built_in_fix_forbids_user_namespaces_where_nothing_uses_one(vm):
    assert vm.holds("unshare --user true")
    vm.root(built_in_fixes.script("user_namespaces.sh"))
    assert not vm.holds("unshare --user true")


async def test_files_on_the_vfat_partition_come_back(vm):
    vm.root("mkdir /boot/efi/EFI; echo one > /boot/efi/EFI/a.cfg; echo two > /boot/efi/EFI/b.cfg")
    before = vm.fingerprint()
    await harm_of(["cd /boot/efi/EFI; sed -i s/one/three/ a.cfg; rm b.cfg; touch c.cfg"])
    assert vm.fingerprint() == before
    assert vm.root("cat /boot/efi/EFI/*; rm -r /boot/efi/EFI") == "one\ntwo\n"
