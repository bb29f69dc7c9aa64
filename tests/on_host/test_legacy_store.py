"""Whose work is what, in a kept change of the store's format 1."""

import stat

import pytest

from gemma_forge.on_host.store.legacy import OldChange
from gemma_forge.on_host.store.vault import Vault

PASSWD = "root:x:0:0::/root:/bin/bash\n"


@pytest.fixture
def vault(tmp_path):
    return Vault(f"{tmp_path}/vault")


def old_change(vault, script, files, touched=None):
    """Each file is given as its text before and after, or with a mode as a pair."""

    def entry(given):
        text, mode = given if isinstance(given, tuple) else (given, 0o644)
        kind, content = (
            (stat.S_IFREG, vault.add_text(text.encode())) if text else (stat.S_IFDIR, "0")
        )
        return [kind | mode, 0, 0, {}, 0, content, "", False, len(text), 0, "7:7"]

    pairs = {path: [None if g is None else entry(g) for g in pair] for path, pair in files.items()}
    label = {"run_id": "r", "boot": "b", "fixes": [{"change": 1, "rule_ids": [], "script": script}]}
    return OldChange(
        {"label": label, "files": pairs, "packages": {"tmux-1": [None, "tmux"]}}, touched, vault
    )


def test_outside_the_system_only_what_the_script_names_is_its_work(vault):
    own = {
        "/opt/app/app.conf": ("a\n", "b\n"),
        "/opt/new": (None, ""),
        "/opt/new/file": (None, "a\n"),
        "/srv/orders": (("", 0o755), ("", 0o750)),
        "/srv/stale": ("a\n", None),
    }
    theirs = {
        "/home/user/draft/a.py": ("a\n", None),
        "/home/user/final/a.py": (None, "a\n"),
        "/srv/orders/7.json": (None, "a\n"),
        "/srv/status.html": ("a\n", "b\n"),
        "/usr/share/nginx/html/news.html": (None, "a\n"),
    }
    script = """sed -i s/a/b/ /opt/app/app.conf; mkdir /opt/new; cp file /opt/new/; rm /srv/stale
    chmod o= /srv/orders /srv/status.html /home/user/draft/*"""
    change = old_change(vault, script, own | theirs)
    steps, undecided = change.steps()
    assert (sorted(step.path for step in steps), sorted(undecided)) == (list(own), list(theirs))
    assert change.packages == {}


@pytest.mark.parametrize(
    ("account", "touched", "taken_back"),
    [
        ("postfix:x:89", None, ["/etc/hosts", "/etc/main.cf", "/etc/passwd"]),
        ("newcomer:x:1001", None, ["/etc/hosts", "/etc/main.cf"]),
        ("newcomer:x:1001", ["/etc/main.cf", "/etc/passwd"], ["/etc/main.cf"]),
    ],
)
def test_a_persons_new_account_stays_and_the_record_tells_the_rest(
    vault, account, touched, taken_back
):
    files = {"/etc/hosts": ("a\n", "b\n"), "/etc/main.cf": (None, "a\n")}
    files["/etc/passwd"] = (PASSWD, f"{PASSWD}{account}:0::/:/bin/bash\n")
    steps, _ = old_change(vault, "dnf install -y postfix", files, touched).steps()
    assert [step.path for step in steps] == taken_back


def test_a_users_added_lines_are_spared(vault):
    files = {"/home/user/.bashrc": ("umask 002\n", "#umask 002\nalias l=ls\numask 077\n")}
    change = old_change(
        vault, 'find /home -name ".*" -exec sed -i "s/^umask/#&/; $a umask 077" {} +', files
    )
    [step], _ = change.steps()
    assert vault.text(change.sparing_added_lines(step).before.content) == b"umask 002\nalias l=ls\n"
