"""A typed edit that is added to one source file reaches the Worker, its briefing and `eval`."""

import pytest

from gemma_forge.errors import RefusalError
from gemma_forge.harness.briefing import cues
from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.edits import of_system
from gemma_forge.remediation.edits.edit import Edit, typed_edit
from gemma_forge.reports.conversation import RecordedCall
from gemma_forge.scap.oval.conditions import Condition, Subject, Unmet
from gemma_forge.settings import Role
from gemma_forge.tuning.cases import Case
from tests.support.runs import run
from tests.support.scripted import CHECK, FINISH, KEEP, call, last_message, script, select
from tests.support.wording import WORKER
from tests.support.world import World


@typed_edit(cures=Subject.KERNEL)
def set_flag(name: str, on: bool = True) -> Edit:
    """Set a flag."""
    if not name:
        raise RefusalError("Give the flag's name.")
    return Edit(f"set the flag {name}", f"pass:{name}" if on else "useless")


@pytest.fixture(autouse=True)
def added(monkeypatch):
    monkeypatch.setattr(of_system, "set_flag", set_flag, raising=False)


def test_it_is_declared_by_its_signature_after_the_other_edits():
    declared = [tool["function"] for tool in tools_of(Role.WORKER)]
    assert [tool["name"] for tool in declared[-4:-2]] == ["set_port", "set_flag"]
    assert declared[-3] == {
        "name": "set_flag",
        "description": "Set a flag.",
        "parameters": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "on": {"default": True, "type": "boolean"}},
            "required": ["name"],
        },
    }


async def test_the_worker_fixes_a_rule_with_it_and_hears_its_refusals(server):
    worker = [call("set_flag", name=""), call("set_flag", name="a")]
    server.play(architect=[select("a"), FINISH], worker=worker, auditor=[KEEP])
    world = World({"a": None})
    await run(world, server)
    assert "Refused: Give the flag's name." in last_message(server.requests["worker"][1])
    assert world.outcomes() == {"a": "fixed"}


async def test_a_small_context_is_not_offered_it(server):
    server.pose_as_vllm(context=2048)
    server.play(architect=[select("a"), FINISH], worker=[script("pass:a")], auditor=[CHECK, KEEP])
    await run(World({"a": None}), server)
    [request] = server.requests["worker"]
    assert "set_flag" not in [tool["function"]["name"] for tool in request["tools"]]


def test_the_briefing_names_it_for_what_it_cures():
    unmet = Unmet(((Condition(Subject.KERNEL, "the flag must be set"),),))
    assert WORKER.cue(cues.cures(Diagnosis(unmet))[0]) == "Call set_flag."


def test_a_case_that_wants_a_fix_accepts_it():
    messages = [{"role": "user", "content": "Fix it."}]
    case = Case(role=Role.WORKER, right=("apply_fix",), contains="fips", messages=messages)
    assert case.accepts([RecordedCall("set_flag", {"name": "fips"})])
    assert not case.accepts([RecordedCall("set_flag", {"name": "other"})])
