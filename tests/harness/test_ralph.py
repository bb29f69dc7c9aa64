"""The real ADK loop and adapter, against a scripted server and a host in memory."""

import itertools
import json
import random
import re

import pytest
from google.adk.agents import LlmAgent, LoopAgent
from google.adk.apps import App
from google.adk.plugins import BasePlugin
from google.adk.plugins.global_instruction_plugin import GlobalInstructionPlugin
from google.adk.runners import InMemoryRunner, Runner

from gemma_forge.errors import ForgeError
from gemma_forge.harness.adk_runner import run_to_end
from gemma_forge.models import endpoint
from gemma_forge.record.enums import Actor
from tests.support.runs import run
from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    REVERT,
    SCAN,
    VENDOR,
    call,
    calls,
    completion,
    last_message,
    prose,
    script,
    select,
    whole_text,
)
from tests.support.world import World, sound

BASIC_TOOLS = set(
    "inspect_host apply_vendor_fix apply_fix ask_site explain_failure give_up".split()
)
TRIES = set("set_option add_line replace_line remove_line set_mode set_unit set_package".split())
TRIES |= {"set_owner", "grant_access", "set_port", "search_host"}


async def test_three_agents_each_with_their_own_tools_and_model(server, monkeypatch):
    started, run_async = [], Runner.run_async

    def note_what_runs(runner, **arguments):
        started.append(runner.agent)
        return run_async(runner, **arguments)

    monkeypatch.setattr(Runner, "run_async", note_what_runs)
    server.play(architect=[SCAN, select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    world = World(sound("a"))
    await run(world, server, auditor_model="small")
    [loop] = started
    assert (type(loop), loop.name) == (LoopAgent, "ralph_loop")
    assert [(isinstance(agent, LlmAgent), agent.name) for agent in loop.sub_agents] == [
        (True, "architect"),
        (True, "worker"),
        (True, "auditor"),
    ]
    assert {
        role: (len(seen), seen[0]["model"], {t["function"]["name"] for t in seen[0]["tools"]})
        for role, seen in server.requests.items()
    } == {
        "architect": (2, "scripted", {"run_stig_scan", "select_rules", "defer_rule", "finish"}),
        "worker": (1, "scripted", BASIC_TOOLS | TRIES),
        "auditor": (2, "small", {"check_health", "keep_fix", "revert_last_fix"}),
    }
    assert world.outcomes() == {"a": "fixed"}
    assert world.operations.finished


class Witness(BasePlugin):
    def __init__(self):
        super().__init__("witness")
        self.agents, self.prompts, self.escalations = [], [], []

    async def before_agent_callback(self, *, agent, callback_context):
        self.agents.append(agent.name)

    async def before_model_callback(self, *, callback_context, llm_request):
        self.prompts.append(llm_request.contents[0].parts[0].text)

    async def on_event_callback(self, *, invocation_context, event):
        self.escalations += [event.author] if event.actions.escalate else []


def with_plugins(*plugins):
    async def runner(agent):
        app = App(name="test", root_agent=agent, plugins=list(plugins))
        await InMemoryRunner(app=app).run_debug("Go.", quiet=True)

    return runner


async def test_one_round_is_one_change_even_if_an_agent_needs_a_reminder(server):
    server.play(
        architect=[prose("Hm."), select("a"), select("b"), FINISH],
        worker=[prose("Hm."), VENDOR],
        auditor=[CHECK, prose("Hm."), KEEP, CHECK, KEEP],
    )
    await run(World(sound("a", "b")), server, with_plugins(witness := Witness()))
    assert witness.agents == ["ralph_loop", *["architect", "worker", "auditor"] * 2, "architect"]
    assert witness.escalations == ["architect"]


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 1, 0)])
async def test_the_agents_cannot_work_in_another_order(server, order):
    async def reordered(loop):
        loop.sub_agents[:] = [loop.sub_agents[place] for place in order]
        await run_to_end(loop)

    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    with pytest.raises(RuntimeError, match="is due"):
        await run(World(sound("a")), server, reordered)


