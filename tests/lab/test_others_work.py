"""A restore and an undo take back the fix, and only the fix."""

import os
import tomllib
from pathlib import Path

import pytest

from tests.support.browser import opened
from tests.support.cli import Ended, forge, released_command
from tests.support.lab import STIG_CONTENT, wait_for
from tests.support.one_rule import RULE, SOUND_FIX, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, REVERT, ScriptedServer, call, script, select

pytestmark = pytest.mark.lab

WORK = tomllib.loads(Path(__file__).with_name("others_work.toml").read_text())
PAUSE = "touch /run/began; until [ -e /run/done ]; do sleep 0.1; done"
FIX = f"""{SOUND_FIX}
dnf install -y s-nail; useradd --system scanner; systemctl enable debug-shell
echo 'umask 077' >> /home/admin/.bashrc; chmod 600 /home/admin/draft/*
echo made > /opt/mission/new.conf; chmod 750 /opt/shop
{PAUSE}"""
FIX_IS_GONE = """
ls /etc/ssh/sshd_config.d/00-root.conf /opt/mission/new.conf /usr/bin/s-nail 2>/dev/null
rpm -qa s-nail; grep -s ^scanner: /etc/{passwd,shadow,group}; grep 'umask 077' /home/admin/.bashrc
find /opt/shop -maxdepth 0 -not -perm 755; find /etc/systemd -name debug-shell.service"""


def others(lab, when, names=WORK):
    for name in (name for name in names if when in WORK[name]):
        lab.root(f"set -e\n{WORK[name][when]}")


def is_whole(lab, name):
    return lab.root(f"(set -ex\n{WORK[name]['check']}\n) >&2; echo $?") == "0\n"


def script_for_a_release(body):
    """The releases refuse a script that comes without a revert script."""
    return call("apply_fix", fix_script=body, revert_script="true", summary="my script")


def run_with(lab, server, fix, verdict, during=lambda: None, later=lambda: None, **settings):
    """Others work `during` the fix, which must hold PAUSE for that, and `later`."""
    server.play(
        architect=[select(RULE), FINISH],
        worker=[script_for_a_release(fix) if "command" in settings else script(fix)],
        auditor=[lambda _: later() or CHECK, verdict],
    )
    process = remediate(lab, server, **settings)
    if PAUSE in fix:
        wait_for(lambda: lab.root("ls /run/began 2>&-; true") or process.poll() is not None)
        during()
        lab.root("touch /run/done")
    return Ended(process)


@pytest.fixture(scope="class", params=["reverted", "kept and undone"])
def afterwards(request, booted_lab, tmp_path_factory):
    """All the work of others_work.toml around one change."""
    lab, own = booted_lab, {"FORGE_STATE_DIR": "state", "FORGE_CONTENT": STIG_CONTENT}
    with pytest.MonkeyPatch.context() as patch, ScriptedServer() as server:
        patch.chdir(tmp_path_factory.mktemp("others"))
        for name in [name for name in os.environ if name.upper().startswith("FORGE_")]:
            patch.delenv(name)
        for name, value in (lab.environment | own).items():
            patch.setenv(name, value)
        try:
            others(lab, "setup")
            verdict = REVERT if request.param == "reverted" else KEEP
            work = (lambda when=when: others(lab, when) for when in ("during", "later"))
            ended = run_with(lab, server, FIX, verdict, *work, approving=True)
            assert (ended.status, ended.json["copies"]) == (0, [])
            assert ended.outcomes == {RULE: "reverted" if verdict is REVERT else "fixed"}
            if verdict is KEEP:
                assert forge("undo").status == 0
            yield lab
        finally:
            lab.control("reset")


@pytest.mark.xdist_group("others")
class TestAroundOneChange:
    @pytest.mark.parametrize("name", WORK)
    def test_it_stays_that(self, afterwards, name):
        assert is_whole(afterwards, name)

    def test_the_services_lose_no_order_and_no_status_page_blocks_it(self, afterwards):
        assert afterwards.losses() == []

    def test_the_fixs_own_edits_are_gone(self, afterwards):
        assert afterwards.root(FIX_IS_GONE) == ""
        assert afterwards.left_behind() == []
        assert afterwards.works()


def test_a_reverted_vendor_fix_loses_no_order(lab):
    rule, count = "package_firewalld_installed", "ls /srv/orders | wc -l"
    before = int(lab.root(count))
    ended = forge("remediate", "--no-model", "--json", tailoring=lab.tailoring(rule))

    assert "app URL failed" in ended.json["rules"][rule]["reason"]
    assert int(lab.root(count)) > before + 10
    assert (lab.losses(), lab.differences()) == ([], [])


