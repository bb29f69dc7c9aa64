"""Older ADK releases could not build tools whose annotations were strings (docs/gotchas.md)."""

import inspect
import types

import pytest
from google.adk.events import EventActions

from gemma_forge.harness.tools import architect, auditor, tries, worker
from gemma_forge.harness.tools.guard import GuardedTool
from gemma_forge.harness.turns import Turns
from gemma_forge.record.enums import Actor
from gemma_forge.settings import Role
from tests.support.world import World, sound

FUTURE = "from __future__ import annotations\n"


def load(module, prefix, role, world):
    namespace = {"__name__": module.__name__}
    source = prefix + inspect.getsource(module).replace(FUTURE, "")
    exec(compile(source, module.__file__, "exec", dont_inherit=True), namespace)
    functions = namespace["tools"](world.operations)
    own = [f for f in functions if f.__module__ == module.__name__]
    assert {isinstance(f.__annotations__["return"], str) for f in own} == {bool(prefix)}
    return {f.__name__: GuardedTool(f, role, Turns(world.operations)) for f in functions}


@pytest.mark.parametrize(
    ("module", "role"),
    [
        (architect, Role.ARCHITECT),
        (worker, Role.WORKER),
        (tries, Role.WORKER),
        (auditor, Role.AUDITOR),
    ],
)
def test_declarations_are_the_same_with_and_without_postponed_annotations(module, role):
    world = World({"a": None})
    plain, postponed = (
        [tool._get_declaration() for tool in load(module, prefix, role, world).values()]
        for prefix in ("", FUTURE)
    )
    assert plain == postponed
    assert any(declaration.parameters_json_schema for declaration in plain)


@pytest.mark.parametrize("prefix", ["", FUTURE])
async def test_a_tool_runs_either_way(prefix):
    world = World(sound("a"))
    world.operations.select(Actor.ARCHITECT, ["a"], "")
    tool = load(worker, prefix, Role.WORKER, world)["inspect_host"]
    context = types.SimpleNamespace(actions=EventActions())
    assert "> ports" in await tool.run_async(args={"what": "ports"}, tool_context=context)
