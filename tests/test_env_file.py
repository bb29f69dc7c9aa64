"""`.env`: each value arrives as it was written, and no line is skipped."""

from pathlib import Path

import pytest

from gemma_forge import env_file
from gemma_forge.errors import UsageError
from gemma_forge.settings import load_settings
from tests.support.cli import forge

COMMANDS = [
    "for p in a b; do test -e /run/${p}.pid || exit 1; done",
    "test ${count:-0} -gt $LEAST",
    r"grep -q \bready\b\t /run/state",
]


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_value_arrives_as_it_was_written(command, quote):
    Path(".env").write_text(f"p=x\nFORGE_HEALTH_COMMAND={quote}{command}{quote}  # why\n")
    assert load_settings().health_command == command


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r"'grep a\\b f'", r"grep a\\b f"),
        (r"'echo \'", "echo \\"),
        (r'"test \"$a\" = \\"', 'test "$a" = \\'),
        ("grep -c ' #1' f # why", "grep -c ' #1' f"),
        ("curl http://app/#top", "curl http://app/#top"),
        ("'true &&\r\nfalse'", "true &&\nfalse"),
        (" # none yet", None),
    ],
)
def test_quotes_and_comments_are_read_as_a_shell_reads_them(written, value):
    Path(".env").write_text(f"  export FORGE_HEALTH_COMMAND={written}\r\nFORGE_PROFILE=stig")
    settings = load_settings()
    assert (settings.health_command, settings.profile) == (value, "stig")


@pytest.mark.parametrize(
    "line",
    [
        "FORGE_WAIVERS: hunter2.yaml",
        "FORGE_WAIVERS:hunter2.yaml",
        "FORGE_WAIVERS hunter2.yaml",
        "FORGE_WAIVERS",
        "set FORGE_LLM_API_KEY=hunter2",
        "$env:FORGE_LLM_API_KEY=hunter2",
        "\u200bFORGE_LLM_API_KEY=hunter2",
        "FORGE_LLM_API_KEY='hunter2",
        "FORGE_HEALTH_COMMAND='check' -p hunter2",
        'FORGE_LLM_API_KEY="hunter2\nFORGE_WAIVERS=w.yaml\nFORGE_LLM_MODEL=m"',
        "hunter2",
    ],
)
def test_a_line_that_does_not_parse_is_named_and_its_secret_is_not(line):
    Path(".env").write_text(f"# ours\n\nA='two\nlines'\n\n{line}\nFORGE_PROFILE=stig\n")
    with pytest.raises(UsageError, match=r"\.env, line 6\b") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


def test_a_run_stops_at_a_bad_line_before_it_reaches_a_host():
    Path(".env").write_text("FORGE_SSH_KEY=missing\nFORGE_WAIVERS: waivers.yaml\n")
    ended = forge("remediate", "--no-model")
    assert (ended.status, Path("state").exists()) == (2, False)
    assert "line 2 (FORGE_WAIVERS)" in ended.stderr


def test_a_link_to_a_missing_file_is_not_taken_for_no_settings():
    Path(".env").symlink_to("gone")
    with pytest.raises(UsageError, match=r"\.env cannot be read"):
        load_settings()


def test_a_virtualenv_of_that_name_is_passed_over():
    Path(".env").mkdir()
    assert load_settings().target is None


def test_the_environment_wins_over_the_file_unless_it_is_empty(monkeypatch):
    Path(".env").write_text("FORGE_PROFILE=a\nFORGE_CONTENT=/b\n")
    monkeypatch.setenv("FORGE_PROFILE", "c")
    monkeypatch.setenv("FORGE_CONTENT", "")
    assert (load_settings().profile, load_settings().content) == ("c", "/b")


def test_a_variable_in_the_records_folder_starts_no_new_record(monkeypatch):
    monkeypatch.delenv("FORGE_STATE_DIR")
    Path(".env").write_text("FORGE_STATE_DIR=${HOME}/state\n")
    with pytest.raises(UsageError, match=r"FORGE_STATE_DIR: .* not expanded"):
        load_settings()


def test_a_comma_in_a_quoted_path_stays():
    Path(".env").write_text("FORGE_APP_DATA=/srv/a#1,'/srv/b,c'\n")
    assert load_settings().app_data == ("/srv/a#1", "/srv/b,c")


@pytest.mark.parametrize("value", ["admin@web1", "my site #2.yaml", "'a' \"b\" \\", *COMMANDS])
def test_an_added_value_is_read_back_and_the_earlier_lines_stay(value):
    Path(".env").write_text("# Ours\nFORGE_PROFILE=cis")
    env_file.add({"FORGE_SITE": value})
    assert env_file.read() == {"FORGE_PROFILE": "cis", "FORGE_SITE": value}
    assert Path(".env").read_text().startswith("# Ours\n")
