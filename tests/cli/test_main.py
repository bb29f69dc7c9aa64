import socket
import tomllib
from pathlib import Path

import pytest

from gemma_forge import lab
from gemma_forge.errors import UsageError
from tests.support.cli import forge


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_an_unreachable_host_fails_with_the_cure(closed_port):
    ended = forge("remediate", "--no-model", "--json", target=f"admin@127.0.0.1:{closed_port}")
    assert (ended.status, ended.json["status"]) == (1, "failed")
    assert "cannot be reached" in ended.stderr
    assert "FORGE_TARGET" in ended.stderr


def test_a_model_server_that_is_down_is_found_before_the_host_is_touched(closed_port):
    address = f"127.0.0.1:{closed_port}"
    ended = forge("remediate", target=address, llm_base_url=f"http://{address}/v1")
    assert ended.status == 1
    assert "model server" in ended.stderr
    assert "FORGE_LLM_BASE_URL" in ended.stderr


@pytest.mark.parametrize("minutes", ["0", "nan"])
def test_a_senseless_time_cap_is_bad_usage(minutes):
    ended = forge("remediate", "--json", "--max-minutes", minutes)
    assert (ended.status, ended.json["status"]) == (2, "failed")


def test_the_version_is_the_packages_and_needs_no_valid_settings():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ended = forge("--version", target="not a host")
    assert (ended.status, ended.stdout) == (0, f"gemma-forge {project['version']}\n")


def test_a_bad_setting_is_bad_usage():
    ended = forge("scan", target="not a host")
    assert ended.status == 2
    assert "FORGE_TARGET" in ended.stderr


def test_the_lab_says_that_it_needs_root(monkeypatch):
    monkeypatch.setattr(lab.os, "geteuid", lambda: 1000)
    with pytest.raises(UsageError, match="needs root"):
        lab.up(print)


def test_approve_without_a_terminal_is_refused_before_any_host_is_asked():
    ended = forge("remediate", "--approve", target="nobody@127.0.0.1:1")
    assert ended.status == 2
    assert "--approve needs a terminal" in ended.stderr
