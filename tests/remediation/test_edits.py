"""The typed edits' scripts, run by bash on files in a temporary folder."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gemma_forge.errors import RefusalError
from gemma_forge.on_host.daemons.common.registry import format_of
from gemma_forge.remediation.edits import of_system, of_text
from gemma_forge.remediation.edits.edit import as_script
from gemma_forge.remediation.edits.of_text import add_line, remove_line, replace_line, set_option

SSHD = "/etc/ssh/sshd_config"
RULE = "-a always,exit -F arch=b64 -S chmod -k x"
EDITS = [
    (SSHD, "#X 1\nx  2 # why\nY 3", set_option, ("X", "9"), "#X 1\nx  9 # why\nY 3\n"),
    (SSHD, "Match all\n X 2\n", set_option, ("X", "9"), "X 9\nMatch all\n X 9\n"),
    (SSHD, "XY 2\nX=1\r\n", set_option, ("X", "9"), "XY 2\nX=9\r\n"),
    ("/etc/a.conf", 'A = 1\nB = "2 3"\n', set_option, ("B", "4"), 'A = 1\nB = "4"\n'),
    ("/etc/a.conf", "A = 1\n", set_option, ("B", "$(id) & \\1"), "A = 1\nB = $(id) & \\1\n"),
    ("/etc/a.conf", "[a]\nk=1\n[b]\nk=2\n", set_option, ("k", "3", "b"), "[a]\nk=1\n[b]\nk=3\n"),
    ("/etc/a.conf", "[a]\nk=1\n\n[b]\n", set_option, ("m", "3", "a"), "[a]\nk=1\nm=3\n\n[b]\n"),
    ("/etc/systemd/logind.conf", "", set_option, ("K", "1"), "[Login]\nK=1\n"),
    ("/etc/a.conf", "k=1\n", set_option, ("k", "3", "made up"), "k=3\n"),
    ("/etc/security/x.conf", "", set_option, ("k", "3", "made up"), "k = 3\n"),
    ("/etc/a.conf", "[a]\n[b]\n", add_line, (["[a]", "k=1"],), "[a]\nk=1\n[b]\n"),
    ("/etc/a.conf", "k=1\n", add_line, (["[a]", "m=1"],), "k=1\n[a]\nm=1\n"),
    ("/etc/login.defs", "A\t1\n", set_option, ("B", "2"), "A\t1\nB 2\n"),
    ("/etc/x.sh", "export A=1 T=2 B=3\n", set_option, ("T", "6"), "export A=1 T=6 B=3\n"),
    ("/etc/x.sh", "true && umask 002\n", set_option, ("umask", "077"), "true && umask 077\n"),
    ("/etc/sudoers", "Defaults a=/x, t=30\n", set_option, ("t", "0"), "Defaults a=/x, t=0\n"),
    ("/etc/sudoers", "Defaults a\n", set_option, ("Defaults", "b"), "Defaults a\nDefaults b\n"),
    ("/etc/rsyslog.conf", 'action(M="a" b="c")\n', set_option, ("m", "z"), 'action(M="z" b="c")\n'),
    ("/etc/rsyslog.conf", "*.* @@h\n", add_line, (["$Mode 1"],), "$Mode 1\n*.* @@h\n"),
    ("/etc/audit/audit.rules", "-D\n-e 2\n", add_line, ([RULE],), f"-D\n{RULE}\n-e 2\n"),
    ("/etc/a.conf", "a  b\nz\n", add_line, (["a b", "c\nd"], "z"), "a  b\nc\nd\nz\n"),
    (
        "/etc/a.conf",
        "pool  a\nspool b\n#pool",
        replace_line,
        ("pool", "s"),
        "s  a\nspool b\n#pool\n",
    ),
    ("/etc/a.conf", "s\ta\n", replace_line, ("s a", "s a m 1"), "s a m 1\n"),
    ("/etc/a.conf", "u (ALL) NP: x\nNP:\n", replace_line, ("NP:", ""), "u (ALL)  x\n"),
    (
        "/etc/pam.d/x",
        "#auth required a.so\nauth  sufficient u.so nullok\nauth required deny.so\n",
        add_line,
        (["auth required a.so", "auth sufficient u.so", "auth required b.so"],),
        "#auth required a.so\nauth required a.so\nauth  sufficient u.so nullok\n"
        "auth required b.so\nauth required deny.so\n",
    ),
    (
        "/etc/pam.d/x",
        "auth required u.sox\n",
        add_line,
        (["auth required a.so", "auth required u.so"],),
        "auth required u.sox\nauth required a.so\nauth required u.so\n",
    ),
    (
        "/etc/pam.d/x",
        "auth required b.so\nauth required a.so\n",
        add_line,
        (["auth required a.so", "auth required b.so"],),
        "auth required b.so\nauth required a.so\n",
    ),
    ("/etc/a.conf", "a.b 1\naxb 2\n# a.b\n", remove_line, ("a.b",), "axb 2\n# a.b\n"),
]


@pytest.fixture
def pose_as(monkeypatch):
    """A file in the test's folder that counts as the kind of another path."""

    def pose(path, content, **changed):
        kind = replace(format_of(path), **{"check": "", **changed})
        monkeypatch.setattr(of_text, "format_of", lambda _: kind)
        (file := Path("it's a file").resolve()).write_bytes(content.encode("latin-1"))
        return file

    return pose


