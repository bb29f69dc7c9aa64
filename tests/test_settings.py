import re
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.settings import Address, Role, Settings, load_settings, unknown_settings


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("admin@db1.example:2222", Address("db1.example", "admin", 2222)),
        ("alias", Address("alias", None, None)),
        ("jo@corp.example@host", Address("host", "jo@corp.example", None)),
        ("admin@[::1]:22", Address("::1", "admin", 22)),
    ],
)
def test_targets_are_parsed(target, expected):
    assert Address.parse(target) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FORGE_TARGET", "admin@host:99999"),
        ("FORGE_TARGET", "-oProxyCommand=x"),
        ("FORGE_SSH_KEY", "/no/such/key"),
        ("FORGE_HEALTH_URL", "localhost/health"),
        ("FORGE_LLM_BASE_URL", "http://me:hunter2@127.0.0.1/v1"),
        ("FORGE_LLM_API_KEY", "hunter2 \u00e9"),
    ],
)
def test_a_bad_setting_is_named_and_a_secret_is_not(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name) as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


def test_an_env_file_from_windows_reads_like_a_clean_one():
    Path(".env").write_bytes(b"\xef\xbb\xbfforge_target = admin@host\r\nFORGE_PROFILE=\r\n")
    settings = load_settings()
    assert (settings.target, settings.profile) == ("admin@host", None)


def test_a_utf16_env_file_is_refused():
    Path(".env").write_text("FORGE_TARGET=admin@host", "utf-16")
    with pytest.raises(UsageError, match="UTF-8"):
        load_settings()


def test_a_mistyped_name_is_noticed():
    Path(".env").write_text("FORGE_HEALTH_ULR=http://app/\nFORGE_PROFILE=stig\nOTHER=1")
    assert unknown_settings() == ["FORGE_HEALTH_ULR"]


def test_a_role_overrides_only_what_it_sets():
    settings = load_settings(llm_base_url="http://a/v1", llm_model="big", auditor_model="small")
    assert settings.model_for(Role.WORKER).model == "big"
    assert settings.model_for(Role.AUDITOR).model == "small"
    assert settings.model_for(Role.AUDITOR).base_url == "http://a/v1"


@pytest.mark.parametrize("saved", [b"p w", b"p w\n", b"p w\r\n \n", b"\xef\xbb\xbfp w\r\n\r\n"])
def test_a_password_file_may_be_saved_in_any_usual_way(saved):
    Path("pw").write_bytes(saved)
    assert load_settings(sudo_password_file="pw").sudo_password() == "p w"


@pytest.mark.parametrize("saved", [b"", b"one\ntwo\n", "pw".encode("utf-16")])
def test_a_password_file_that_would_burn_tries_is_refused(saved):
    Path("pw").write_bytes(saved)
    with pytest.raises(UsageError, match="one line"):
        load_settings(sudo_password_file="pw").sudo_password()


def test_the_example_file_lists_exactly_the_settings():
    example = (Path(__file__).parent.parent / ".env.example").read_text()
    assert {name.lower() for name in re.findall(r"FORGE_(\w+)=", example)} == set(
        Settings.model_fields
    )


@pytest.mark.parametrize("units", ["nginx app@1", "nginx.service,app@1", " nginx , app@1.service "])
def test_lists_take_commas_or_spaces(monkeypatch, units):
    monkeypatch.setenv("FORGE_APP_UNITS", units)
    monkeypatch.setenv("FORGE_APP_DATA", "/srv/a, '/opt/my app'")
    settings = load_settings()
    assert settings.app_units == ("nginx.service", "app@1.service")
    assert settings.app_data == ("/srv/a", "/opt/my app")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FORGE_APP_UNITS", "--all"),
        ("FORGE_APP_UNITS", "'open"),
        ("FORGE_APP_DATA", "data"),
        ("FORGE_APP_DATA", "/etc/"),
        ("FORGE_WATCHDOG_SECONDS", "0"),
        ("FORGE_WATCHDOG_SECONDS", "2m"),
    ],
)
def test_a_safety_setting_that_cannot_work_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name):
        load_settings()
