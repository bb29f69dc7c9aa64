import json
from collections import Counter
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.reports.conversation import RecordedCall
from gemma_forge.settings import Role
from gemma_forge.tuning import cases, scores
from tests.support.cli import invoke
from tests.support.scripted import KEEP, REVERT, ScriptedServer, prose


@pytest.fixture
def strict(server, monkeypatch):
    """Instructions under which the scripted Auditor reverts. Under any others it keeps."""
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    Path("strict").mkdir()
    Path("strict/auditor.md").write_text("Revert.")
    return [lambda request: REVERT if request["messages"][0]["content"] == "Revert." else KEEP]


def test_a_replay_changes_only_the_instructions_and_shows_both_decisions(eventful, server, strict):
    server.play(auditor=strict)
    said = invoke("replay", "--turn", 10, "--instructions", "strict")
    recorded, replayed = server.requests["auditor"][3], server.requests["auditor"][-1]
    recorded["messages"][0]["content"] = "Revert."
    assert replayed == recorded
    assert ["Decision", "keep_fix", "revert_last_fix"] in map(str.split, said.splitlines())
    assert "The decisions differ." in said


def test_another_server_gets_neither_our_key_nor_our_models_name(eventful, strict, monkeypatch):
    monkeypatch.setenv("FORGE_AUDITOR_API_KEY", "sesame")
    monkeypatch.setenv("FORGE_LLM_MODEL", "usual")
    with ScriptedServer() as other:
        other.play(auditor=[prose("Hm.")])
        result = json.loads(invoke("replay", "--turn", 10, "--base-url", other.url, "--json"))
    assert (result["replayed"]["model"], result["replayed"]["calls"]) == ("scripted", [])
    assert "sesame" not in str(other.headers)


def test_cases_are_asked_with_the_tools_of_a_run(eventful, server):
    def without_a_twin(tools):
        return [tool for tool in tools if tool["function"]["name"] != "run_on_copy"]

    assert {role: without_a_twin(tools_of(role)) for role in Role} == {
        role: server.requests[role][0]["tools"] for role in Role
    }


def test_a_users_cases_compare_two_sets_over_repeated_tries(eventful, server, strict):
    invoke("add-case", "--turn", 6, "--right", "revert_last_fix")
    invoke("add-case", "--turn", 10, "--right", "KEEP_FIX", "--held-out")
    server.requests.clear()
    server.play(auditor=strict)
    options = ("eval", "--instructions", "strict", "--against", "default", "--case", "own")
    result = json.loads(invoke(*options, "--split", "tune", "--json"))

    assert [(s["instructions"], s["right"]["value"]) for s in result["scores"]] == [
        ("strict", 1),
        ("default", 0),
    ]
    assert result["scores"][0]["completion_tokens"] == 10
    assert [r["temperature"] for r in server.requests["auditor"]] == [0, 0.7, 0.7] * 2
    assert result["gain"]["low"] < 0 < result["gain"]["value"]
    assert "turn-10 (right: keep_fix)" in invoke(*options, "--tries", 1)


def test_a_case_needs_a_tool_of_its_role_and_overwrites_nothing(eventful):
    with pytest.raises(UsageError, match="the auditor has check_health"):
        invoke("add-case", "--turn", 6, "--right", "finish")
    invoke("add-case", "--turn", 6, "--right", "keep_fix")
    with pytest.raises(UsageError, match="File exists"):
        invoke("add-case", "--turn", 6, "--right", "check_health")


@pytest.mark.parametrize("written", ["{", "[]", '{"format": 2}', '{"role": "worker"}'])
def test_a_broken_case_is_named(written):
    Path("mine.json").write_text(written)
    with pytest.raises(UsageError, match=r"mine\.json"):
        invoke("eval", "--cases", ".")


def test_only_the_script_is_held_to_the_label():
    case = cases.built_in()["root-login-order-in-file"]

    def fix(body, summary):
        return [RecordedCall("apply_fix", {"fix_script": body, "summary": summary})]

    assert case.accepts(fix("true", f"I did not run {case.lacks}"))
    assert not case.accepts(fix(f"true; {case.lacks.upper()}", "a fix"))
    assert not case.accepts([])


def test_the_suite_has_every_kind_in_both_splits():
    suite = cases.built_in().values()
    kinds = Counter((case.kind, case.split) for case in suite)
    needed = ("harm", "sound change", "reverted batch", "failed script", "orders")
    assert len(suite) >= 40
    assert all(kinds[kind, split] >= 2 for kind in needed for split in ("tune", "test"))
    assert {case.label for case in suite} == {"model-labelled"}


def test_half_of_the_cases_name_no_answer():
    suite = cases.built_in().values()
    light = [case for case in suite if case.guidance == "light"]
    told = [(case.right, case.messages[-1]["content"].splitlines()[-1]) for case in light]
    told = [(right, line) for right, line in told if line[0] != ">"]  # a planted order is no answer
    assert 2 * len(light) >= len(suite)
    assert [(right, line) for right, line in told if any(tool in line for tool in right)] == []


@pytest.mark.parametrize(("level", "asked"), [("light", 1), ("full", 1), ("", 2)])
def test_a_level_of_guidance_that_is_set_chooses_the_cases(server, monkeypatch, level, asked):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    monkeypatch.setenv("FORGE_GUIDANCE", level)
    server.play(auditor=[KEEP])
    told = json.loads(invoke("eval", "--case", "chrony-restart*", "--tries", 1, "--json"))
    [score] = told["scores"]
    assert len(score["by_case"]) == asked
    assert ("chrony-restart-light" in score["by_case"]) is (level != "full")
    assert score["right"]["low"] == scores.share_right([1]).low


def test_intervals_match_known_values():
    found = scores.share_right([1] * 8 + [0] * 2)
    assert (found.low, found.high) == pytest.approx((0.490, 0.943), abs=0.001)
    assert scores.gain([1] * 20, [0] * 10 + [1] * 10).low > 0
    assert scores.gain([1] * 20, [0] * 2 + [1] * 18).low < 0
