"""A larger model gets what the usual one gave up."""

import pytest

from gemma_forge.harness import agent_driver
from gemma_forge.settings import Role, load_settings
from tests.support.scripted import (
    KEEP,
    VENDOR,
    ScriptedServer,
    call,
    script,
    select,
    whole_text,
)
from tests.support.world import World, sound

NEEDS_A_PERSON = call("defer_rule", rule_id="partition_for_home", reason="it needs a disk")


@pytest.fixture
def larger():
    with ScriptedServer() as server:
        yield server


async def run_with_both(world, usual, larger):
    urls = {"llm_base_url": usual.url, "escalation_base_url": larger.url}
    settings = load_settings(**urls, escalation_model="gemma-4-31B", llm_api_key="usual-key")
    drive = await agent_driver.driver(settings, world.record)
    async with drive(world.operations) as (_, work):
        await work


async def test_it_gets_a_new_budget_and_the_failures_but_no_rule_that_needs_a_person(
    server, larger
):
    server.play(
        architect=[select("easy"), select("hard"), NEEDS_A_PERSON],
        worker=[VENDOR, script("exit:7")],
        auditor=[KEEP],
    )
    larger.play(architect=[select("hard")], worker=[script("pass:hard")], auditor=[KEEP])
    fixes = sound("easy") | {"hard": None, "partition_for_home": None}
    world = World(fixes, options={"tries": 1})
    await run_with_both(world, server, larger)

    assert world.outcomes() == {"easy": "fixed", "hard": "fixed", "partition_for_home": "deferred"}
    assert "partition_for_home" not in whole_text(larger.requests["architect"][0])
    assert "exit:7" in whole_text(larger.requests["worker"][0])
    assert "usual-key" not in str(larger.headers)
    assert world.operations.finished
    assert world.record.run.models == {"escalation": "gemma-4-31B"}


async def test_it_gets_a_rule_once_and_with_it_those_that_build_on_it(server, larger):
    give_up = call("defer_rule", rule_id="*", reason="no way")
    first, second = "package_aide_installed", "aide_build_database"
    server.play(architect=[call("defer_rule", rule_id=first, reason="no way"), give_up])
    larger.play(
        architect=[select(first), give_up], worker=[script(f"pass:{first}")], auditor=[KEEP]
    )
    world = World({first: None, second: None})
    await run_with_both(world, server, larger)
    assert world.outcomes() == {first: "fixed", second: "deferred"}
    assert first not in world.verdict(second)[1]
    assert world.worklist.for_a_larger_model() == []


async def test_it_is_not_asked_if_nothing_was_given_up(server, larger):
    server.play(architect=[select("a")], worker=[VENDOR], auditor=[KEEP])
    await run_with_both(world := World(sound("a")), server, larger)
    assert (world.operations.finished, larger.requests) == (True, {})


def test_without_a_url_it_is_on_the_usual_server_in_every_role():
    usual = {
        "llm_base_url": "http://127.0.0.1:8000/v1",
        "llm_api_key": "k",
        "auditor_model": "small",
    }
    choice = load_settings(**usual, escalation_model="big").escalated().model_for(Role.AUDITOR)
    assert (choice.base_url, choice.model) == (usual["llm_base_url"], "big")
    assert choice.api_key.get_secret_value() == "k"
    assert load_settings(**usual).escalated() is None
