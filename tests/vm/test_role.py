"""The Ansible role's reboot under the real GRUB."""

import pytest

from tests.support import role, small_content
from tests.support.fleet import playbook

pytestmark = [pytest.mark.vm, pytest.mark.slow]


def test_a_host_that_does_not_boot_comes_back_without_the_rollouts_change(vm):
    small_content.install(vm)
    role.export("truncate --size 1M /boot/initramfs-*.img")
    before = vm.fingerprint()

    variables = {"gemma_forge_allow_reboot": True, "gemma_forge_boot_seconds": 200}
    said, recap = playbook("fleet", {"vm": vm}, **variables)

    assert recap["vm"][1] == 1
    assert "came back on its last good boot entry" in said.rpartition("Stop the rollout")[2]
    assert (vm.works(), vm.fingerprint(), vm.left_behind()) == (True, before, [])
