"""The commands of each guide work on the lab, and still print what the guide shows.

A tailoring cuts the profile to the rules that the guides name, and DISA's STIG is a made-up one.
"""

import configparser
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, forge
from tests.support.fleet import host_variables
from tests.support.guides import GUIDES, ROOT, Reader, steps_of
from tests.support.scripted import KEEP, VENDOR, call, last_message, select
from tests.support.stig import whole_manual

FIRST, STAYING = GUIDES / "first-inspection.md", GUIDES / "staying-compliant.md"
TUNING = GUIDES / "tuning-the-agents.md"
RULES = ("accounts_tmout", "accounts_logon_fail_delay")
NEEDS_THE_SITE = "postfix_client_configure_mail_alias"
BREAKS_THE_JOB, TUNED_RULE = "no_shelllogin_for_systemaccounts", "enable_authselect"
TUNED_REASON = "fix.sh: line 7: authselect: command not found"
NIGHTLY_JOB = """
usermod -s /bin/bash postgres
echo '10 2 * * * root su - postgres -c true' >/etc/cron.d/pg-nightly
"""
DRIFT = "sed -i 's/^FAIL_DELAY.*/FAIL_DELAY 1/' /etc/login.defs; useradd contractor"
USERS = "lived-in-analyst lived-in-developer"  # they keep adding SSH keys, and each one is drift
INSTALLING = ("make install", ". .venv/bin/activate", "pipx install")


def is_done(_):
    """Stand in for a command whose work the test has done by other means."""


@pytest.fixture
def reader(changed_lab, monkeypatch):
    """A reader for whom `admin@web1` is the lab, and who has installed the product."""
    monkeypatch.delenv("FORGE_TARGET")
    words = {"admin@web1": changed_lab.environment["FORGE_TARGET"]}
    reader = Reader(dict.fromkeys((*INSTALLING, "gemma-forge lab up"), is_done), words)
    reader.environment["PATH"] = f"{COMMAND.parent}:{os.environ['PATH']}"
    return reader


def prepare_first_inspection(lab, monkeypatch, *more_rules):
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*RULES, NEEDS_THE_SITE, *more_rules))
    download_stig(9)


def download_stig(release):
    with zipfile.ZipFile(f"U_RHEL_9_V2R{release}_STIG.zip", "w") as archive:
        archive.write(whole_manual("U_RHEL_9_STIG_Manual-xccdf.xml", release))


def run_the_timers_service(reader, command):
    """Stand in for systemd: run the installed service's command, in the service's folder."""
    home, (name, instance) = reader.environment["HOME"], command.split()[-1].split("@")
    units = Path(home, ".config/systemd/user")
    assert (units / f"{name}@.timer").exists()
    unit = configparser.ConfigParser(interpolation=None)
    written = (units / f"{name}@.service").read_text()
    unit.read_string(written.replace("%h", home).replace("%i", instance.removesuffix(".timer")))
    reader.run(f"cd {unit['Service']['WorkingDirectory']}; {unit['Service']['ExecStart']}")


@pytest.mark.lab
@pytest.mark.slow(minutes=4)
def test_a_first_inspection_and_staying_compliant(
    reader, changed_lab, monkeypatch, tmp_path_factory
):
    lab = changed_lab
    prepare_first_inspection(lab, monkeypatch)

    # Finding a fix that breaks a job takes many boots, so only the next test has that job.
    reader.follow(FIRST, unchecked=(BREAKS_THE_JOB, "pg-nightly"))

    assert lab.scan(*RULES) == dict.fromkeys(RULES, "pass")
    assert lab.holds("grep ^root:.*ops@site.example /etc/aliases")

    Path("infra").symlink_to(ROOT / "infra")
    Path("host_vars").mkdir()  # The fleet's other host is the same lab, which needs no fix.
    Path("host_vars/web2.json").write_text(json.dumps(host_variables(lab)))
    reader.environment["HOME"] = str(Path("home").resolve())
    # A socket's path in that home would be too long.
    reader.environment["ANSIBLE_SSH_CONTROL_PATH_DIR"] = str(tmp_path_factory.mktemp("ssh"))
    reader.stand_ins["systemctl --user enable"] = lambda line: run_the_timers_service(reader, line)
    reader.stand_ins["loginctl enable-linger"] = is_done
    situations = {
        "See what has drifted": lambda: lab.root(f"systemctl stop {USERS}; {DRIFT}"),
        "When DISA publishes a new release": lambda: download_stig(10),
    }

    reader.follow(STAYING, situations)
    lab.root(f"systemctl start {USERS}")

    assert lab.scan(*RULES) == {"accounts_tmout": "fail", "accounts_logon_fail_delay": "pass"}
    assert [path.suffix for path in Path("packages").iterdir()] == [".zip"]


