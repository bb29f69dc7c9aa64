"""How much the briefings say, users' own templates, and moves for which no model is asked."""

import re
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.harness import role_instructions
from gemma_forge.harness.briefing import templates
from gemma_forge.harness.tools.declarations import functions_of
from gemma_forge.settings import Role
from tests.harness.test_instructions import own
from tests.support.cli import invoke
from tests.support.runs import run
from tests.support.scripted import KEEP, REVERT, VENDOR, call, last_message, prose, script, select
from tests.support.world import World, sound

TOOLS = re.compile("|".join(rf"\b{f.__name__}\b" for role in Role for f in functions_of(role)))


async def told_in_a_rough_run(server, **settings):
    """Return all that the agents are told, apart from their instructions."""
    edit = call("add_line", path="/etc/stig", lines=["useless x"])
    scripts = map(script, ["exit:1", "pass:a harm", "pass:a stray", "pass:a"])
    server.play(
        architect=[*[select("a")] * 3, select("b"), call("defer_rule", rule_id="*", reason="no")],
        worker=[prose("Hm."), VENDOR, edit, call("explain_failure", why="?"), *scripts, VENDOR],
        auditor=[REVERT, REVERT, KEEP],
    )
    world = World({"a": None, "partition_for_home": None} | sound("b"))
    await run(world, server, **settings)
    assert (world.outcomes()["a"], world.operations.finished) == ("fixed", True)
    requests = (request for seen in server.requests.values() for request in seen)
    return [
        one["content"] for r in requests for one in r["messages"] if one["role"] in ("user", "tool")
    ]


async def test_light_guidance_names_no_call_and_keeps_the_facts(server):
    told = "\n".join(await told_in_a_rough_run(server, guidance="Light"))
    assert TOOLS.findall(told) == []
    facts = ("app URL failed", "is stray at /etc/site:2", "ready fix that has not been tried")
    assert [fact for fact in facts if fact not in told] == []


@pytest.mark.parametrize(
    ("model", "guidance", "names_calls"),
    [
        ("nvidia/Gemma-4-31B-IT-NVFP4", None, False),
        ("gemma4:26b-a4b", None, False),
        ("gemma-4-31B-it", "full", True),
        ("google/gemma-4-E4B-it", None, True),
        ("SmolLM3-3B-Q4_0", None, True),
        ("unknown-128bit", None, True),
    ],
)
async def test_a_large_model_gets_light_guidance_by_default(server, model, guidance, names_calls):
    server.play(architect=[select("a")], worker=[VENDOR], auditor=[KEEP])
    await run(World(sound("a")), server, llm_model=model, guidance=guidance)
    assert ("Call select_rules" in last_message(server.requests["architect"][0])) is names_calls


async def test_the_copied_templates_say_what_the_defaults_say(server):
    by_default = await told_in_a_rough_run(server)
    server.requests.clear()
    invoke("instructions", "copied")
    Path("state").rename("first")
    assert await told_in_a_rough_run(server, instructions_dir="copied") == by_default


async def test_a_users_block_replaces_one_message_however_the_file_was_saved(server):
    written = "\ufeff{% block choose %}\r\nPick one.\r\n{% endblock %}\r\n".encode()
    server.play(architect=[select("a")], worker=[VENDOR], auditor=[KEEP])
    await run(World(sound("a")), server, instructions_dir=own({"Cues-Full.jinja": written}))
    assert last_message(server.requests["architect"][0]).endswith("(1 rule)\nPick one.")
    assert last_message(server.requests["worker"][0]).endswith("Call apply_vendor_fix.")


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (b"Just words.", "has no block"),
        (b"{% block report %}\n{% if %}{% endblock %}", "auditor.jinja, line 2"),
        (b"{% block reprot %}{% endblock %}", "unknown block reprot.*report"),
        (b"{% block report %}{{ verdict }}{% endblock %}", "unknown variable verdict.*harm"),
        (b"{% block script %}{{ rules[0].titel }}{% endblock %}", "unknown variable .titel"),
        (b"{% block report %}{{ harm | loud }}{% endblock %}", "No filter named 'loud'"),
    ],
)
def test_a_bad_template_is_refused_before_a_run(written, cause):
    with pytest.raises(UsageError, match=cause):
        role_instructions.own_templates(own({"auditor.jinja": written}))


def test_a_template_that_fails_or_reaches_into_python_gives_an_error():
    written = "{% block script_ran %}{{ output.__class__.__doc__ }}{% endblock %}"
    own_templates = {"worker.jinja": templates.compiled("worker.jinja", written, Path("own"))}
    with pytest.raises(UsageError, match=r"script_ran of worker\.jinja fails"):
        templates.Wording(Role.WORKER, own=own_templates).message("script_ran", output="")


async def test_a_sound_batch_costs_one_call_to_choose_it_and_one_to_judge_it(server):
    server.play(architect=[select("a", "b")], auditor=[KEEP])
    world = World(sound("a", "b"))
    await run(world, server)
    assert {role: len(seen) for role, seen in server.requests.items()} == {
        "architect": 1,
        "auditor": 1,
    }
    forced = [said.split()[-1] for _, said in world.said("forced_move")]
    assert forced == ["apply_vendor_fix.", "check_health.", "finish."]
    assert (world.outcomes(), world.operations.finished) == ({"a": "fixed", "b": "fixed"}, True)


async def test_a_forced_move_does_not_hide_a_worker_that_never_decides(server):
    server.play(architect=[select("a", "b"), select("c")], worker=[prose("Hm.")], auditor=[KEEP])
    world = World(sound("a", "b") | {"c": None})
    await run(world, server)
    assert [said for _, said in world.said("stop")] == [
        "The Worker has not made one decision, so the run stops."
    ]
