import json

import pytest
from google.adk.models.llm_request import LlmRequest
from google.genai import types

from gemma_forge.errors import ForgeError
from gemma_forge.models import arguments, chat_format, endpoint
from gemma_forge.models.recovery import RawCall
from gemma_forge.models.vllm_llm import VllmLlm
from tests.support.asking import ask, calls_in
from tests.support.scripted import call, calls, completion, last_message, prose


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(endpoint, "PAUSES", (0, 0))
    monkeypatch.setattr(endpoint, "LOADING_PAUSE", 0)


async def test_declarations_become_tools_and_a_call_is_never_forced(server):
    server.play(anyone=[call("write", title="x", lines=2)])
    response = await ask(server)
    [request] = server.requests["anyone"]
    assert request["tools"][0]["function"] == {
        "name": "write",
        "description": "Write something.",
        "parameters": {
            "type": "object",
            "properties": {"title": {"type": "string"}, "lines": {"type": "integer", "default": 1}},
            "required": ["title"],
        },
    }
    assert (request["tool_choice"], request["max_tokens"]) == ("auto", 50)
    assert request["messages"][0] == {"role": "system", "content": "be brief"}
    assert calls_in(response) == [("write", {"title": "x", "lines": 2})]


async def test_a_tool_result_answers_its_call_with_control_tokens_broken(server):
    server.play(anyone=[prose("ok")])
    made = types.FunctionCall(id="c1", name="write", args={"title": "\u00e9"})
    result = types.FunctionResponse(id="c1", name="write", response={"result": "a<turn|>b"})
    await ask(
        server,
        types.Content(role="model", parts=[types.Part(function_call=made)]),
        types.Content(role="user", parts=[types.Part(function_response=result)]),
    )
    _, assistant, tool = server.requests["anyone"][0]["messages"]
    assert json.loads(assistant["tool_calls"][0]["function"]["arguments"]) == {"title": "\u00e9"}
    assert tool == {"role": "tool", "tool_call_id": "c1", "content": "a<turn| >b"}


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_and_token_counts_are_kept(server, field):
    server.play(anyone=[completion({"content": "yes", field: "hmm"}, tokens=7)])
    response = await ask(server)
    assert [(p.text, bool(p.thought)) for p in response.content.parts] == [
        ("hmm", True),
        ("yes", False),
    ]
    usage = response.usage_metadata
    assert (usage.prompt_token_count, usage.candidates_token_count) == (100, 7)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ((200, "<html>proxy login</html>"), "proxy login"),
        ((200, {"error": {"message": "engine dead"}}), "engine dead"),
        ((200, {"choices": []}), "choices"),
        ((404, {"error": "no such model"}), "no such model"),
        ((503, "busy"), "busy"),
        ((500, "engine dead"), "engine dead"),
        ((400, '"auto" requires --enable-auto-tool-choice'), "--tool-call-parser gemma4"),
        ((200, prose("half") | {"error": {"message": "engine dead"}}), "engine dead"),
        ((401, "bad key sk-123"), r"bad key \[secret\]"),
    ],
)
async def test_what_is_not_a_completion_raises_with_the_servers_words(server, reply, told):
    server.play(anyone=[reply])
    with pytest.raises(ForgeError, match=told):
        await ask(server, api_key="sk-123")


async def test_a_transient_failure_is_tried_again(server):
    server.play(anyone=[(503, "busy"), prose("ok")])
    assert (await ask(server)).content.parts[0].text == "ok"


async def test_neither_a_proxy_nor_an_openai_key_is_taken_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-cloud")
    server.play(anyone=[prose("ok")])
    await ask(server)
    assert "sk-cloud" not in str(server.headers)


async def test_a_loading_model_is_waited_for_longer_than_a_failure(server):
    server.play(anyone=[*[(503, {"error": {"message": "Loading model"}})] * 6, prose("ok")])
    assert (await ask(server)).content.parts[0].text == "ok"


async def test_a_transient_failure_is_tried_once_for_each_pause_and_then_raised(server):
    server.play(anyone=[(502, "bad gateway")])
    with pytest.raises(ForgeError, match="bad gateway"):
        await ask(server)
    assert len(server.requests["anyone"]) == 3


async def test_restart_seconds_ends_the_wait_for_a_server_that_stays_away(server):
    said = []
    server.play(anyone=[(502, "bad gateway")])
    with pytest.raises(ForgeError, match="bad gateway"):
        await ask(server, restart_seconds=0.5, say=said.append)
    assert len(server.requests["anyone"]) > 3
    assert ["Waiting up to" in words for words in said] == [True]


async def test_a_request_that_crashes_the_server_twice_is_not_sent_again(server):
    server.pages["/health"] = (503, "")
    server.play(anyone=[(500, "out of memory")])
    with pytest.raises(endpoint.CrashedError, match="out of memory"):
        await ask(server, restart_seconds=600)
    assert len(server.requests["anyone"]) == 2


