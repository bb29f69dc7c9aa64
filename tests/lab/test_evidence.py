"""Evidence holds no line of a private file that it need not, and names the right machine."""

import contextlib
import gzip
import zipfile
from pathlib import Path

import pytest

from tests.support import small_content
from tests.support.cli import forge, recorded, released_command
from tests.support.fleet import playbook
from tests.support.lab import Lab, shows_no_drift
from tests.support.scripted import CHECK, FINISH, KEEP, call, last_message, select
from tests.support.stig import small_manual

pytestmark = pytest.mark.lab
JOBS = """\
0 1 1 1 * root mysqldump -phunter2 app
0 2 1 1 * root curl -u root:hunter2 http://127.0.0.1/
0 3 1 1 * root sshpass -p hunter2 true
"""
AIDE = ("package_aide_installed", "aide_periodic_cron_checking", "file_permissions_crontab")


def export_package(*stig_ids, run=()):
    stig = small_manual(*stig_ids)
    ended = forge("export", *run, "--format", "package", "--stig", stig, "--output", "p.zip")
    assert ended.status == forge("verify", "p.zip").status == 0
    with zipfile.ZipFile("p.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def leaks(package):
    stored = {path.name: path.read_bytes() for path in Path("state").iterdir()} | package
    plain = {n: gzip.decompress(data) if n.endswith(".gz") else data for n, data in stored.items()}
    return [name for name, data in plain.items() if b"hunter2" in data]


def test_a_crontabs_secrets_reach_neither_the_record_nor_the_package(lab, monkeypatch):
    lab.root(f"printf %s '{JOBS}' >> /etc/crontab; chmod 640 /etc/crontab")
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*AIDE, "aide_scan_notification"))
    assert forge("remediate", "--no-model", "--json").outcomes["aide_scan_notification"] == "fixed"
    package = export_package("RHEL-09-651015")
    assert leaks(package) == []
    assert b"+0 5 * * * root /usr/sbin/aide" in package["report.html"]


def test_a_worker_fixes_a_rule_in_a_private_file_and_sees_no_other_line(lab, server, monkeypatch):
    small_content.install(lab)
    monkeypatch.setenv("FORGE_CONTENT", small_content.BENCHMARK)
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    path = small_content.FILES["hard"]
    lab.root(f"printf %s '{JOBS}hard off\n' > {path}; chmod 750 /etc/site")
    fix = f"cat {path}; sed -i.bak 's/^hard off/hard on/' {path}"
    server.play(
        architect=[select("hard"), FINISH],
        worker=[
            call("inspect_host", what="file", name=path),
            call("search_host", path="/etc/site"),
            call("apply_fix", fix_script=fix, summary="turn it on"),
        ],
        auditor=[CHECK, KEEP],
    )
    assert forge("remediate", "--json", "--rule", "hard").outcomes == {"hard": "fixed"}
    assert all("hard off" in last_message(asked) for asked in server.requests["worker"][1:3])
    assert "hunter2" not in str(server.requests)
    assert leaks(export_package(*small_content.STIG_IDS.values())) == []


@pytest.fixture
def clone(lab):
    """A second lab with the first one's machine id, name and SSH host keys."""
    other = Lab(2, lived_in=False)
    other.root(f"echo {lab.root('cat /etc/machine-id').strip()} > /etc/machine-id")
    yield other
    other.control("down")


def settings_of(lab):
    named = {name.removeprefix("FORGE_"): value for name, value in lab.environment.items()}
    return named | {"CONTENT": small_content.BENCHMARK}


def open_by_host():
    return sorted(sum(row["open"].values()) for row in forge("status", "--json").json["hosts"])


@pytest.mark.slow(minutes=1)
def test_a_clone_is_another_host_and_a_reinstalled_one_replaces_itself(lab, clone):
    for each in (lab, clone):
        small_content.install(each)
    first = forge("remediate", "--no-model", "--json", "--rule", "alone", **settings_of(lab)).json
    assert "is another machine" in forge("drift", **settings_of(clone)).stderr
    assert open_by_host() == [6, 7]
    package = export_package(*small_content.STIG_IDS.values(), run=[first["run_id"]])
    assert package["checklist.cklb"].count(b'"not_a_finding"') == 1

    clone.root("echo db1 > /etc/hostname; rm /etc/ssh/ssh_host_*; ssh-keygen -A")
    clone.control("reboot")
    keys = clone.root("cat /etc/ssh/ssh_host_*.pub").splitlines()
    port = clone.environment["FORGE_TARGET"].rpartition(":")[2]
    Path("known").write_text("".join(f"[localhost]:{port} {key}\n" for key in keys))
    moved = settings_of(clone) | {"TARGET": f"admin@localhost:{port}", "KNOWN_HOSTS": "known"}
    forge("remediate", "--no-model", "--rule", "first", "--rule", "gone", **moved)
    assert open_by_host() == [5, 6]

    clone.control("reset")  # with a machine id of its own
    small_content.install(clone)
    clone.root("hostname db1")
    assert shows_no_drift(forge("drift", "--json", **settings_of(clone)))
    assert open_by_host() == [6, 7]
    assert forge("retire", "db1").status == 0
    assert (open_by_host(), len(recorded("SELECT id FROM runs"))) == ([6], 4)


@pytest.mark.slow(minutes=1)
def test_fetched_scans_join_a_released_record_and_tell_its_clone_apart(lab, clone, monkeypatch):
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring("accounts_tmout"))
    Path("released").mkdir()
    with contextlib.chdir("released"):
        python, flag, program = released_command("291f9d2")
    older = (python, flag, f"import sys; sys.path.insert(0, 'released'); {program}")
    assert forge("remediate", "--no-model", command=older).status == 0
    stig = small_manual("RHEL-09-412035")
    forge("export", "--format", "package", "--stig", stig, "--output", "old.zip", command=older)
    assert forge("verify", "old.zip").status == 0

    forge("export", "--format", "ansible", "--output", "fleet")
    playbook("fleet", {"copy": clone, "original": lab}, name="scan")
    hosts = forge("status", "--json").json["hosts"]
    found = {row["target"]: row["requirements"]["open"] for row in hosts}
    assert found == {"copy": found["original"] + 1, "original": found["original"]}


def test_a_worker_reads_its_rules_lines_of_sshd_config(lab, server, monkeypatch):
    rule, path = "sshd_disable_root_login", "/etc/ssh/sshd_config"
    lab.root(f"sed -i '1i PermitRootLogin yes\\nSetEnv DB=hunter2' {path}")
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(rule))
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    edit = call("set_option", path=path, name="PermitRootLogin", value="no")
    server.play(
        architect=[select(rule), FINISH],
        worker=[call("inspect_host", what="file", name=path), edit],
        auditor=[CHECK, KEEP],
    )
    assert forge("remediate", "--json", "--no-vendor-fixes").outcomes == {rule: "fixed"}
    read = last_message(server.requests["worker"][1])
    assert ("> PermitRootLogin yes" in read, "> Include /etc/ssh/" in read) == (True, True)
    assert ("hunter2" in str(server.requests), leaks({})) == (False, [])
