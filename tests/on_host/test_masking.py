"""A private line is shown with only those words that anyone on the host could know."""

import pytest

from gemma_forge.on_host.inspection import masking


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
