"""Healthy hosts with banners, odd file names and an app's secrets."""

from pathlib import Path

import pytest

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import TakeCheckpoint
from gemma_forge.remote import claiming
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings
from tests.support.browser import opened
from tests.support.cli import Ended, forge
from tests.support.one_rule import RULE, SOUND_FIX, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, call, last_message, script, select

pytestmark = pytest.mark.lab

SPELLED = r"/etc/ssh/caf\udce9.conf"


@pytest.mark.parametrize(
    "profile",
    [
        "printf 'Authorized use only'",
        r"printf 'Acc\xe8s\r\nr\xe9serv\xe9\r' >&2",
        "head -c 3000000 /dev/zero | tr '\\0' x; set -x",
    ],
    ids=["open line", "CRLF and Latin-1 on stderr", "flood and trace"],
)
def test_what_a_login_prints_does_not_make_the_host_unhealthy(lab, server, profile):
    lab.root(
        f"cat > ~admin/.bashrc <<'END'\n{profile}\nEND\n"
        r"printf 'Acc\xe8s' > /etc/banner;"
        "echo 'Banner /etc/banner' > /etc/ssh/sshd_config.d/0.conf;"
        "systemctl reload sshd"
    )
    for sudoers in ("true", "rm /etc/sudoers.d/90-cloud-init-users"):  # then sudo asks each time
        lab.root(sudoers)
        said = forge("doctor", llm_base_url=server.url).stdout
        assert "ok       sudo: It works, and so does the password." in said
        assert "ok       health: Passed: ssh login and sudo, app URL." in said


async def test_a_fix_replaces_a_whole_line_that_has_a_latin_1_comment(lab):
    lab.root(r"printf 'delay 1 # r\xe9duit\n' > /etc/site.conf")
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        await host.run_fix("sed -i 's/^delay.*/delay 4/' /etc/site.conf", FixSource.VENDOR)
        assert lab.root("cat -v /etc/site.conf").strip() == "delay 4"


def test_a_latin_1_file_that_the_scanner_cannot_read_is_not_blamed_on_the_content(lab):
    lab.root(r"printf '# r\xe9duit\n' >> /etc/login.defs")
    ended = forge("scan", tailoring=lab.tailoring("accounts_logon_fail_delay"))
    assert "another platform" not in ended.stderr
    assert "the scanner cannot read /etc/login.defs:" in ended.stdout
    assert ended.stdout.endswith("\n1 error\n")


@pytest.mark.slow(minutes=0.6)
def test_a_file_name_that_is_not_utf_8_from_the_fix_to_its_undo(lab, server):
    fix = r"echo bonjour > /etc/ssh/caf$'\xe9'.conf"
    server.play(
        architect=[select(RULE), select(RULE), FINISH],
        worker=[script(f"{fix}; systemctl stop nginx"), script(f"{fix}; {SOUND_FIX}")],
        auditor=[CHECK, call("revert_last_fix", reason="nginx is down"), CHECK, KEEP],
    )
    assert Ended(remediate(lab, server, approving=True)).outcomes == {RULE: "fixed"}
    assert SPELLED in last_message(server.requests["auditor"][-1])

    forge("report", "--output", "report.html")
    with opened("report.html") as page:
        page.fill("#search", "+bonjour")
        page.get_by_role("button", name="Disable SSH Root Login").click()
        assert SPELLED in page.inner_text(".attempts")
    assert Ended(remediate(lab, server, "--resume", approving=True)).outcomes == {RULE: "fixed"}
    assert Ended(remediate(lab, server)).json["status"] == "complete"
    assert forge("undo").status == 0
    assert lab.differences() == []


def test_an_apps_secrets_reach_no_prompt_record_or_report(lab, server):
    files = ("/etc/sysconfig/app", "/etc/app.env", "/etc/.env.production")
    lab.root(
        f"echo 'export SECRET_KEY=leaked' > {files[0]}; echo A=leaked | tee {' '.join(files[1:])}"
    )
    server.play(
        architect=[select(RULE), FINISH],
        worker=[
            *(call("inspect_host", what="file", name=name) for name in files),
            script(f"{SOUND_FIX}; echo B=1 | tee -a {' '.join(files)}; cat {files[0]}"),
        ],
        auditor=[CHECK, KEEP],
    )
    ended = Ended(remediate(lab, server, approving=True))
    forge("report", "--output", "state/report.html")

    stored = "".join(path.read_text("latin-1") for path in Path("state").iterdir())
    assert ended.outcomes == {RULE: "fixed"}
    assert " export SECRET_KEY=[secret]" in Path("state/report.html").read_text()
    assert "leaked" not in f"{server.requests}{ended.stdout}{ended.stderr}{stored}"