async def test_a_plugin_sees_the_request_and_what_it_adds_is_sent_and_recorded(server):
    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    world, witness = World(sound("a")), Witness()
    await run(world, server, with_plugins(witness, GlobalInstructionPlugin("Be brief.")))
    first = server.requests["architect"][0]
    assert witness.prompts[0] == last_message(first)
    assert first["messages"][0]["content"].startswith("Be brief.\n\nYou are the Architect.")
    assert next(e.body for e in world.events if hasattr(e, "body"))["messages"] == first["messages"]


async def test_the_worker_reads_every_earlier_attempt_at_its_rule(server):
    reverts = [call("revert_last_fix", reason=f"verdict {{{n}}}") for n in range(4)]
    server.play(
        architect=[*[select("a")] * 5, FINISH],
        worker=[*(script(f"try{n}") for n in range(4)), script("pass:a")],
        auditor=[*reverts, CHECK, KEEP],
    )
    await run(World({"a": None}), server)
    briefing = whole_text(server.requests["worker"][-1])
    assert all(f"verdict {{{n}}}" in briefing for n in range(4))
    assert "try3" in briefing
    assert "The setting is absent" in briefing


async def test_only_scripts_after_a_failed_one_are_sampled(server):
    server.play(
        architect=[*[select("a")] * 3, FINISH],
        worker=[script("try1"), script("try2"), script("pass:a")],
        auditor=[REVERT, REVERT, CHECK, KEEP],
    )
    await run(World({"a": None}), server, worker_model="gemma-4-E4B-it")
    names = ("temperature", "top_p", "top_k", "seed")
    sent = [[request.get(name) for name in names] for request in server.requests["worker"]]
    assert sent == [[0, None, None, None], [1.0, 0.95, 64, 1], [1.0, 0.95, 64, 2]]
    assert {request["temperature"] for request in server.requests["auditor"]} == {0}


async def test_one_hard_rule_does_not_end_the_run(server):
    defer = call("defer_rule", rule_id="hard", reason="no fix")
    server.play(
        architect=[*[select("hard")] * 3, defer, select("a"), FINISH],
        worker=[lambda request: VENDOR if "Rule a:" in whole_text(request) else prose("I cannot.")],
        auditor=[CHECK, KEEP],
    )
    world = World(sound("a") | {"hard": None})
    await run(world, server)
    assert world.outcomes() == {"a": "fixed", "hard": "deferred"}
    assert world.operations.finished


async def test_each_agent_reads_a_probes_fault_as_the_hosts_words(server):
    server.play(
        architect=[select("a"), select("a"), FINISH],
        worker=[script("pass:a harm"), script("pass:a")],
        auditor=[CHECK, REVERT, CHECK, KEEP],
    )
    await run(World({"a": None}), server)
    for role in ("architect", "worker", "auditor"):
        lines = whole_text(server.requests[role][1]).splitlines()
        assert {line for line in lines if "HTTP 502" in line} == {"> app URL failed (HTTP 502)"}


@pytest.mark.parametrize(
    "architect",
    [SCAN, prose("Let me think."), FINISH, call("no_such_tool"), completion({}, "length")],
)
async def test_an_architect_that_never_decides_stops_the_run(server, architect):
    server.play(architect=[architect])
    world = World(sound("a"))
    await run(world, server)
    assert not world.operations.finished
    assert [actor for actor, _ in world.said("stop")] == ["interlock"]
    assert len(server.requests["architect"]) <= 10


@pytest.mark.parametrize("worker", [prose("I cannot."), call("inspect_host", what="ports")])
async def test_a_worker_that_never_applies_stops_the_run(server, worker):
    server.play(architect=[select("a"), select("b")], worker=[worker])
    world = World(sound("a", "b"))
    await run(world, server)
    assert world.state["ran"] == []
    assert "Worker found no fix" in last_message(server.requests["architect"][1])
    assert world.said("stop") == [
        ("interlock", "The Worker has not made one decision, so the run stops.")
    ]
    assert not world.operations.finished


async def test_new_useless_scripts_for_ever_end_with_the_rule_deferred(server):
    numbers = itertools.count()
    server.play(
        architect=[select("a")], worker=[lambda _: script(f"x{next(numbers)}")], auditor=[REVERT]
    )
    world = World({"a": None})
    await run(world, server)
    assert (len(world.worklist.changes), world.operations.finished) == (12, True)
    assert world.outcomes() == {"a": "deferred"}
    assert "it has had all its tries" in world.verdict("a")[1]


