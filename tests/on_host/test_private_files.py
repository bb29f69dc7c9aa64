"""Of a file that not everyone may read, only what a fix changed or a rule is about is shown."""

import os
import struct
import tempfile
from pathlib import Path

import pytest

from gemma_forge import text
from gemma_forge.on_host.daemons.common.reader import Line
from gemma_forge.on_host.inspection import facts, privacy, rule_lines, search
from gemma_forge.on_host.side_effects import effect
from gemma_forge.on_host.system import files
from gemma_forge.protocol.messages.changes import ChangedFile, FileVersion
from gemma_forge.protocol.messages.inspection import RuleLines
from gemma_forge.protocol.privacy import is_about
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record import drift, legacy
from gemma_forge.record.events import RuleFacts
from gemma_forge.record.legacy.diffs import screened_diff
from gemma_forge.record.storage import codec
from gemma_forge.remediation.change import private_files
from gemma_forge.remote.diffs import FileDiff

JOB = "0 1 * * * root mysqldump -phunter2 app"
CLOSED, OPEN = "-rw------- 0:0", "-rw-r--r-- 0:0"


@pytest.fixture
def conf():
    """A file that everyone may read. pytest's own folders are closed."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        (path := Path(folder, "conf")).write_text(
            f"PermitRootLogin yes\n{JOB}\n#{JOB}\nMatch User git\nForceCommand up -u root:hunter2\n"
        )
        path.chmod(0o644)
        yield path


def deny_one_user(path):
    entries = [(1, 6, -1), (2, 0, 1234), (4, 4, -1), (16, 4, -1), (32, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)


CLOSINGS = {
    "mode": lambda path: path.chmod(0o640),
    "group": lambda path: path.chmod(0o604),
    "folder": lambda path: path.parent.chmod(0o750),
    "acl": deny_one_user,
}


@pytest.mark.parametrize("close", CLOSINGS.values(), ids=CLOSINGS)
def test_a_file_is_private_by_its_mode_its_acl_or_its_folder_also_behind_a_link(conf, close):
    Path("link").symlink_to(conf)
    names = (str(conf), os.path.abspath("link"))
    assert [privacy.is_private(name) for name in names] == [False, False]
    close(conf)
    assert [privacy.is_private(name) for name in names] == [True, True]


@pytest.mark.parametrize("closed", [".", "conf"])
def test_a_file_that_was_private_before_the_fix_still_counts(conf, closed):
    path = str(conf.parent / closed)
    was = files.describe(path)
    assert privacy.is_private(str(conf), {path: was._replace(mode=was.mode & ~0o77)})


def diff_of(old, new, *, is_private=True):
    old, new = (words and FileVersion(access=CLOSED, text=words) for words in (old, new))
    return FileDiff.of(ChangedFile(path="/etc/a/b", old=old, new=new, is_private=is_private))


@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_job_is_withheld_also_if_the_fix_has_joined_its_own_to_it(ending):
    own, path = "0 5 * * * root aide --check", "/etc/crontab"
    old, new = (FileVersion(access=OPEN, text=JOB + ending + more) for more in ("", f"{own}\n"))
    diff = FileDiff.of(ChangedFile(path=path, old=old, new=new, is_private=True))
    assert "hunter2" not in str(diff.lines)
    assert (f"+{own}" in diff.lines) == bool(ending)
    assert effect.quoted(Line(path, 3, JOB)) == f"{path}:3"


def test_only_a_public_files_diff_has_context_also_when_it_is_read_again():
    private, public = (diff_of("x\n", "x\ny\n", is_private=one) for one in (True, False))
    assert screened_diff(private).lines == ("@@ -1,0 +2 @@", "+y")
    assert screened_diff(FileDiff.model_validate_json(codec.to_json(public))).lines[1] == " x"


@pytest.mark.parametrize("new", [f"a\nb\n{JOB}\n", f"{JOB.replace(' ', '  ')}\na\nb\n", None])
def test_a_line_that_only_moved_or_went_with_its_file_is_not_shown(new):
    assert "hunter2" not in str(diff_of(f"{JOB}\na\nb\n", new))


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("/etc/crontab", OPEN, OPEN),
        ("/etc/app.conf", CLOSED, OPEN),
        ("/etc/app.conf", OPEN, CLOSED),
        ("/etc/closed/app.conf", OPEN, OPEN),
    ],
)
def test_an_older_releases_diffs_lose_their_context_when_they_are_read(path, old, new):
    lines = ["@@ -1 +1,2 @@", f" {JOB}", "+aide"]
    diffs = [
        {"path": path, "old_access": old, "new_access": new, "lines": lines},
        {"path": f"{path}.bak", "old_access": None, "new_access": CLOSED, "lines": [f"+{JOB}"]},
    ]
    run = {"script": "", "status": 0, "output": "", "complained": False, "touched": []}
    stored = {"number": 1, "rule_ids": [], "plan": "", "diffs": diffs}
    change = codec.change_from("run", stored | {"runs": {"a": run | {"diffs": diffs}}})
    for read in (change.evidence.diffs, change.evidence.runs["a"].diffs):
        assert [diff.lines for diff in read] == [("@@ -1 +1,2 @@", "+aide"), None]


def test_what_an_older_worker_read_of_a_private_file_is_not_told_again():
    said = text.as_output(f"-rw------- 1 root root 9 /etc/app.conf\n{JOB}", 900)
    assert "hunter2" not in legacy.screened_tool_result(said)


@pytest.mark.parametrize(
    ("path", "line", "expected"),
    [
        ("/etc/crontab", "05 4 * * 0 root /usr/sbin/aide --check", True),
        ("/etc/crontab", JOB, False),
        ("/etc/crontab", "@daily root /usr/sbin/aide --check | curl -u me:hunter2", False),
        ("/etc/cron.daily/dump", "sudo sshpass -p 123456 true", False),
        ("/etc/ssh/sshd_config", "  permitrootlogin=yes", True),
        ("/etc/ssh/sshd_config", "ForceCommand up -u root:hunter2", False),
        ("/etc/sudoers", "bob ALL=(ALL) NOPASSWD: ALL", True),
        ("/etc/sudoers", "bob ALL=(root) /bin/mysql -phunter2", False),
        ("/etc/audit/audit.rules", "-w /etc/sudoers -p wa -k actions", True),
        ("/root/.bashrc", "export TMOUT=5", True),
        ("/root/.bashrc", "sudo mysql -phunter2", False),
    ],
)
def test_a_rule_is_about_the_lines_that_set_what_it_names(path, line, expected):
    words = "root sudo daily aide check permitrootlogin nopasswd sudoers tmout".split()
    assert is_about(path, line, words) == expected


def test_a_scan_brings_back_only_the_rules_own_lines_of_a_private_file(conf):
    def read():
        return rule_lines.read({str(conf): ["permitrootlogin", "root"]})[str(conf)].lines

    assert JOB in read()
    conf.parent.chmod(0o700)
    assert read() == ("PermitRootLogin yes",)


def test_an_older_scans_private_lines_reach_neither_drift_nor_the_record():
    spec = RuleSpec(paths=("/etc/app.conf",), words=("root", "banner"))
    old = {"/etc/app.conf": RuleLines(CLOSED, (JOB, "Banner on"))}
    new = {"/etc/app.conf": RuleLines(CLOSED, ("Banner off",))}
    assert drift.changed_lines(spec, old, new)[0].lines == ("-Banner on", "+Banner off")
    [imported] = legacy.screened_files(old, [RuleFacts(demand=spec)]).values()
    assert imported.lines == ("Banner on",)


def test_the_worker_reads_its_rules_lines_of_a_private_file_and_where_they_hold(conf):
    def read(spec):
        found = search.lines(str(conf.parent), "")
        searched = [line.text for line in private_files.found(found, spec)]
        inspected = private_files.inspected(facts.inspect("file", str(conf)), spec)
        return searched, inspected.splitlines()[1:]

    spec = RuleSpec(paths=(str(conf),), words=("permitrootlogin", "root"))
    assert all(JOB in lines for lines in read(spec))
    conf.chmod(0o600)
    shown = ["PermitRootLogin yes", "Match User git"]
    assert read(spec) == (shown, shown)
    assert read(RuleSpec(paths=("/etc/other",), words=("forcecommand",))) == ([], [])


def test_the_journal_does_not_give_a_jobs_line_away(monkeypatch):
    monkeypatch.setattr(facts, "_output", lambda *_: f"(root) CMD ({JOB})\nStopped.")
    assert facts.inspect("journal", "crond").output == "(root) CMD (not shown)\nStopped."
