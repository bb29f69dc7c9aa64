"""`init TARGET` writes the settings that name a host, and saves only what works."""

import stat
from pathlib import Path

import pytest

from gemma_forge import env_file
from tests.support.cli import COMMAND, forge
from tests.support.terminal import on_a_terminal


@pytest.fixture
def target(lab, monkeypatch):
    """The lab's address, with no setting that names it or its password."""
    for name in ("FORGE_TARGET", "FORGE_SUDO_PASSWORD_FILE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("config").resolve()))
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring("accounts_tmout"))
    return lab.environment["FORGE_TARGET"]


def init_typing(password, target):
    """Return the exit status, and what the terminal showed."""
    with on_a_terminal(COMMAND, "init", target, "--no-rehearsal", size=(50, 400)) as terminal:
        shown = terminal.answer("Enter for none): ", password)
        shown += terminal.read_until(lambda _: terminal.process.poll() is not None)
        return terminal.process.returncode, shown


@pytest.mark.lab
def test_a_wrong_password_saves_nothing_and_the_right_one_completes_the_settings(lab, target):
    status, shown = init_typing("not-the-password", target)
    assert (status, "will ask for the password again" in shown) == (1, True)
    assert not any(Path(name).exists() for name in (".env", "site.yaml", "config"))

    status, shown = init_typing(lab.password, target)
    assert (status, lab.password in shown) == (0, False)
    [saved] = Path("config/gemma-forge").resolve().iterdir()
    assert (saved.read_text(), stat.S_IMODE(saved.stat().st_mode)) == (f"{lab.password}\n", 0o600)
    assert env_file.read() == {
        "FORGE_TARGET": target,
        "FORGE_SUDO_PASSWORD_FILE": str(saved),
        "FORGE_SITE": "site.yaml",
    }


@pytest.mark.parametrize(
    ("named", "words"), [("admin@web2", "already names admin@web1"), ("a b", "not name a host")]
)
def test_the_folder_of_one_host_is_not_given_to_another(named, words):
    Path(".env").write_text("FORGE_TARGET=admin@web1\n")
    ended = forge("init", named)
    assert (ended.status, words in ended.stderr) == (2, True)
    assert env_file.read() == {"FORGE_TARGET": "admin@web1"}
