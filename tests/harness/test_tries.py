"""The Worker's cheap tries, through the real loop, on a host in memory."""

import itertools
import json

import pytest

from gemma_forge.record.change import State
from tests.support.runs import run
from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    REVERT,
    VENDOR,
    call,
    last_message,
    prose,
    script,
    select,
    whole_text,
)
from tests.support.world import World, sound

WHY = call("explain_failure", why="the file is\nanother")
GIVE_UP = call("give_up", reason="nothing works here")


def trying(words):
    return call("add_line", path="/etc/stig", lines=[f" {words} x"])


def told(server, role):
    return [last_message(request) for request in server.requests[role]]


async def test_failed_tries_need_no_auditor_and_load_nothing_and_a_good_one_runs_once(server):
    bad = ["useless", "exit:3", "pass:a stray", "pass:a shadow:a"]
    server.play(
        architect=[select("a"), FINISH],
        worker=[*map(trying, bad), trying("pass:a unshadow:a")],
        auditor=[KEEP],
    )
    world, loads, runs = World({"a": None}), [], []
    world.before_request = runs.append

    def load(_):
        loads.append(list(world.state["ran"]))

    world.load_configuration = load
    await run(world, server)
    assert [change.state for change in world.worklist.changes] == [State.FAILED] * 4 + [State.KEPT]
    [kept] = world.state["ran"]
    assert ("unshadow:a" in kept, loads, runs.count("run_fix")) == (True, [[kept]], 5)
    causes = ["still fails", "exit status was 3", "is stray at /etc/site:2", "a line wins"]
    assert all(map(str.__contains__, told(server, "worker")[1:], causes))
    [report] = told(server, "auditor")
    assert "1 of 1 selected rules now pass" in report


async def test_a_try_that_breaks_the_host_is_taken_back_before_any_model_is_asked(server):
    world = World({"a": None})
    server.play(
        architect=[select("a"), FINISH],
        worker=[trying("pass:a harm"), lambda _: prose("") if world.state["harmed"] else GIVE_UP],
    )
    await run(world, server)
    assert "> it broke the host: app URL failed" in told(server, "worker")[1]
    assert world.record.run.deferred == {"a": "nothing works here"}


async def test_the_workers_sentence_reaches_its_next_try_the_architect_and_the_record(server):
    server.play(
        architect=[select("a"), select("a"), FINISH],
        worker=[trying("useless"), WHY, WHY, WHY, WHY, trying("pass:a")],
        auditor=[KEEP],
    )
    world = World({"a": None})
    await run(world, server)
    assert told(server, "worker")[1].endswith("Call explain_failure.")
    assert 'worker: "the file is another"' in told(server, "architect")[1]
    assert "You said: the file is another" in told(server, "worker")[-1]
    assert world.record.run.changes[1].verdict.explanation == "the file is another"


async def test_edits_that_help_add_up_and_others_are_dropped(server):
    edits = [trying("useless"), trying("step"), trying("step"), trying("pass:a")]
    server.play(architect=[select("a"), FINISH], worker=edits, auditor=[KEEP])
    world = World({"a": None})
    await run(world, server)
    assert [change.verdict.helped for change in world.worklist.changes] == [False, True, False]
    [kept] = world.state["ran"]
    assert ["useless" in kept, "step" in kept, "pass:a" in kept] == [False, True, True]


async def test_a_script_runs_after_the_edits_that_helped(server):
    worker = [trying("step"), script("pass:a")]
    server.play(architect=[select("a"), FINISH], worker=worker, auditor=[CHECK, KEEP])
    world = World({"a": None})
    await run(world, server)
    [kept] = world.state["ran"]
    assert kept.index("step") < kept.index("pass:a")


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


async def test_a_repeated_edit_is_sampled_again_and_never_joins_the_conversation(server):
    replies = [trying("useless")] * 3 + [script("pass:a")]
    server.play(architect=[select("a"), FINISH], worker=replies, auditor=[KEEP])
    world = World({"a": None})
    await run(world, server)
    _, first, wider, last = server.requests["worker"]
    assert first["messages"] == wider["messages"] == last["messages"]
    assert len({request["seed"] for request in (first, wider, last)}) == 3
    assert ["add_line" in offered(request) for request in (wider, last)] == [True, False]
    errors = [event.error for event in world.events if event.kind == "model_reply"]
    assert errors.count("it repeats a fix that has failed") == 2
    assert (world.said("refusal"), world.outcomes()) == ([], {"a": "fixed"})


async def test_a_script_that_comes_again_in_any_spelling_and_every_sample_is_refused(server):
    again = [script("exit:1"), *[script("# anew\n  exit:1\n")] * 3, GIVE_UP]
    server.play(architect=[select("a"), FINISH], worker=again)
    world = World({"a": None})
    await run(world, server)
    assert len(world.worklist["a"].own_tries) == 1
    assert ["already failed" in said for said in told(server, "worker")] == [False] * 4 + [True]