def run(*edits):
    return subprocess.run(["bash", "-c", as_script(edits).fix], capture_output=True, check=False)


@pytest.mark.parametrize(("path", "before", "make", "arguments", "after"), EDITS)
def test_an_edit_changes_only_its_own_words_and_only_once(
    pose_as, path, before, make, arguments, after
):
    file = pose_as(path, before)
    for _ in range(2):
        done = run(make(str(file), *arguments))
        assert (done.returncode, done.stderr, file.read_bytes()) == (0, b"", after.encode())


def test_the_file_keeps_its_mode_its_links_and_its_odd_bytes(pose_as):
    file = pose_as("/etc/a.conf", "# caf\xe9\nA 1\n")
    file.chmod(0o640)
    (link := file.with_name("link")).symlink_to(file)
    run(set_option(str(link), "A", "2"), add_line(str(link), ["B 3"]))
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert file.read_bytes() == b"# caf\xe9\nA 2\nB 3\n"


def test_text_that_fails_its_check_is_never_written_unless_the_file_failed_before(pose_as):
    file = pose_as("/etc/x.sh", "A=1\n", check="bash -n")
    done = run(add_line(str(file), ["if ("]))
    assert (done.returncode, file.read_text()) == (1, "A=1\n")
    assert f"Invalid syntax: {file}" in done.stderr.decode()
    file.write_text("fi\n")
    assert (run(set_option(str(file), "A", "2")).returncode, file.read_text()) == (0, "fi\nA=2\n")


@pytest.mark.parametrize(("anchor", "status"), [("[success=1] u.so", 1), ("requisite d.so", 0)])
def test_no_pam_line_goes_between_a_jump_and_its_target(pose_as, anchor, status):
    stack = "auth [success=1] u.so\n# why\nauth requisite d.so\nauth required p.so\n"
    file = pose_as("/etc/pam.d/x", stack)
    done = run(add_line(str(file), [f"auth {anchor}", "auth required new.so"]))
    assert (done.returncode, "new.so" in file.read_text()) == (status, not status)


@pytest.mark.parametrize(("before", "status"), [("d.so", 1), ("p.so", 0)])
def test_nor_does_one_line_that_is_put_before_another(pose_as, before, status):
    stack = "auth [success=1] u.so\nauth requisite d.so\nauth required p.so\n"
    file = pose_as("/etc/pam.d/x", stack)
    done = run(add_line(str(file), ["auth required new.so"], before))
    assert (done.returncode, "new.so" in file.read_text()) == (status, not status)


def test_replacing_what_is_not_there_fails_and_stops_the_script(pose_as):
    file = pose_as("/etc/a.conf", "a\n")
    done = run(replace_line(str(file), "b", "c"), add_line(str(file), ["d"]))
    assert (done.returncode, done.stderr, file.read_text()) == (
        1,
        b"No line holds that text.\n",
        "a\n",
    )


@pytest.mark.parametrize(("was", "limit", "now"), [(0o4755, "0740", 0o740), (0o604, "750", 0o600)])
def test_a_mode_is_a_limit(was, limit, now):
    (file := Path("a b").resolve()).touch()
    file.chmod(was)
    run(of_system.set_mode([str(file)], limit))
    assert file.stat().st_mode & 0o7777 == now


@pytest.mark.parametrize(
    ("make", "arguments", "said"),
    [
        (set_option, ("etc/x", "a", "b"), "full path"),
        (set_option, ("/etc/x.d/*.conf", "a", "b"), "no wildcard"),
        (set_option, ("/etc/ssh/../shadow", "a", "b"), "full path"),
        (set_option, ("/etc/x", "a=b", "c"), "name alone"),
        (set_option, ("/etc/x", "a", "b\nc"), "one line"),
        (replace_line, ("/etc/shadow", "a", "b"), "not edited by hand"),
        (add_line, ("/etc/resolv.conf", ["nameserver <any>"]), "real value"),
        (add_line, ("/etc/sysctl.d/a.conf", ["sysctl -w a=1"]), "valid line"),
        (add_line, ("/etc/audit/rules.d/a.rules", [RULE.replace("b64", "ARCH")]), "valid line"),
        (remove_line, ("/etc/x", " "), "a word"),
        (of_system.set_mode, (["/etc/x"], "u+s"), "octal"),
        (of_system.set_unit, ("a; id", "enabled"), "plain name"),
        (of_system.set_package, ("--all", "removed"), "plain name"),
        (of_system.set_port, ("70000/tcp", "open"), "protocol"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(make, arguments, said):
    with pytest.raises(RefusalError, match=said):
        make(*arguments)
