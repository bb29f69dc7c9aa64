import pytest

from tests.support.cli import forge, recorded
from tests.support.scripted import CHECK, FINISH, KEEP, script, select

pytestmark = pytest.mark.lab

RULE = "sysctl_net_ipv4_conf_all_accept_redirects"
FILE_ONLY = "echo 'net.ipv4.conf.all.accept_redirects = 0' >> /etc/sysctl.conf"


def at_boot(command):
    """Harm that no probe can foresee."""
    unit = f"[Unit]\nAfter=nginx.service sshd.service\n[Service]\nExecStart={command}\n"
    return (
        f"{FILE_ONLY}\nprintf '%s' '{unit}' > /etc/systemd/system/late.service\n"
        "systemctl add-wants multi-user.target late.service"
    )


def remediate(lab, server, fix, *options):
    server.play(architect=[select(RULE), FINISH], worker=[script(fix)], auditor=[CHECK, KEEP])
    settings = {"llm_base_url": server.url, "tailoring": lab.tailoring(RULE)}
    return forge("remediate", "--json", *options, watchdog_seconds=10, **settings)


def boot(lab):
    return lab.root("cat /proc/sys/kernel/random/boot_id")


def test_a_rule_waits_for_a_reboot_until_one_is_allowed(lab, server):
    first_boot = boot(lab)
    assert remediate(lab, server, FILE_ONLY).outcomes == {RULE: "pending_reboot"}
    assert (boot(lab), lab.scan(RULE)) == (first_boot, {RULE: "fail"})

    server.play(architect=[FINISH])
    settings = {"llm_base_url": server.url, "tailoring": "tailoring.xml"}
    ended = forge("remediate", "--json", "--resume", "--allow-reboot", **settings)

    assert (ended.status, ended.json["status"], ended.outcomes) == (0, "complete", {RULE: "fixed"})
    assert len(recorded("SELECT * FROM events WHERE kind = 'reboot'")) == 1
    assert boot(lab) != first_boot
    assert lab.scan(RULE) == {RULE: "pass"}
    assert lab.left_behind() == ["/var/lib/gemma-forge"]
    assert lab.works()


@pytest.mark.slow
def test_a_script_that_writes_the_wrong_file_does_not_wait_for_a_reboot(lab, server):
    assert remediate(lab, server, "touch /etc/sysctl.d/x.conf").outcomes == {RULE: "reverted"}
    assert lab.differences() == []


@pytest.mark.chaos
@pytest.mark.slow
@pytest.mark.parametrize("victim", ["nginx", "sshd"])
def test_changes_that_break_the_host_at_the_reboot_are_taken_back(lab, server, victim):
    ended = remediate(lab, server, at_boot(f"systemctl stop {victim}"), "--allow-reboot")

    assert (ended.status, ended.outcomes) == (1, {RULE: "reverted"})
    assert "did not work after the reboot" in ended.json["error"]
    assert recorded("SELECT state FROM changes") == [("undone",)]
    assert lab.differences() == []
    assert lab.works()