async def test_a_repeated_script_is_sampled_again_without_the_failed_one_in_sight(server):
    why = call("explain_failure", why="It has a typo.")
    replies = [script("exit:1 typo-here"), why, script("exit:1 typo-here"), script("pass:a")]
    server.play(architect=[select("a"), FINISH], worker=replies, auditor=[KEEP])
    world = World({"a": None})
    await run(world, server)
    first, again = (json.dumps(one["messages"]) for one in server.requests["worker"][2:])
    assert ("typo-here" in first, "typo-here" in again) == (True, False)
    assert "It has a typo." in again
    assert world.outcomes() == {"a": "fixed"}


async def test_a_failed_script_costs_no_try_of_an_unrelated_rule_selected_with_its_own(server):
    server.play(
        architect=[select("a", "b"), select("b"), FINISH],
        worker=[script("exit:1"), GIVE_UP, script("pass:b")],
        auditor=[KEEP],
    )
    world = World({"a": None, "b": None})
    await run(world, server)
    assert world.outcomes() == {"a": "deferred", "b": "fixed"}
    assert len(world.worklist["b"].attempts) == 1


@pytest.mark.parametrize(
    ("budget", "tool", "made"),
    [(None, trying, 12), (2, trying, 2), (20, trying, 20), (2, script, 2)],
)
async def test_the_budget_ends_the_tries_of_a_worker_that_would_go_on(server, budget, tool, made):
    numbers = itertools.count()
    server.play(
        architect=[select("a")],
        worker=[lambda _: tool(f"x{next(numbers)}")],
        auditor=[REVERT],
    )
    world = World({"a": None}, options={"tries": budget})
    await run(world, server)
    assert (len(world.worklist["a"].own_tries), world.operations.finished) == (made, True)
    assert world.record.run.deferred["a"].startswith("it has had all its tries")


@pytest.mark.parametrize(("budget", "made"), [(None, 12), (30, 30)])
async def test_edits_and_scripts_share_one_budget(server, budget, made):
    numbers, tools = itertools.count(), itertools.cycle([trying, script])
    server.play(
        architect=[select("a")],
        worker=[lambda _: next(tools)(f"x{next(numbers)}")],
        auditor=[REVERT],
    )
    world = World({"a": None}, options={"tries": budget})
    await run(world, server)
    assert [change.is_try for change in world.worklist["a"].own_tries] == [True, False] * (
        made // 2
    )
    assert world.outcomes() == {"a": "deferred"}


@pytest.mark.parametrize(("budget", "cue"), [(None, "Else: Call give_up"), (8, "Or, if no fix")])
async def test_after_three_failures_giving_up_comes_first_unless_the_user_set_a_budget(
    server, budget, cue
):
    server.play(architect=[select("a"), FINISH], worker=[*map(trying, "xyz"), GIVE_UP])
    await run(World({"a": None}, options={"tries": budget}), server)
    assert [cue in said for said in told(server, "worker")] == [False, False, False, True]


async def test_three_tries_that_did_harm_end_the_budget(server):
    harmful = [trying(f"pass:a harm {number}") for number in range(4)]
    server.play(architect=[select("a"), FINISH], worker=[*harmful, GIVE_UP])
    world = World({"a": None})
    await run(world, server)
    assert len(world.worklist["a"].own_tries) == 3


async def test_a_rule_is_not_given_up_while_it_has_an_untried_fix(server):
    server.play(architect=[select("a"), FINISH], worker=[GIVE_UP, VENDOR], auditor=[CHECK, KEEP])
    world = World(sound("a"))
    await run(world, server)
    assert world.outcomes() == {"a": "fixed"}


async def test_the_architect_opens_on_what_is_ready_and_on_the_cause_of_the_last_failure(server):
    server.play(
        architect=[select("a"), select("a"), FINISH],
        worker=[VENDOR, trying("unshadow:a pass:a")],
        auditor=[CHECK, REVERT, KEEP],
    )
    await run(World({"a": "pass:a shadow:a"}), server)
    first, second = told(server, "architect")
    assert "- a (1 rule)" in first
    assert "> a: is not in force: a line wins, from /etc/site:1" in second
    assert "pass:a shadow:a" in whole_text(server.requests["worker"][1])


async def test_a_search_comes_in_pages_that_lose_no_line(server):
    pages = [call("search_host", path="/etc/x", text="y", page=n) for n in range(1, 7)]
    server.play(architect=[select("a"), FINISH], worker=[*pages, GIVE_UP])
    await run(World({"a": None}), server)
    shown = [row for said in told(server, "worker")[1:] for row in said.splitlines()]
    assert [row for row in shown if row[0] == ">"] == [
        f"> {n}: line {n} of y" for n in range(1, 201)
    ]
    assert "Refused: The pages are 1 to" in shown[-2]