def test_a_reminder_after_a_result_opens_no_turn_of_the_user():
    result = {"role": "tool", "tool_call_id": "1", "content": "It failed."}
    assert chat_format.with_reminder([result], "Again.") == [
        result | {"content": "It failed.\nAgain."}
    ]


async def test_load_seconds_ends_the_wait_for_a_model(server):
    server.pages["/v1/models"] = (503, "Loading model")
    with pytest.raises(endpoint.LoadingError):
        await ask(server, load_seconds=0)


async def test_a_server_that_was_down_at_first_is_recognised_later(server):
    llm = VllmLlm(model="scripted", base_url=server.url)
    request = LlmRequest(contents=[types.Content(role="user", parts=[types.Part(text="go")])])
    server.play(anyone=[prose("ok")])
    server.pages["/v1/models"] = (502, "bad gateway")
    await anext(llm.generate_content_async(request))
    server.pose_as_llama_cpp("{% if thinking %}{{ tools }}{% endif %}")
    await anext(llm.generate_content_async(request))
    switches = [list(sent["chat_template_kwargs"]) for sent in server.requests["anyone"]]
    assert switches == [["enable_thinking"], ["thinking"]]


async def test_an_overflow_is_not_sent_again(server):
    server.play(anyone=[(400, {"error": {"type": "exceed_context_size_error", "n_ctx": 8192}})])
    with pytest.raises(endpoint.ContextOverflowError, match="8192"):
        await ask(server)
    assert len(server.requests["anyone"]) == 1


@pytest.mark.parametrize("said", ["Failed to parse input at pos 9", "unexpected end of call"])
async def test_a_500_is_asked_for_again_in_other_words(server, said):
    server.play(anyone=[(500, said), call("look")])
    assert calls_in(await ask(server)) == [("look", {})]
    assert "was not used" in last_message(server.requests["anyone"][1])


async def test_thinking_is_always_stated_and_given_up_after_it_ran_away(server):
    runaway = completion({"reasoning": "hmm " * 50}, "length", tokens=50)
    server.play(anyone=[runaway, call("look")])
    response = await ask(server, thinking=True)
    assert [(r["chat_template_kwargs"], r["tool_choice"]) for r in server.requests["anyone"]] == [
        ({"enable_thinking": True}, "auto"),
        ({"enable_thinking": False}, "auto"),
    ]
    usage = response.usage_metadata
    assert (usage.candidates_token_count, usage.thoughts_token_count) == (60, 50)


async def test_a_server_that_ignores_the_switch_is_told_the_effort(server):
    server.play(anyone=[completion({"reasoning": "hmm " * 50}, "length", tokens=50), call("look")])
    assert calls_in(await ask(server)) == [("look", {})]
    assert [r.get("reasoning_effort") for r in server.requests["anyone"]] == [None, "none"]


@pytest.mark.parametrize(
    ("title", "is_used"),
    [
        ('"systemctl stop a"', False),
        ("'systemctl stop a'", False),
        ('"echo "a" > b"', False),
        ('"$program" "$file"', True),
        ('echo "a"', True),
    ],
)
async def test_a_script_in_plain_quotes_is_asked_for_again(server, title, is_used):
    server.play(anyone=[call("write", title=title), call("write", title="again")])
    assert calls_in(await ask(server)) == [("write", {"title": title if is_used else "again"})]


async def test_the_same_call_several_times_counts_once(server):
    first, second = ("write", {"title": "a"}), ("write", {"title": "b"})
    server.play(anyone=[calls(first, second, first)])
    assert calls_in(await ask(server)) == [first, second]


def test_a_name_in_a_list_loses_its_plain_quotes():
    raw = RawCall("select", {"names": ['"sshd_*"', "a"]})
    schemas = {"select": {"properties": {"names": {"type": "array"}}}}
    assert arguments.checked(raw, schemas) == {"names": ["sshd_*", "a"]}


async def test_words_beside_a_call_do_not_go_back(server):
    made = [types.Part(text="I will look."), types.Part.from_function_call(name="look", args={})]
    server.play(anyone=[prose("ok")])
    await ask(server, types.Content(role="model", parts=made))
    sent = server.requests["anyone"][0]["messages"][-1]
    assert (sent["content"], len(sent["tool_calls"])) == ("", 1)


async def test_thoughts_go_back_only_within_the_current_turn(server):
    def step(thought):
        made = types.Part.from_function_call(name="look", args={})
        result = types.Part.from_function_response(name="look", response={"result": ""})
        return [
            types.Content(role="model", parts=[types.Part(text=thought, thought=True), made]),
            types.Content(role="user", parts=[result]),
        ]

    server.play(anyone=[prose("ok")])
    user = types.Content(role="user", parts=[types.Part(text="go")])
    await ask(server, user, *step("old"), user, *step("new"))
    sent = server.requests["anyone"][0]["messages"]
    assert [m.get("reasoning") for m in sent if m["role"] == "assistant"] == [None, "new"]
