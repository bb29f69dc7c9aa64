"""An undo after the host has moved on: with the real rpm, and the real semodule."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import releases, small_content
from tests.support.changes import RUN, keep
from tests.support.cli import forge, recorded, released_command

pytestmark = pytest.mark.lab

SET_UP = Path(__file__).with_name("managers.sh").read_text()
CLEAN_UP = """
rpm -qa 'demo*' | xargs -r rpm -e
rm -rf /opt/managers /usr/local/sbin/{dnf,dconf,add-fcontext} /{etc,usr/lib}/demo*
rm -rf /etc/selinux/targeted /var/lib/selinux/*
"""
INSTALL = "dnf install -y demo"
PUBLISH = "cp /opt/managers/all/demo-2.rpm /opt/managers/repo/"
UPDATE = f"{PUBLISH}; dnf upgrade -y demo"
AUDIT = "sed -i 's/audit = off/audit = on/' /etc/demo/settings"
PLAIN = "echo on > /etc/plain"
SEMODULE = "cd /opt/managers; semodule -s targeted"
POLICY = "cat /etc/selinux/targeted/policy/policy.* | sha256sum"
LABELS = "grep -o '^/[a-z]*' /etc/selinux/targeted/contexts/files/file_contexts.local"
STORE = "find /var/lib/gemma-forge* -printf '%p %s %T@\\n'"
KEEP_WITH_A_RELEASE = f"""
import asyncio, sys
from gemma_forge.settings import load_settings
from gemma_forge.target.host import Host
from gemma_forge.target.replies import Fix, Label

async def keep(script):
    async with Host(load_settings()) as host:
        await host.claim(print)
        await host.checkpoint()
        assert (await host.run_fix(script, vendors=True)).status == 0
        fix = Fix(change=1, rule_ids=("rule",), script=script)
        await host.keep(Label(run_id="{RUN}", boot=host.boot, fixes=[fix]))

asyncio.run(keep(sys.argv[1]))
"""


@pytest.fixture
def lab(lab):
    lab.root(SET_UP)
    yield lab
    lab.root(CLEAN_UP)


def demo(lab):
    """The installed packages, and every file of theirs that is there."""
    files = "find /etc/demo /usr/lib/demo -type f -printf '%f\\n' 2>/dev/null | sort"
    return lab.root(f"rpm -qa --qf '%{{NAME}}-%{{VERSION}}\\n' 'demo*' | sort; {files}").split()


def undone_rules():
    statement = "SELECT value FROM events, json_each(data, '$.rules') WHERE kind = 'undo'"
    return sorted(rule for (rule,) in recorded(statement))


def rows(dry, label):
    return [line[11:] for line in dry.stdout.splitlines() if line.startswith(label)]


def named_by_the_undo():
    listed = recorded("SELECT json_extract(data, '$.copies') FROM events WHERE kind = 'copy'")
    return {notice["path"] for (notices,) in listed for notice in json.loads(notices)}


async def test_a_package_that_was_updated_since_is_removed_by_name(lab):
    before = lab.fingerprint()
    await keep({"package": INSTALL, "plain": PLAIN}, {"audit": AUDIT})
    lab.root(UPDATE)

    assert forge("undo").status == 0

    assert (demo(lab), undone_rules()) == ([], ["audit", "package", "plain"])
    lab.root("rm /opt/managers/repo/demo-2.rpm")
    assert lab.fingerprint() == before


async def test_a_later_selinux_module_stays_and_the_fixes_go_through_semodule(lab):
    lab.root(f"{SEMODULE} -i later.cil")
    wanted = lab.root(POLICY)
    lab.root(f"{SEMODULE} -r later")
    await keep(
        {"module": f"{SEMODULE} -i fixed.cil", "label": "add-fcontext /fixed"},
        {"removal": f"{SEMODULE} -r old"},
    )
    lab.root(f"{SEMODULE} -i later.cil; add-fcontext /later")

    assert forge("undo", "--rule", "label").status == 0
    assert lab.root(f"{LABELS}; {SEMODULE} -l").split() == ["/later", "base", "fixed", "later"]
    assert forge("undo", RUN).status == 0

    assert lab.root(f"{LABELS}; {SEMODULE} -l").split() == ["/later", "base", "later", "old"]
    assert lab.root(f"ls /var/lib/selinux/targeted | grep -v LOCK; {POLICY}") == f"active\n{wanted}"


async def test_a_new_file_under_the_old_name_of_a_renamed_one_gets_advice_that_works(lab):
    lab.root("echo first > /etc/moved")
    await keep({"a": "mv /etc/moved /etc/moved.off"})
    lab.root("echo second > /etc/moved")
    assert "/etc/moved has been replaced. Delete it" in forge("undo", "--dry-run").stdout
    lab.root("rm /etc/moved")
    assert forge("undo").status == 0
    assert lab.root("cat /etc/moved*") == "first\n"


async def test_rules_in_conflict_stay_whole_with_advice_that_works_and_the_rest_go(lab):
    lab.root("printf 'a = 0\\nb = 0\\n' > /etc/shared; printf '\\0' > /etc/binary")
    scripts = {
        "a": "sed -i 's/a = 0/a = 1/' /etc/shared; echo a > /etc/beside-a",
        "b": "sed -i 's/b = 0/b = 1/' /etc/shared",
        "binary": "printf '\\0fixed' > /etc/binary",
        "package": INSTALL,
    }
    await keep(scripts, {"plain": PLAIN})
    lab.root("sed -i 's/a = 1/a = 2/' /etc/shared; printf '\\0mine' > /etc/binary")
    lab.root("dnf install -y demo-user")
    before = lab.fingerprint(), lab.root(STORE)

    dry = forge("undo", "--dry-run")
    assert (dry.status, lab.fingerprint(), lab.root(STORE)) == (0, *before)
    assert recorded("SELECT * FROM runs") == recorded("SELECT * FROM events") == []
    shown = {line.split(":")[0] for line in dry.stdout.splitlines() if line.startswith("would")}
    assert shown == {
        *("would go   b", "would go   plain"),
        *("would stay a", "would stay binary", "would stay package"),
    }

    ended = forge("undo")
    assert (ended.status, undone_rules()) == (1, ["b", "plain"])
    assert lab.root("cat /etc/shared /etc/beside-a; ls /etc/plain 2>&-; :") == "a = 2\nb = 0\na\n"
    stays = [line[11:] for line in dry.stdout.splitlines() if line.startswith("would stay")]
    assert all(line in ended.stderr for line in stays)
    assert "demo, which is now required by demo-user-1-1.noarch" in ended.stderr

    commands = {line.split(":")[0]: line.split("`")[1] for line in stays}
    assert lab.root(f"{commands['a']} | grep '^[<>]'") == "< a = 1\n> a = 2\n"
    lab.root(f"sed -i 's/a = 2/a = 1/' /etc/shared; {commands['binary']}")
    lab.root(f"rpm -e demo-user; {commands['package']}")  # the real dnf removes both
    assert forge("undo", RUN).status == 0
    assert lab.root("cat /etc/{shared,binary}; rm /etc/{shared,binary}") == "a = 0\nb = 0\n\0"
    assert lab.left_behind() == []


@pytest.mark.slow
async def test_a_removed_package_comes_back_in_todays_version_with_the_sites_settings(lab):
    lab.root(f"{INSTALL}; echo 'site = 1' >> /etc/demo/settings")
    await keep({"removal": "dnf remove -y demo"})
    lab.root(f"{PUBLISH}; dnf install -y fapolicyd")  # so no saved database lists this host

    assert forge("undo").status == 0

    assert demo(lab) == ["demo-2", "defaults", "only-in-2", "program", "settings"]
    assert lab.root("rpm -V demo | awk '{ print $NF }'; tail -1 /etc/demo/settings").split(
        "\n"
    ) == [*("/etc/demo/settings", "site = 1", "")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fix", "since", "version"),
    [
        ("dnf remove -y demo", UPDATE, 2),
        ("echo 'level = 9' > /usr/lib/demo/defaults; chmod 600 /usr/lib/demo/program", UPDATE, 2),
        (UPDATE, "dnf install -y fapolicyd", 1),
    ],
    ids=["installed again", "edits wiped out", "updated by the fix"],
)
async def test_a_package_is_whole_after_the_undo(lab, fix, since, version):
    lab.root(INSTALL)
    await keep({"rule": fix})
    lab.root(since)

    assert forge("undo").status == 0

    assert demo(lab) == [f"demo-{version}", "defaults", f"only-in-{version}", "program", "settings"]
    assert lab.holds("rpm -V demo")


@pytest.mark.slow
async def test_what_a_person_added_to_an_updated_packages_settings_is_saved_and_named(lab):
    await keep({"package": INSTALL})
    lab.root(f"echo 'mine = 1' >> /etc/demo/settings; {UPDATE}")
    ended = forge("undo")
    assert (ended.status, demo(lab)) == (0, ["settings.rpmsave"])
    assert "/etc/demo/settings.rpmsave" in ended.stderr
    assert lab.root("cat /etc/demo/*") == "name = demo\naudit = off\nmine = 1\n"


@pytest.mark.slow
async def test_a_package_that_another_fix_of_the_batch_needs_is_named_and_goes_with_that(lab):
    await keep({"package": INSTALL, "user": "dnf install -y demo-user"})
    assert "left over  demo: another" in forge("undo", "--dry-run", "--rule", "package").stdout
    assert "demo: another package or fix needs" in forge("undo", "--rule", "package").stderr
    lab.root(UPDATE)
    assert (forge("undo", RUN).status, demo(lab)) == (0, [])


@pytest.mark.slow
async def test_fixes_that_a_manager_fails_to_take_back_hold_no_other_up(lab):
    lab.root(INSTALL)
    await keep({"module": f"{SEMODULE} -i fixed.cil", "gone": "dnf remove -y demo", "plain": PLAIN})
    lab.root(f"{SEMODULE} -i leaning.cil; rm repo/*; dnf install -y fapolicyd")
    policy = lab.root(POLICY)

    ended = forge("undo")

    assert (ended.status, undone_rules(), demo(lab)) == (1, ["plain"], [])
    assert "gone: dnf could not install demo." in ended.stderr
    assert "module: Without the fix, the host cannot rebuild the SELinux policy" in ended.stderr
    assert "leaning" in ended.stderr
    assert lab.root(f"{POLICY}; {SEMODULE} -l") == f"{policy}base\nfixed\nleaning\nold\n"


@pytest.mark.slow
async def test_a_generated_file_is_made_anew_from_the_sources_that_stay(lab):
    add = "echo {0} > /etc/dconf/db/site.d/{0}; dconf update".format
    lab.root("mkdir -p /etc/dconf/db/site.d")
    await keep({"desktop": add("fixed")})
    lab.root(add("later"))
    assert forge("undo").status == 0
    assert lab.root("zcat < /etc/dconf/db/site") == "later\n"


@pytest.mark.slow
async def test_a_kernel_that_was_installed_since_loses_the_fixes_arguments_too(lab):
    edit = "sed -i '/^options/ {}' /boot/loader/entries/*".format
    lab.root(
        "mkdir -p /boot/loader/entries; echo 'options ro pti=off' > /boot/loader/entries/1.conf"
    )
    await keep({"pti": edit("s/pti=off/pti=on/")}, {"audit": edit("s/$/ audit=1/")})
    lab.root("cd /boot/loader/entries; sed 's/$/ quiet/' 1.conf > 2.conf")
    await keep({"vsyscall": edit("s/$/ vsyscall=none/")})
    assert forge("undo").status == 0
    assert (
        lab.root("cat /boot/loader/entries/*") == "options ro pti=off\noptions ro quiet pti=off\n"
    )


@pytest.mark.slow
async def test_a_package_whose_scriptlets_bring_its_files_goes_after_an_update_too(lab):
    """So it is with the lab's own packages."""
    before = lab.fingerprint()
    await keep({"package": "dnf install -y s-nail"})
    lab.root("cd /usr/bin; cp /usr/bin/true new; mv new s-nail; dnf install -y fapolicyd")
    assert forge("undo").status == 0
    lab.root("dnf remove -y fapolicyd; rmdir /etc/fapolicyd")
    assert lab.fingerprint() == before
    assert lab.holds("dpkg --audit; apt-get check; dnf install -y s-nail; test -x /usr/bin/s-nail")


@pytest.mark.slow
@pytest.mark.parametrize(("release", "store_format"), [("abbff4d", 1), ("291f9d2", 2)])
def test_what_a_release_kept_goes_through_the_managers_too(lab, release, store_format):
    released_command(release)
    fix = f"{INSTALL}; {AUDIT}; {SEMODULE} -i fixed.cil -r old; add-fcontext /fixed"
    subprocess.run([sys.executable, "-c", KEEP_WITH_A_RELEASE, fix], check=True)
    assert f'"format": {store_format}' in lab.root("cat /var/lib/gemma-forge/kept.json")
    lab.root(f"{UPDATE}; {SEMODULE} -i later.cil; add-fcontext /later")

    assert forge("undo").status == 0

    assert demo(lab) == []
    assert lab.root(f"{LABELS}; {SEMODULE} -l").split() == ["/later", "base", "later", "old"]


@pytest.mark.slow
def test_a_conflict_in_a_batch_of_the_first_release_holds_only_those_that_share_its_file(lab):
    batch = releases.printed_by("abbff4d")["runs"]["runs"][0]["run_id"]
    releases.load_record(releases.FOLDER / "abbff4d/record.sql")
    releases.put_on(lab, "abbff4d")
    before = undone_rules()
    lab.root("sed -i 's/first on/first mine/' /etc/site/shared.conf")

    ended = forge("undo", batch, content=small_content.BENCHMARK)

    assert (ended.status, set(undone_rules()) - set(before)) == (1, {"alone"})
    assert "Applying" not in ended.stderr
    assert lab.root("cat /etc/site/shared.conf") == "first mine\nsecond on\n"
    assert not lab.holds("test -e /etc/site/alone.conf")


async def test_a_dry_run_names_what_is_left_over_or_in_doubt_as_the_undo_does(lab):
    script = """
        echo fixed | tee /opt/managers/own /var/log/demo.log > /var/tmp/demo
        systemd-run --wait sh -c 'echo fixed > /etc/demo-by-service'
        touch /run/demo-paused; until rm /run/demo-go; do sleep 0.1; done
    """
    others = """
        timeout 60 sh -c 'until rm /run/demo-paused; do sleep 0.1; done'
        echo mine | tee /etc/demo-one > /etc/demo-two; touch /run/demo-go
    """
    lab.root("echo old > /var/log/demo.log")
    await asyncio.gather(
        keep({"rule": f"rm /var/log/demo.log; {script}"}), asyncio.to_thread(lab.root, others)
    )
    lab.root("echo mine | tee /opt/managers/own /var/log/demo.log > /var/tmp/demo")

    dry = forge("undo", "--dry-run")
    assert forge("undo").status == 0
    lab.root("rm -f /var/log/demo.log /var/tmp/demo")

    shown = " ".join(rows(dry, ("left over", "in doubt")))
    paths = {word.rstrip(",.:") for word in shown.split() if word.startswith("/")}
    assert paths == {"/opt/managers/own", "/etc/demo-by-service", "/etc/demo-one", "/etc/demo-two"}
    assert paths == named_by_the_undo()


@pytest.mark.parametrize(
    "use",
    [
        "rpm -q demo",
        pytest.param(AUDIT.replace("/demo/", "/dem?/"), marks=pytest.mark.slow),
        pytest.param("cd /etc/dem?; echo on > extra", marks=pytest.mark.slow),
    ],
    ids=["names it", "edits its file", "adds to its folder"],
)
async def test_a_rule_that_stays_holds_the_fix_whose_package_it_needs(lab, use):
    job = f"{use}; echo '0 5' > /etc/job\n# s-nail is not needed"
    await keep({"package": INSTALL, "mail": "dnf install -y s-nail"}, {"job": job, "plain": PLAIN})
    lab.root("echo '0 6' > /etc/job")

    dry, ended = forge("undo", "--dry-run"), forge("undo")

    _, package = rows(dry, "would stay")
    assert package.startswith("package: The fix installed demo, which the fix of job needs.")
    assert package in ended.stderr
    assert (ended.status, undone_rules(), demo(lab)[0]) == (1, ["mail", "plain"], "demo-1")
    lab.root("echo '0 5' > /etc/job")
    assert (forge("undo").status, demo(lab)) == (0, [])


@pytest.mark.slow(minutes=1)
def test_aide_stays_for_its_cron_job_and_no_cache_of_the_package_manager_is_named(lab, monkeypatch):
    others = ["package_postfix_installed", "package_rng-tools_installed"]
    rules = ["package_aide_installed", "aide_scan_notification", *others]
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*rules))
    assert forge("remediate", "--no-model", "--json").outcomes == dict.fromkeys(rules, "fixed")
    assert rows(forge("undo", "--dry-run"), "left over") == []
    lab.root("sed -i '/aide/ s/^0 5/0 6/' /etc/crontab")

    ended = forge("undo")

    assert "package_aide_installed: The fix installed aide, which the fix of aide_" in ended.stderr
    assert (undone_rules(), lab.holds("test -x /usr/sbin/aide")) == (others, True)
    lab.root("sed -i '/aide/ s/^0 6/0 5/' /etc/crontab")
    assert (forge("undo").status, lab.holds("rpm -q aide")) == (0, False)