@pytest.mark.parametrize("auditor", [prose("Looks good."), CHECK])
async def test_without_a_verdict_the_interlock_reverts_under_its_own_name(server, auditor):
    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[auditor])
    world = World(sound("a"))
    await run(world, server)
    assert [actor for actor, _ in world.said("revert")] == ["interlock"]
    assert world.state["ran"] == []


async def test_a_cut_off_script_never_runs_and_is_asked_for_again(server):
    cut = script("pass:a harm")
    cut["choices"][0]["finish_reason"] = "length"
    server.play(
        architect=[select("a"), FINISH], worker=[cut, script("pass:a")], auditor=[CHECK, KEEP]
    )
    world = World(sound("a"))
    await run(world, server)
    assert [change.script.fix for change in world.worklist.changes] == ["pass:a"]
    assert "cut off" in last_message(server.requests["worker"][1])


async def test_arguments_of_the_wrong_type_are_refused(server):
    server.play(
        architect=[call("select_rules", rule_ids="abc", plan=""), select("a"), FINISH],
        worker=[call("inspect_host", what="shell", name="id"), VENDOR],
        auditor=[CHECK, KEEP],
    )
    await run(World(sound("a", "b", "c"), scope=["a"]), server)
    assert "select_rules.rule_ids has wrong" in last_message(server.requests["architect"][1])
    assert "inspect_host.what has wrong" in last_message(server.requests["worker"][1])


async def test_a_revert_script_that_a_model_still_sends_is_dropped_and_nothing_else_is(server):
    given = {"fix_script": "pass:a", "summary": "mine"}
    worker = [
        call("apply_fix", **given, undo="x"),
        call("apply_fix", **given, revert_script="harm"),
    ]
    server.play(architect=[select("a"), FINISH], worker=worker, auditor=[CHECK, KEEP])
    world = World({"a": None})
    await run(world, server)
    first, second = server.requests["worker"]
    assert "revert_script" not in json.dumps(first)
    assert "'undo' was unexpected" in last_message(second)
    assert (world.outcomes(), world.state["ran"]) == ({"a": "fixed"}, ["pass:a"])


async def test_two_fixes_in_one_reply_open_one_change(server):
    both = calls(*[("apply_fix", {"fix_script": s, "summary": ""}) for s in ("pass:a", "harm")])
    server.play(architect=[select("a"), FINISH], worker=[both], auditor=[CHECK, KEEP])
    world = World(sound("a"))
    await run(world, server)
    assert world.state["ran"] == ["pass:a"]


@pytest.mark.parametrize("name", ["made_up", "closed"])
async def test_a_model_that_names_no_open_rule_is_given_the_list_in_the_schema(server, name):
    server.pose_as_llama_cpp()
    server.play(architect=[select(name), prose("?")])
    world = World(sound("a", "closed"))
    world.operations.defer(Actor.POLICY, "closed", "not now")
    await run(world, server)
    first, second = (
        request["tools"][-1]["function"]["parameters"]["properties"]["rule_ids"]["items"]
        for request in server.requests["architect"][:2]
    )
    assert (first.get("enum"), second["enum"]) == (None, ["a"])


async def test_a_failing_model_server_ends_the_loop_with_its_words(server):
    server.play(architect=[(400, "engine dead")])
    with pytest.raises(ForgeError, match="engine dead"):
        await run(World(sound("a")), server)


async def test_a_run_outlasts_a_restart_of_the_server_with_its_change_open(
    server, monkeypatch, capsys
):
    monkeypatch.setattr(endpoint, "PAUSES", (0,))

    def crash(_):
        server.pages["/health"] = (503, "")
        return 500, "engine dead"

    away = [crash, (502, ""), (502, "")]
    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, *away, KEEP])
    world = World(sound("a"))
    await run(world, server)
    assert world.outcomes() == {"a": "fixed"}
    assert "engine dead Since then it is down. Waiting up to 10 minutes" in capsys.readouterr().out


