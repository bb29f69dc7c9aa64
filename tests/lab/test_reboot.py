import pytest

from tests.support.changes import harm_of, reboot_after
from tests.support.cli import forge, recorded
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, call, script, select

pytestmark = pytest.mark.lab

RULE = "sysctl_net_ipv4_conf_all_accept_redirects"
TMOUT, DELAY = "accounts_tmout", "accounts_logon_fail_delay"
FILE_ONLY = "echo 'net.ipv4.conf.all.accept_redirects = 0' >> /etc/sysctl.conf"


def at_boot(command):
    """Harm that no probe can foresee, in a unit that looks as if it served the rule."""
    unit = (
        "[Unit]\nAfter=nginx.service sshd.service\n[Service]\n"
        f"ExecStartPre=sysctl net.ipv4.conf.all.accept_redirects=0\nExecStart={command}\n"
    )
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


@pytest.mark.slow(minutes=0.6)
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
async def test_a_host_that_drops_the_connection_soon_after_the_boot_is_restored(lab):
    """The app is down until then, so that the run is still waiting for it."""
    drop = 'sh -c "systemctl stop nginx; sleep 15; pkill -KILL -u admin; systemctl start nginx"'
    assert "connection was lost" in str(await reboot_after(at_boot(drop)))
    assert lab.works()
    assert lab.differences() == []


@pytest.mark.chaos
@pytest.mark.slow
@pytest.mark.parametrize("victim", ["nginx", "sshd", "crond"])
def test_a_fix_that_breaks_the_host_at_the_reboot_is_taken_back_alone(lab, server, victim):
    """Nothing that it wrote names the victim, so only more reboots can find it."""
    hidden = at_boot(f'sh -c "systemctl stop $$(echo {victim[::-1]} | rev)"')
    rules = [TMOUT, RULE, DELAY]
    server.play(
        architect=[
            *map(select, rules),
            call("defer_rule", rule_id=RULE, reason="harm"),
            FINISH,
        ],
        worker=[VENDOR, script(hidden), VENDOR],
        auditor=[CHECK, KEEP] * 3,
    )
    settings = {"llm_base_url": server.url, "tailoring": lab.tailoring(*rules)}

    ended = forge("remediate", "--json", "--allow-reboot", watchdog_seconds=10, **settings)

    assert (ended.status, ended.outcomes) == (0, {TMOUT: "fixed", RULE: "deferred", DELAY: "fixed"})
    assert "did harm at the reboot" in ended.json["rules"][RULE]["reason"]
    assert lab.scan(*rules) == {TMOUT: "pass", RULE: "fail", DELAY: "pass"}
    assert lab.works()
    assert forge("undo").status == 0
    assert lab.differences() == []


def test_a_unit_that_fails_at_the_reboot_is_traced_to_its_fix(lab):
    """The package enables rngd, which may not feed a container's kernel."""
    rules = [TMOUT, "package_rng-tools_installed", "chronyd_client_only"]
    tailoring = lab.tailoring(*rules)

    ended = forge("remediate", "--no-model", "--json", "--allow-reboot", tailoring=tailoring)

    assert (ended.status, ended.json["units_down"]) == (0, [])
    assert [ended.outcomes[rule] for rule in rules] == ["fixed", "deferred", "fixed"]
    assert "rngd.service failed" in ended.json["rules"][rules[1]]["reason"]
    assert lab.scan(rules[1]) == {rules[1]: "fail"}
    again = forge("remediate", "--no-model", "--json", tailoring=tailoring)
    assert again.json["rules"][rules[1]]["attempts"] == 0


async def test_a_unit_that_fails_too_slowly_to_be_given_up_is_harm(lab):
    unit = "[Service]\nType=notify\nExecStart=false\nRestart=always\nRestartSec=3\n"
    fix = f"echo '{unit}' > /etc/systemd/system/slow.service; systemctl start slow; sleep 4"
    assert "slow.service keeps restarting" in (await harm_of([fix]))[0]
    assert lab.differences() == []


@pytest.mark.slow
def test_an_fstab_line_that_mount_rejects_is_not_kept(lab):
    rule = "mount_option_dev_shm_nodev"
    ended = forge("remediate", "--no-model", "--json", tailoring=lab.tailoring(rule))
    assert "next boot failed (mount rejects the options" in ended.stderr
    assert "interlock reverts The change broke the host." in ended.stderr
    assert "needs a kernel that lets root mount it anew" in ended.json["rules"][rule]["reason"]
    assert lab.differences() == []


@pytest.mark.slow
def test_a_daemons_new_setting_waits_until_it_has_started_anew(lab):
    rule = "chronyd_client_only"
    settings = {"tailoring": lab.tailoring(rule)}
    for _ in range(2):
        ended = forge("remediate", "--no-model", "--json", **settings)
        assert (ended.outcomes, ended.json["after"]["fail"]) == ({rule: "pending_reboot"}, 0)
        assert "chronyd.service has not read the new port" in ended.json["not_in_force"][rule]

    lab.root("systemctl restart chronyd")

    ended = forge("remediate", "--no-model", "--json", **settings)
    assert (ended.outcomes, ended.json["not_in_force"]) == ({}, {})
