"""`blame` on the lab: its twin, the real undo inside it, and the `undo` that it prints."""

import shlex
from pathlib import Path

import pytest

from gemma_forge.site import waivers
from tests.support import releases, small_content
from tests.support.changes import keep
from tests.support.cli import forge

pytestmark = pytest.mark.lab

STORE = "find /var/lib/gemma-forge -type f -printf '%p %s\\n' | sort"


def blame(command, **settings):
    return forge("blame", "--check", command, "--json", **settings)


@pytest.mark.slow(minutes=5)
async def test_the_printed_undo_mends_a_command_that_two_fixes_break(lab):
    lab.root("mkdir /etc/demo; cd /etc/demo; echo lax > mode; echo data > table")
    await keep(
        {"strict": "echo strict > /etc/demo/mode", "harmless": "echo on > /etc/demo/other"},
        {"moved": "mv /etc/demo/table /etc/demo/table.off"},
        {"builds_on_strict": "sed -i s/strict/strict,loud/ /etc/demo/mode"},
    )
    command = "grep -x lax etc/demo/mode && cat /etc/demo/table && touch /etc/demo/ran # s3cret"
    before = lab.fingerprint(), lab.root(STORE)

    ended = blame(command)

    rules = ["builds_on_strict", "moved", "strict"]
    assert (ended.status, ended.json["status"], ended.json["rules"]) == (0, "found", rules)
    assert (lab.fingerprint(), lab.root(STORE)) == before
    assert lab.left_behind() == ["/var/lib/gemma-forge"]
    stored = b"".join(path.read_bytes() for path in Path().glob("state/*") if path.is_file())
    assert b"s3cret" not in stored + ended.stdout.encode()
    Path("waivers.yaml").write_text(ended.json["waivers"])
    assert [waiver.name for waiver in waivers.read(Path("waivers.yaml"))] == rules

    [undo] = ended.json["undo"]
    assert not lab.holds(f"cd /; {command}")
    assert forge(*shlex.split(undo)[1:]).status == 0
    assert lab.holds(f"cd /; {command}")
    assert lab.root("cat /etc/demo/other") == "on\n"


@pytest.mark.slow(minutes=4)
@pytest.mark.parametrize("release", ["abbff4d", "291f9d2"])
def test_one_fix_of_a_batch_that_a_release_has_kept_is_named(lab, release):
    releases.load_record(releases.FOLDER / release / "record.sql")
    releases.put_on(lab, release)
    command = "! grep -q 'first on' /etc/site/shared.conf && grep 'second on' /etc/site/shared.conf"
    only_first = command.partition(" && ")[0]

    ended = forge("blame", "--check", only_first, content=small_content.BENCHMARK)

    assert ended.status == 0
    assert "\ngemma-forge undo --rule first\n" in ended.stdout
    assert forge("undo", "--rule", "first", content=small_content.BENCHMARK).status == 0
    assert lab.holds(command)


@pytest.mark.slow(minutes=3)
async def test_a_command_that_no_undo_mends_gets_the_fixes_that_a_twin_cannot_clear(lab):
    await keep({"edited": "echo on > /etc/edited", "sysctl_kernel_demo": "echo 1 > /etc/kernel1"})
    lab.root("echo mine > /etc/edited")
    Path("site.yaml").write_text("job_seconds: 1\n")

    hanging = blame("sleep 600", site="site.yaml")
    assert (hanging.status, hanging.json["status"], hanging.json["rules"]) == (1, "still_fails", [])
    assert "no end within 1 s" in hanging.json["failure"]
    assert hanging.json["not_cleared"] == {
        "edited": "The fix's own lines in /etc/edited have been edited.",
        "sysctl_kernel_demo": "A twin has no kernel of its own.",
    }

    fatal = forge("blame", "--check", "systemctl poweroff --force; sleep 20")
    assert fatal.status == 1
    assert "The twin did not survive it" in fatal.stdout
    assert lab.works()

    sound = blame("true")
    assert (sound.status, sound.json["status"], sound.json["rules"]) == (0, "already_succeeds", [])


async def test_it_says_why_it_cannot_begin(lab):
    assert blame(" ").status == 2
    untouched = blame("false")
    assert (untouched.status, untouched.json["status"]) == (1, "nothing_kept")

    await keep({"plain": "echo on > /etc/plain"})
    lab.root("mv /usr/bin/systemd-nspawn /usr/bin/systemd-nspawn.off")
    ended = blame("false")
    lab.root("mv /usr/bin/systemd-nspawn.off /usr/bin/systemd-nspawn")

    assert (ended.status, ended.json["status"]) == (1, "failed")
    assert "dnf install systemd-container" in ended.stderr
    assert "--no-rehearsal" not in ended.stderr
    assert forge("undo").status == 0
