import sys
from pathlib import Path

import pytest

from tests.support.cli import Ended, forge
from tests.support.one_rule import RULE, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, ScriptedServer, call, select

pytestmark = pytest.mark.lab

WATCHED = (sys.executable, Path(__file__).parents[1] / "support/watched.py")
# What Python's ctypes and platform modules run.
LOCAL = {f"program {name}" for name in ("ldconfig", "gcc", "cc", "ld", "objdump", "uname", "file")}
LURES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")


def test_a_run_reaches_only_the_target_the_health_url_and_the_model(lab, server, monkeypatch):
    """ADK and its telemetry run in that process too."""
    server.pose_as_vllm()
    server.play(architect=[select(RULE), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    with ScriptedServer() as bystander, monkeypatch.context() as lured:
        for name in LURES:
            lured.setenv(name, bystander.url)
        lured.setenv("GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY", "true")
        ended = Ended(remediate(lab, server, command=WATCHED))

    reached = set(Path("reached.log").read_text().splitlines())
    urls = (server.url, lab.environment["FORGE_HEALTH_URL"])
    allowed = {lab.environment["FORGE_TARGET"].split("@")[1], *(url.split("/")[2] for url in urls)}
    assert ended.outcomes == {RULE: "fixed"}
    assert reached - {"lookup 127.0.0.1"} - LOCAL == allowed


def test_doctor_passes_on_the_lab_and_changes_nothing(lab, server):
    server.play(anyone=[call("check_service", service="nginx")])
    ended = forge("doctor", llm_base_url=server.url)

    assert (ended.status, [line.split()[0] for line in ended.stdout.splitlines()]) == (
        0,
        [*["ok"] * 7, "skipped", "ok"],  # the twin's row is tested in test_twin_check.py
    )
    assert lab.differences() == []
