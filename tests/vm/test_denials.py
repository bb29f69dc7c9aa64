"""Changes after which programs may not run: fapolicyd, SELinux and noexec."""

from pathlib import Path

import pytest
import yaml

from tests.support.changes import harm_of, reboot_after, restored_after
from tests.support.cli import forge

pytestmark = [pytest.mark.vm, pytest.mark.slow]

RULE = "service_fapolicyd_enabled"
START = "systemctl enable --now fapolicyd"
NO_TRUST = "rm /etc/fapolicyd/fapolicyd.trust; touch /etc/fapolicyd/fapolicyd.trust"
DENY_ALL = "echo 'deny perm=any all : all' > /etc/fapolicyd/rules.d/05-all.rules"


@pytest.fixture(scope="module")
def known_states():
    return []


@pytest.fixture
def fapolicyd(named_vm, known_states, request):
    """Installed, and off. Returns the host's state, which the next test may use again."""
    if not (known_states and named_vm.app_answers() and named_vm.fingerprint() in known_states):
        request.getfixturevalue("vm").root("dnf install -y fapolicyd; systemctl disable fapolicyd")
        known_states[:] = [named_vm.fingerprint()]
    return known_states[0]


async def test_fapolicyd_is_taken_back_where_it_would_deny_the_app(named_vm, fapolicyd):
    [harm] = await harm_of([START])
    assert "fapolicyd denies mission /opt/mission/app.py" in harm
    assert named_vm.fingerprint() == fapolicyd
    assert named_vm.holds("systemctl restart mission-app")


async def test_fapolicyd_is_taken_back_where_it_denies_everything(named_vm, fapolicyd):
    for fix in (NO_TRUST, DENY_ALL):
        await restored_after(
            f"{fix}; {START}; sleep 5", is_denied=lambda: not named_vm.login_works()
        )
        assert named_vm.works()
        assert named_vm.fingerprint() == fapolicyd


async def test_a_boot_in_which_fapolicyd_denies_everything_is_taken_back(named_vm, fapolicyd):
    """The rules that fapolicyd has compiled at its start are not the fix's work, so they stay."""
    assert await reboot_after(f"{NO_TRUST}; systemctl enable fapolicyd")
    assert named_vm.works()
    differing = {line.split()[0] for line in named_vm.fingerprint() ^ fapolicyd}
    assert differing <= {"/etc/fapolicyd/compiled.rules"}


def test_trusted_paths_from_init_close_the_rule_with_the_app_able_to_start(named_vm, fapolicyd):
    named_vm.root("echo 'LIMIT = 3' > /opt/mission/limits.py")
    tailoring = named_vm.tailoring(RULE, "fapolicy_default_deny")
    assert forge("init", tailoring=tailoring).status == 0
    written = Path("site.yaml").read_text()
    assert "/opt/mission/limits.py" in written
    Path("site.yaml").write_text(written.replace("#trusted_paths", "trusted_paths"))
    assert yaml.safe_load(Path("site.yaml").read_text())["trusted_paths"] == ["/opt/mission"]

    ended = forge("remediate", "--no-model", "--json", site="site.yaml", tailoring=tailoring)

    assert set(ended.outcomes.values()) == {"fixed"}
    assert named_vm.holds("systemctl is-active fapolicyd; systemctl restart mission-app")
    assert named_vm.works()
    assert not named_vm.holds("cp /usr/bin/true /home/admin/; runuser -u admin /home/admin/true")


async def test_a_root_file_system_that_forbids_programs_is_mounted_as_before(vm):
    await restored_after("mount -o remount,noexec /", is_denied=lambda: not vm.login_works())
    assert vm.works()
    assert vm.differences() == []


async def test_selinux_is_permissive_again_where_enforcing_denies_everything(vm):
    vm.root("setenforce 0")
    before = vm.fingerprint()
    fix = "chcon -t unlabeled_t /usr/lib/x86_64-linux-gnu/libc.so.6; setenforce 1"
    await restored_after(fix, is_denied=lambda: not vm.login_works())
    assert vm.works()
    assert vm.fingerprint() == before
    vm.root("setenforce 1")
