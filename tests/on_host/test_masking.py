"""A private line is shown with only those words that anyone on the host could know."""

import pytest

from gemma_forge.on_host.inspection import masking
from gemma_forge.protocol.messages.changes import ChangedFile, FileVersion
from gemma_forge.remote.diffs import FileDiff


def test_schedules_accounts_programs_flags_and_paths_stay():
    line = "*/5 2-4 * * 1,3 root su - root -c 'tar -czf /tmp/etc.tgz /etc' >/dev/null 2>&1"
    assert masking.masked(line) == line


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("mysqldump -uroot -phunter2", "hunter2"),
        ("mysqldump -pabc", "abc"),
        ("env UPLOAD=hunter2 true", "hunter2"),
        ("true --password=root", "root"),
        ("PGPASSWORD=root true", "root"),
        ("ldapsearch -w root", "root"),
        ("curl -u root:root https://example.org/hook/T0KEN", "root"),
        ("curl https://example.org/hook/T0KEN", "T0KEN"),
        ("true --password /tmp/x9", "x9"),
        ("unlock 482913", "482913"),
        ("echo /9fK2+Qm/x1Lz= | true", "9fK2"),
        ("echo /hunter2", "hunter2"),
        ("echo 'correct horse' | true", "horse"),
    ],
)
def test_a_word_that_could_be_a_secret_is_hidden(line, secret):
    assert secret not in masking.masked(line)


def test_the_words_of_a_models_own_script_stay():
    known = masking.words_of("echo 'app ALL=NOPASSWD: /nowhere/run' >> /etc/sudoers.d/app")
    line = "app ALL=NOPASSWD: /nowhere/run"
    assert masking.masked(f"{line} hunter2", known) == f"{line} [hidden]"


def test_a_change_of_a_hidden_word_shows():
    masked = masking.masked_versions("true daily hunter2", "true weekly hunter2", ())
    assert masked == ("true [hidden, old] [hidden]", "true [hidden, new] [hidden]")


def test_a_rewritten_line_of_a_private_script_is_withheld_from_a_diff():
    old, new = (FileVersion("-rwx------ 0:0", f"{how} upload hunter2\n") for how in ("a", "b"))
    assert "hunter2" not in str(FileDiff.of(ChangedFile("/etc/dump", old, new, is_private=True)))
