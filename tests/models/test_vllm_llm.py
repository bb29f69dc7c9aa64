import json

import pytest
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.function_tool import FunctionTool
from google.genai import types

from gemma_forge.errors import ForgeError
from gemma_forge.models import vllm_llm
from gemma_forge.models.server import find_model, find_stops
from gemma_forge.models.vllm_llm import VllmLlm
from gemma_forge.paths import infra
from tests.support.scripted import call, completion, prose


def write(title: str, lines: int) -> str:
    """Write something."""
    return title * lines


async def ask(server, *contents, **options):
    request = LlmRequest(
        contents=list(contents) or [types.Content(role="user", parts=[types.Part(text="go")])],
        config=types.GenerateContentConfig(system_instruction="be brief"),
    )
    request.append_tools([FunctionTool(write)])
    llm = VllmLlm(model="m", base_url=server.url, max_tokens=50, **options)
    [response] = [response async for response in llm.generate_content_async(request)]
    return response


def calls_in(response):
    return [(c.name, c.args) for part in response.content.parts if (c := part.function_call)]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(vllm_llm, "PAUSES", (0, 0))


async def test_declarations_become_tools_and_a_call_is_never_forced(server):
    server.play(anyone=[call("write", title="x", lines=2)])
    response = await ask(server)
    [request] = server.requests["anyone"]
    assert request["tools"][0]["function"] == {
        "name": "write",
        "description": "Write something.",
        "parameters": {
            "type": "object",
            "properties": {"title": {"type": "string"}, "lines": {"type": "integer"}},
            "required": ["title", "lines"],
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
    ("arguments", "finish_reason", "tokens"),
    [
        ('{"title": "whole"}', "length", 10),
        ('{"title": "whole"}', "tool_calls", 50),
        ('{"title": "rm -rf /tmp/', "tool_calls", 10),
        ('["title"]', "tool_calls", 10),
        ('{"title": "\\ud800"}', "tool_calls", 10),
    ],
)
async def test_a_cut_off_or_broken_reply_yields_no_call(server, arguments, finish_reason, tokens):
    made = [{"function": {"name": "write", "arguments": a}} for a in ("{}", arguments)]
    server.play(anyone=[completion({"tool_calls": made}, finish_reason, tokens)])
    response = await ask(server)
    assert calls_in(response) == []
    assert "no call" in response.error_message


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ((200, "<html>proxy login</html>"), "proxy login"),
        ((200, {"error": {"message": "engine dead"}}), "engine dead"),
        ((200, {"choices": []}), "choices"),
        ((404, {"error": "no such model"}), "no such model"),
        ((503, "loading"), "loading"),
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


async def test_the_server_is_asked_for_its_model(server):
    assert await find_model(server.url, None, None) == "scripted"
    server.pages["/v1/models"] = {"data": [{"id": "a"}, {"id": "b"}]}
    assert await find_model(server.url, None, "b") == "b"
    with pytest.raises(ForgeError, match="FORGE_LLM_MODEL"):
        await find_model(server.url, None, None)


async def test_only_the_one_line_template_gets_a_stop(server):
    assert await find_stops(server.url, None) == []
    server.pages["/props"] = {"chat_template": "<|tool_call>call:"}
    assert await find_stops(server.url, None) == []
    server.pages["/props"] = {"chat_template": (infra("llama") / "smollm3.jinja").read_text()}
    assert await find_stops(server.url, None) == ["\n"]