async def test_thinking_is_per_role_and_recorded_with_its_count_and_prose_is_asked_again(server):
    server.pose_as_llama_cpp("{% if thinking %}{{ tools }}{% endif %}")
    musing = completion({"content": "I would.", "reasoning_content": "one two three"})
    server.play(architect=[select("a"), FINISH], worker=[musing, VENDOR], auditor=[CHECK, KEEP])
    world = World(sound("a"))
    await run(world, server, worker_thinking="on")
    assert {role: seen[-1]["chat_template_kwargs"] for role, seen in server.requests.items()} == {
        "architect": {"thinking": False},
        "worker": {"thinking": True},
        "auditor": {"thinking": False},
    }
    [thought] = [vars(event) for event in world.events if getattr(event, "reasoning", None)]
    assert (thought["reasoning"], thought["reasoning_tokens"]) == ("one two three", 3)
    assert world.outcomes() == {"a": "fixed"}


def size(request):
    return len(json.dumps([request["messages"], request["tools"]])) // 3


async def test_a_small_context_is_met_by_the_servers_own_count(server):
    server.pose_as_vllm(context=2048)
    server.play(architect=[select("a"), FINISH], worker=[script("pass:a")], auditor=[CHECK, KEEP])
    await run(World({"a": None}, noise="words " * 5000), server)
    [request] = server.requests["worker"]
    assert 1000 < size(request) <= 2048 - request["max_tokens"]
    assert last_message(request).endswith("or inspect_host.")
    assert {tool["function"]["name"] for tool in request["tools"]} == BASIC_TOOLS


async def test_an_overflow_shrinks_the_briefing_until_it_fits(server):
    def worker(request):
        too_long = (400, "This model's maximum context length is 1000 tokens.")
        return too_long if size(request) > 1000 else script("pass:a")

    server.play(architect=[select("a"), FINISH], worker=[worker], auditor=[CHECK, KEEP])
    world = World({"a": None}, noise="words " * 5000)
    await run(world, server)
    assert len(server.requests["worker"]) > 1
    assert world.outcomes() == {"a": "fixed"}


async def test_an_overflow_that_nothing_cures_ends_the_run_with_the_servers_words(server):
    server.play(architect=[(400, "maximum context length is 10 tokens")])
    with pytest.raises(ForgeError, match="is 10 tokens"):
        await run(World(sound("a")), server)
    assert len(server.requests["architect"]) < 5


async def test_every_request_fits_the_context_however_much_is_said(server):
    """Digits, because each is a token of its own: the bound below needs no tokenizer."""
    rng = random.Random(1)

    def digits(size):
        return "".join(rng.choices("0123456789", k=size))

    def architect(request):
        names = re.findall(r"^- (\S+) \(has no", last_message(request), re.MULTILINE)
        if not names:
            return (
                call("defer_rule", rule_id="*", reason="enough")
                if "- " in last_message(request)
                else FINISH
            )
        return call("select_rules", rule_ids=names[:2], plan=digits(9000))

    many = calls(*[("inspect_host", {"what": "file", "name": "/x"})] * 30)
    look = call("inspect_host", what="file", name="/x")
    steps = itertools.cycle([look] * 5 + [many, "exit:1 {}", "exit:2 {}", "{}"])

    def worker(_):
        step = next(steps)
        return script(step.format(digits(9000))) if isinstance(step, str) else step

    def auditor(request):
        if "Call check_health" in last_message(request):
            return CHECK
        return call("revert_last_fix", reason=digits(9000))

    server.play(architect=[architect], worker=[worker], auditor=[auditor])
    world = World({f"r_{n}": None for n in range(8)}, noise=digits(50_000) + "<turn|>")
    await run(world, server)
    assert len(world.worklist.changes) == 9
    for request in itertools.chain(*server.requests.values()):
        body = json.dumps([request["messages"], request["tools"]])
        numerals = sum(map(str.isdigit, body))
        assert numerals + (len(body) - numerals) / 3 + request["max_tokens"] <= 8192
        assert "<turn|>" not in body


async def test_a_password_or_hash_that_a_model_makes_up_goes_nowhere(server):
    made_up = ["echo 'root:Tr0ub4dor' | chpasswd", "usermod -p '$6$salt$abcdefghijklmnopqrst' root"]
    server.play(
        architect=[select("a"), FINISH],
        worker=[*map(script, made_up), script("pass:a")],
        auditor=[CHECK, KEEP],
    )
    world = World({"a": None})
    await run(world, server)
    assert world.state["ran"] == ["pass:a"]
    assert "may not hold a password" in last_message(server.requests["worker"][1])
    assert not re.search("Tr0ub4dor|abcdefghijklmnop", f"{server.requests}{world.events}")