def test_what_may_be_someone_elses_is_named_everywhere_and_a_leftover_is_not_fixed(lab, server):
    own = "/etc/ssh/sshd_config.d/00-root.conf"
    by_service = "systemd-run --wait sh -c 'echo notice >> /etc/issue'"
    ended = run_with(
        *(lab, server, f"{SOUND_FIX}; {by_service}; {PAUSE}", REVERT),
        during=lambda: lab.root("echo '192.0.2.9 printer' >> /etc/hosts"),
        later=lambda: lab.root(f"sed -i 's/$/ # as agreed/' {own}") or None,
    )
    forge("report", "--output", "report.html")

    named = {notice["path"]: notice for notice in ended.json["copies"]}
    assert {path: notice["left"] for path, notice in named.items()} == {
        "/etc/hosts": True,
        "/etc/issue": False,
        own: True,
    }
    copy = named["/etc/issue"]["copy"]
    assert lab.root(f"grep -lx notice /etc/issue {copy}") == f"{copy}\n"
    assert lab.holds("grep printer /etc/hosts")
    assert "denied" in lab.root(f"runuser -u admin -- cat {copy} 2>&1; true")
    with opened("report.html") as page:
        for shown in (ended.stderr, page.inner_text("#copies")):
            assert [word for word in (own, "/etc/hosts", copy) if word not in shown] == []
    assert (ended.outcomes, lab.scan(RULE)) == ({RULE: "reverted"}, {RULE: "pass"})
    assert own in ended.json["rules"][RULE]["reason"]


def test_a_deep_path_a_unit_and_a_package_that_cannot_come_back_hold_nothing_else_up(lab, server):
    descend = "for n in $(seq 20); do mkdir -p {0}; cd {0}; done".format("d" * 250)
    lab.root(
        f"cd /home/admin; {descend}; touch deep; mv /opt/lab/repo /opt/lab/away; touch /run/once;"
        "printf '[Service]\\nExecStartPre=rm /run/once\\nExecStart=tail -f /dev/null\\n' "
        "> /etc/systemd/system/fragile.service; systemctl start fragile"
    )
    fix = f"""{SOUND_FIX}; dnf remove -y tuned; chmod -R go= /home/admin
    systemctl stop fragile nginx; cd /home/admin; {descend}; touch deeper"""
    ended = run_with(lab, server, fix, REVERT)

    assert (ended.status, ended.outcomes) == (3, {RULE: "deferred"})
    assert "Still different: fragile.service." in ended.stderr
    assert lab.works()
    assert lab.root(f"cd /home/admin; {descend}; stat -c %n:%a *") == "deep:644\n"
    assert (
        lab.root("rpm -qa --qf '%{NAME} ' tuned; ls /etc/ssh/sshd_config.d")
        == "tuned 50-redhat.conf\n"
    )
    lab.root("rm -r /home/admin/dddd*")


def test_doctor_and_the_dry_run_tell_whether_there_is_room(lab, server):
    settings = {"tailoring": lab.tailoring(RULE), "llm_base_url": server.url}
    assert "There is room. A checkpoint needs" in forge("remediate", "--dry-run", **settings).stderr
    lab.root("mkdir /var/lib/gemma-forge; mount -t tmpfs -o size=50M none /var/lib/gemma-forge")
    dry, doctor = forge("remediate", "--dry-run", **settings), forge("doctor", **settings)
    lab.root("umount /var/lib/gemma-forge; rmdir /var/lib/gemma-forge")

    for said in (dry.stderr, doctor.stdout):
        assert "MB of free space in /var/lib/gemma-forge, which has 50 MB" in said
    assert (dry.status, doctor.status) == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("state_dir", ["state", "another controller"])
def test_a_change_that_the_first_release_kept_is_undone_with_no_loss(lab, server, state_dir):
    """That release lists all that moved before the verdict as the change's."""
    released = released_command("abbff4d")
    others(lab, "setup")
    # Beside a fix that installs a package, nothing tells whose the other packages and /usr are.
    names = [name for name in WORK if not name.startswith(("root installs", "a site is"))]
    work = (lambda when=when: others(lab, when, names) for when in ("during", "later"))
    fix = FIX.replace("useradd --system scanner; ", "").replace("/draft/*", "/.profile")
    ended = run_with(lab, server, fix, KEEP, *work, command=released)
    assert ended.outcomes == {RULE: "fixed"}
    assert '"format": 1' in lab.root("cat /var/lib/gemma-forge/kept.json")
    lab.root("useradd -m latecomer; echo 'alias l=ls' >> /home/admin/.bashrc")

    undone = forge("undo", state_dir=state_dir)

    assert undone.status == 0
    assert "did not record who wrote it" in undone.stderr
    assert [name for name in names if not is_whole(lab, name)] == []
    assert lab.root(FIX_IS_GONE) == ""
    assert lab.root("id -un latecomer; grep -c l=ls /home/admin/.bashrc") == "latecomer\n2\n"
