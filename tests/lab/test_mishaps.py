"""Faults around a change: the controller, the network, the disk, the power, the model server."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support.cli import Ended, forge, recorded
from tests.support.lab import wait_for
from tests.support.one_rule import HARMFUL_FIX, RULE, SOUND_FIX, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, REVERT, script, select

pytestmark = [pytest.mark.lab, pytest.mark.chaos]
slow = pytest.mark.slow

LEASE = 10
LOCK_OUT = f"{SOUND_FIX}; systemctl disable --now sshd nginx"
HELPER = "'^python3 -I -c'"
DYING = Path(__file__).parents[1] / "support/dying.py"


def is_whole(lab):
    wait_for(lambda: lab.works() and not lab.left_behind())
    assert lab.differences() == []
    assert lab.scan(RULE) == {RULE: "fail"}
    return True


@pytest.fixture
def thinking():
    """Set it to let a reply from `after(thinking, ...)` go out."""
    done = threading.Event()
    yield done
    done.set()


def after(event, reply):
    return lambda _: event.wait() and reply


def open_change(lab, server, thinking, fix, *options, **settings):
    """Returns the controller, with the fix applied and the Auditor still thinking."""
    server.play(
        architect=[select(RULE), FINISH],
        worker=[script(fix)],
        auditor=[after(thinking, CHECK), KEEP],
    )
    process = remediate(lab, server, *options, watchdog_seconds=LEASE, **settings)
    wait_for(lambda: server.requests["auditor"] or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    return process


def harmed(lab, server, fix):
    """Returns the controller, with the harm done and its script held until `let_the_script_end`."""
    held = script(f"{fix}; sleep 600; true")
    server.play(architect=[select(RULE), FINISH], worker=[held], auditor=[REVERT])
    process = remediate(lab, server, watchdog_seconds=LEASE)
    wait_for(lambda: lab.holds("pgrep -fx 'sleep 600'") or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    return process


def let_the_script_end(lab):
    lab.root("pkill -fx 'sleep 600'")
    wait_for(lambda: not lab.holds("pgrep -fx 'bash fix.sh'"))


def kill(process):
    process.kill()
    process.communicate()


def test_the_watchdog_alone_brings_back_sshd_and_nginx_and_the_rows_stay(lab, server):
    process = harmed(lab, server, LOCK_OUT)
    rows = lab.rows()
    lab.add_row()
    process.send_signal(signal.SIGSTOP)  # or it would end the harm itself
    let_the_script_end(lab)
    lab.root(f"pkill -KILL -f {HELPER}")
    kill(process)
    assert not lab.works()

    seconds = wait_for(lab.works, LEASE + 30)

    print(f"The host served again after {seconds:.0f} s, with a lease of {LEASE} s.")
    assert lab.rows() == rows + 1
    assert is_whole(lab)


@slow
def test_the_watchdog_acts_after_a_power_cut_under_noexec_and_umask_077(lab, server):
    lab.root(
        "echo 'Defaults umask=077, umask_override' > /etc/sudoers.d/umask;"
        "printf '/var/lib /var/lib none bind,noexec\\n' >> /etc/fstab; systemctl daemon-reload;"
        "mount -a; mount -o remount,bind,noexec /run; mount -o remount,bind,noexec /tmp"
    )
    before = lab.fingerprint()
    process = harmed(lab, server, LOCK_OUT)
    process.send_signal(signal.SIGSTOP)
    let_the_script_end(lab)
    lab.root("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot -ff")
    time.sleep(3)
    kill(process)

    wait_for(lambda: lab.works() and not lab.left_behind())

    assert "Restored and verified" in lab.root("journalctl -b -u gemma-forge-watchdog")
    assert sorted(lab.fingerprint() ^ before) == []


@slow(minutes=1)
def test_a_slow_model_keeps_its_lease_and_a_second_controller_is_refused(lab, server, thinking):
    process = open_change(lab, server, thinking, SOUND_FIX)
    began = time.monotonic()
    second = forge("remediate", "--no-model", state_dir="other")
    resumed = forge("remediate", "--no-model", "--resume")
    time.sleep(max(0, began + 2 * LEASE - time.monotonic()))
    assert recorded("SELECT status FROM runs") == [("running",)]
    thinking.set()

    assert (second.status, resumed.status) == (1, 1)
    assert "Another gemma-forge run" in second.stderr
    assert Ended(process).outcomes == {RULE: "fixed"}
    assert lab.left_behind() == ["/var/lib/gemma-forge"]


@slow
def test_a_keep_that_comes_after_the_lease_has_run_out_loses(lab, server, thinking):
    process = open_change(lab, server, thinking, SOUND_FIX)
    process.send_signal(signal.SIGSTOP)
    thinking.set()
    wait_for(lambda: not lab.left_behind())
    process.send_signal(signal.SIGCONT)
    ended = Ended(process)

    assert (ended.status, ended.outcomes) == (0, {RULE: "reverted"})
    assert recorded("SELECT actor FROM events WHERE kind = 'revert'") == [("interlock",)]
    assert is_whole(lab)


@slow
def test_the_network_is_cut_during_a_change(lab, server):
    process = harmed(lab, server, HARMFUL_FIX)
    link = ["ip", "-n", f"{lab.name}-net", "link", "set", f"ve-{lab.name}"]
    subprocess.run([*link, "down"], check=True)
    try:
        let_the_script_end(lab)
        wait_for(lambda: not lab.left_behind(), LEASE + 30)
        assert lab.root("systemctl is-active nginx") == "active\n"
    finally:
        subprocess.run([*link, "up"], check=True)
    ended = Ended(process)

    assert (ended.status, ended.outcomes) == (0, {RULE: "reverted"})
    assert is_whole(lab)


@pytest.mark.parametrize(
    ("when", "step"),
    [
        pytest.param("after", "TakeCheckpoint", marks=slow),
        pytest.param("before", "RunFix", marks=slow),
        pytest.param("after", "RunFix", marks=slow),
        pytest.param("before", "ReadDifferences", marks=slow),
        pytest.param("after", "LoadConfiguration", marks=slow),
        pytest.param("before", "RestoreCheckpoint", marks=slow),
        pytest.param("after", "RestoreCheckpoint", marks=slow),
        pytest.param("before", "KeepChange", marks=slow),
        ("after", "KeepChange"),
    ],
)
def test_the_controller_is_killed_and_the_run_resumed(lab, server, when, step):
    keeps = step == "KeepChange"
    fix = SOUND_FIX if keeps else f"{LOCK_OUT}; sleep 1"
    if step == "LoadConfiguration":  # nothing is loaded while the app is down
        fix = f"{SOUND_FIX}; systemctl disable --now sshd"
    server.play(
        architect=[select(RULE)], worker=[script(fix)], auditor=[CHECK, KEEP if keeps else REVERT]
    )
    dying = (sys.executable, DYING, when, step)
    assert Ended(remediate(lab, server, command=dying)).status == -signal.SIGKILL
    was_kept = (when, step) == ("after", "KeepChange")
    if not was_kept:
        assert is_whole(lab)

    server.requests.clear()
    server.play(architect=[select(RULE), FINISH], worker=[script(SOUND_FIX)], auditor=[CHECK, KEEP])
    ended = Ended(remediate(lab, server, "--resume"))

    assert (ended.status, ended.json["status"], ended.outcomes) == (0, "complete", {RULE: "fixed"})
    assert ended.json["before"]["fail"] == 1
    assert recorded("SELECT id, status FROM runs") == [(ended.json["run_id"], "complete")]
    states = [state for (state,) in recorded("SELECT state FROM changes ORDER BY number")]
    assert states == (["kept"] if was_kept else ["reverted", "kept"])
    assert len(server.requests["worker"]) == (0 if was_kept else 1)
    assert lab.scan(RULE) == {RULE: "pass"}
    assert lab.works()


def test_ctrl_c_during_a_script(lab, server):
    server.play(architect=[select(RULE)], worker=[script(f"{HARMFUL_FIX}; sleep 500")])
    process = remediate(lab, server)
    wait_for(lambda: lab.root("pgrep -fx 'sleep 500'; true"))
    process.send_signal(signal.SIGINT)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    ended = Ended(process)

    assert (ended.status, ended.json["status"]) == (1, "stopped")
    assert lab.differences() == []
    assert is_whole(lab)


@slow
def test_the_time_runs_out_during_a_change(lab, server, thinking):
    ended = Ended(open_change(lab, server, thinking, SOUND_FIX, "--max-minutes", "1.3"))

    assert (ended.status, ended.json["status"]) == (0, "stopped")
    assert recorded("SELECT actor, text FROM events WHERE kind = 'revert'") == [
        ("interlock", "The time is up.")
    ]
    assert is_whole(lab)


@slow
@pytest.mark.parametrize("fix", [SOUND_FIX, HARMFUL_FIX], ids=["sound", "harmful"])
def test_the_model_server_dies_during_a_change(lab, server, fix):
    server.play(architect=[select(RULE)], worker=[script(fix)], auditor=[(400, "dead")])
    ended = Ended(remediate(lab, server))

    assert (ended.status, ended.json["status"], ended.outcomes) == (1, "failed", {RULE: "reverted"})
    assert is_whole(lab)


@slow
def test_the_auditor_insists_on_keeping_harm(lab, server, thinking):
    thinking.set()
    ended = Ended(open_change(lab, server, thinking, HARMFUL_FIX))

    assert (ended.status, ended.outcomes) == (0, {RULE: "reverted"})
    assert len(recorded("SELECT * FROM events WHERE kind = 'refusal'")) == 3
    assert is_whole(lab)


@slow
def test_harm_that_comes_while_the_auditor_thinks_is_ended_without_it(lab, server, thinking):
    process = open_change(lab, server, thinking, f"{SOUND_FIX}; chmod 600 /opt/mission/app.py")
    lab.root("systemctl restart mission-app; true")
    wait_for(lambda: recorded("SELECT * FROM events WHERE kind = 'revert'"))
    assert lab.works()
    thinking.set()

    assert Ended(process).outcomes == {RULE: "reverted"}
    assert is_whole(lab)


@slow
def test_what_cannot_be_restored_is_named_and_a_person_can_finish(lab, server):
    process = harmed(lab, server, f"{HARMFUL_FIX}; cp /etc/hosts /run; >/etc/hosts")
    copy = "/var/lib/gemma-forge/vault/$(sha256sum < /run/hosts | cut -c-64)"
    lab.root(f"rm {copy}")
    let_the_script_end(lab)
    ended = Ended(process)

    assert (ended.status, ended.json["status"]) == (3, "failed")
    assert "Still different: /etc/hosts." in ended.stderr
    assert lab.left_behind() == ["/var/lib/gemma-forge"]
    assert forge("remediate", "--resume", "--no-model").status == 3
    lab.root(f"cp /run/hosts {copy}; python3 /var/lib/gemma-forge/helper.pyz restore")
    assert is_whole(lab)


@pytest.fixture
def small_disk(lab, tmp_path):
    """The lab on a disk of its own, which can fill up without harm to this machine."""
    name, image = f"rootfs{os.environ.get('FORGELAB_INSTANCE', '')}", tmp_path / "disk"
    root = Path(lab.environment["FORGE_SSH_KEY"]).with_name(name)
    subprocess.run(["mkfs.ext4", "-q", "-m0", image, "2500M"], check=True)
    lab.control("down")
    subprocess.run(["mount", "-o", "loop", image, root], check=True)
    try:
        lab.control("reset")
        assert int(lab.root("df --block-size=1M --output=size / | tail -n 1")) <= 2500
        yield
        lab.root("rm -f /var/log/fill.*")
        assert lab.losses() == []
    finally:
        lab.control("down")
        subprocess.run(["umount", "--lazy", root], check=True)
        image.unlink()
        lab.control("reset")


FILL = (
    "for size in 64M 1M 4K; do while fallocate -l $size {}.$((++n)); do :; done; done 2>/dev/null"
)


@slow
@pytest.mark.usefixtures("small_disk")
class TestAFullDisk:
    def test_that_a_script_fills(self, lab, server, thinking):
        thinking.set()
        fix = f"{SOUND_FIX}; >/etc/nginx/nginx.conf; {FILL.format('/etc/fill')}; true"
        ended = Ended(open_change(lab, server, thinking, fix))

        assert (ended.status, ended.outcomes) == (0, {RULE: "reverted"})
        assert is_whole(lab)

    def test_that_a_log_fills_during_a_change(self, lab, server):
        process = harmed(lab, server, f"{HARMFUL_FIX}; cat /etc/issue >/usr/sbin/nginx")
        lab.root(f"{FILL.format('/var/log/fill')}; true")
        let_the_script_end(lab)

        assert Ended(process).outcomes == {RULE: "reverted"}
        assert is_whole(lab)

    def test_that_has_no_room_for_a_checkpoint(self, lab, server):
        lab.root(f"{FILL.format('/var/log/fill')}; rm /var/log/fill.[1-4]")
        server.play(architect=[select(RULE)], worker=[script(HARMFUL_FIX)])
        ended = Ended(remediate(lab, server))

        assert ended.status == 1
        assert "MB of free space" in ended.stderr
        assert is_whole(lab)
