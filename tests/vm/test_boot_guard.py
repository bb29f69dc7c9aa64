"""Boots that fail, with nobody at the console."""

import asyncio
import time

import pytest

from gemma_forge.engine.reboot import BootFailure, BootFault
from tests.support.changes import reboot_after, restored_after
from tests.support.cli import forge
from tests.support.lab import wait_for

pytestmark = [pytest.mark.vm, pytest.mark.slow]

ARGUMENT = "grubby --update-kernel=ALL --args={}".format
GUARD_ENTRY = "Booting `gemma-forge boot guard'"
BOOT_PASSWORD = """
hash=$(printf 'secret\\nsecret\\n' | grub2-mkpasswd-pbkdf2 | grep -o 'grub.pbkdf2.*')
echo "GRUB2_PASSWORD=$hash" > /boot/grub2/user.cfg
"""
NO_BOOT = BootFault(BootFailure.NO_BOOT)
NO_BOOTS = {
    "wrong root": ARGUMENT("root=/dev/mapper/rl-home"),
    "root never comes": ARGUMENT("root=LABEL=nothing"),
    "broken initramfs": "truncate --size 1M /boot/initramfs-*.img",
    "broken kernel": "for file in /boot/vmlinuz-*; do echo junk > $file; done",
    "bad fstab line": "sed -i '\\| /var |s/defaults/logbsize=many/' /etc/fstab",
    "disk asks for a password": """
        truncate --size 20M /etc/vault.img
        printf secret | cryptsetup luksFormat --type luks1 --iter-time 1 /etc/vault.img -
        echo 'vault /etc/vault.img none' >> /etc/crypttab
    """,
}


@pytest.mark.parametrize("fault", NO_BOOTS)
async def test_a_host_that_does_not_boot_comes_back_without_the_fix(vm, fault):
    assert await reboot_after(NO_BOOTS[fault]) == NO_BOOT
    assert vm.works()
    assert vm.differences() == []


async def test_a_power_cut_during_the_trial_boot_counts_as_its_failure(vm):
    boots = vm.boots()

    def cut_power():
        wait_for(lambda: vm.boots() > boots, 900)
        time.sleep(15)  # until the kernel runs
        vm.control("power-cut")

    fault, _ = await asyncio.gather(reboot_after(ARGUMENT("audit=1")), asyncio.to_thread(cut_power))
    assert fault == NO_BOOT
    assert vm.works()
    assert vm.differences() == []


async def test_an_argument_that_takes_the_network_away_is_gone_after_the_restore(vm, monkeypatch):
    monkeypatch.setenv("FORGE_WATCHDOG_SECONDS", "30")
    assert await reboot_after(ARGUMENT("module_blacklist=virtio_net")) == NO_BOOT
    assert vm.works()
    assert vm.differences() == []


async def test_audit_rules_that_a_failed_round_has_locked_are_free_again(vm):
    fix = "echo '-e 2' > /etc/audit/rules.d/99-lock.rules; systemctl disable nginx"
    assert "app URL" in (await reboot_after(fix)).harm
    assert vm.works()
    assert vm.differences() == []


async def test_the_guard_works_with_a_boot_password_and_keeps_the_sites_menu(vm):
    vm.root(f"{BOOT_PASSWORD}\nprintf 'set color_normal=white/blue' > /boot/grub2/custom.cfg")
    before = vm.fingerprint()
    assert await reboot_after(NO_BOOTS["broken initramfs"]) == NO_BOOT
    assert vm.fingerprint() == before
    assert vm.root("cat /boot/grub2/custom.cfg") == "set color_normal=white/blue"


async def test_grub_reads_a_restored_initramfs_as_the_kernel_does(vm):
    await restored_after(NO_BOOTS["broken initramfs"])
    assert not vm.holds("xfs_bmap -vp /boot/initramfs-* | grep -E 'hole| 01[01]{4}$'")
    vm.control("reboot")
    assert vm.works()


async def test_a_run_says_so_before_a_reboot_that_it_cannot_guard(vm):
    vm.root("rm /etc/grub.d/41_custom; grub2-mkconfig -o /boot/grub2/grub.cfg")
    boots, said = vm.boots(), []
    assert not await reboot_after("true", lambda event, _: said.append((event.text, vm.boots())))
    assert "cannot be armed: grub.cfg does not read custom.cfg" in said[0][0]
    assert said[0][1] == boots


def test_arguments_audit_rules_and_modules_are_fixed_once_the_kernel_has_them(vm):
    rules = ("grub2_pti_argument", "audit_rules_usergroup_modification_passwd")
    rules += ("kernel_module_sctp_disabled",)
    vm.root("modprobe sctp")
    flags, tailoring = ("remediate", "--no-model", "--json"), vm.tailoring(*rules)

    assert forge(*flags, tailoring=tailoring).outcomes == dict.fromkeys(rules, "pending_reboot")
    ended = forge(*flags, "--resume", "--allow-reboot", tailoring=tailoring)

    assert (ended.status, ended.outcomes) == (0, dict.fromkeys(rules, "fixed"))
    assert vm.holds("grep -w pti=on /proc/cmdline; auditctl -l | grep /etc/passwd")
    assert GUARD_ENTRY in vm.console()
    assert vm.root("find /etc /boot -name '*gemma-forge*' -o -name custom.cfg") == ""
    assert vm.root("sysctl -n kernel.panic") == "0\n"