@pytest.mark.lab
@pytest.mark.slow(minutes=2)
@pytest.mark.parametrize("source", ["clone", "wheel"])
def test_a_new_user_installs_and_signs_a_package(source, reader, changed_lab, monkeypatch):
    uv = shutil.which("uv") or ROOT / ".tools/bin/uv"
    reader.environment["PATH"] = os.pathsep.join(
        folder for folder in os.get_exec_path() if not Path(folder, "gemma-forge").exists()
    )
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    if source == "clone":
        subprocess.run(["git", "clone", "--quiet", ROOT, "clone"], check=True)
        monkeypatch.chdir("clone")
        reader.stand_ins |= {"make install": reader.run, ". .venv/bin/activate": reader.source}
    else:
        subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", ".", ROOT], check=True)
        monkeypatch.setenv("PIPX_HOME", str(Path("pipx").resolve()))
        monkeypatch.setenv("PIPX_BIN_DIR", str(Path("bin").resolve()))
        monkeypatch.setenv("PIPX_MAN_DIR", str(Path("man").resolve()))
        reader.environment["PATH"] += f":{Path('bin').resolve()}"
        with_pipx = shlex.join(map(str, (uv, "tool", "run", "--python", sys.executable)))
        reader.stand_ins["pipx install"] = lambda line: reader.run(f"{with_pipx} {line}")
    prepare_first_inspection(changed_lab, monkeypatch, BREAKS_THE_JOB)
    assert changed_lab.succeeds(NIGHTLY_JOB)

    reader.follow(FIRST)

    assert changed_lab.holds("su - postgres -c true")
    assert str(Path.cwd()) in reader.run("command -v gemma-forge")


def play_the_guides_model(server):
    """Repeat what the guide's model decided, with and without the guide's instructions."""
    reasons = []  # the Auditor's, which the Architect repeats

    def defer(_):
        return call("defer_rule", rule_id=TUNED_RULE, reason=reasons[-1])

    def auditor(request):
        if "fixed nothing.\n" not in last_message(request):
            return KEEP
        is_tuned = "copy that error" in request["messages"][0]["content"]
        reasons.append(TUNED_REASON if is_tuned else "The change fixed nothing.")
        return call("revert_last_fix", reason=reasons[-1])

    server.pages["/v1/models"] = {"data": [{"id": "SmolLM3-3B-Q4_0"}]}
    server.play(architect=[select(TUNED_RULE), defer] * 2, worker=[VENDOR], auditor=[auditor])


@pytest.mark.lab
@pytest.mark.slow(minutes=2)
def test_tuning_the_agents(reader, changed_lab, server, monkeypatch):
    play_the_guides_model(server)
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    monkeypatch.setenv("FORGE_TARGET", changed_lab.environment["FORGE_TARGET"])
    monkeypatch.setenv("FORGE_TAILORING", changed_lab.tailoring(TUNED_RULE))
    reader.stand_ins["gemma-forge lab reset"] = is_done  # a reverted fix leaves nothing to reset
    with contextlib.ExitStack() as second_terminal:
        addresses = []

        def start_the_view(command):
            argv = [COMMAND, *command.split()[1:]]
            view = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)
            second_terminal.enter_context(view)
            second_terminal.callback(view.terminate)
            addresses.append(view.stdout.readline().strip())

        reader.stand_ins["gemma-forge view"] = start_the_view

        reader.follow(TUNING)

        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor)
        latest = forge("runs", "--json").json["runs"][-1]["run_id"]
        address = urllib.parse.urlsplit(addresses[0])._replace(path=f"/runs/{latest}").geturl()
        with browser.open(address) as page:
            assert b"Compare with the run before" in page.read()


def test_each_guide_is_followed_by_a_test():
    assert set(GUIDES.iterdir()) == {FIRST, STAYING, TUNING}


def test_the_first_inspection_takes_at_most_eight_commands():
    numbered = [step for step in steps_of(FIRST) if step.heading[0].isdigit()]
    commands = [command for step in numbered for command in step.commands]
    from_a_clone = [command for command in commands if not command.startswith("pipx")]
    assert len(from_a_clone) <= 8
    assert "--sign" in from_a_clone[-1]


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("```sh\nuname\n```", "neither runs nor accounts for"),
        ("```sh\nmkdir .\n```", "cannot create"),
        ("```sh\nmkdir -v a\n```\n```text\nmkdir: made a folder …\n```", "stale"),
    ],
)
def test_an_unknown_command_a_failing_one_and_stale_output_are_noticed(page, words):
    Path("guide.md").write_text(page)
    with pytest.raises(AssertionError, match=words):
        Reader({}, {}).follow(Path("guide.md"))
