"""Stand-ins that answer as each server's source says it does."""

import pytest

from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.models import endpoint
from gemma_forge.models import server as servers
from gemma_forge.models.endpoint import Endpoint
from gemma_forge.models.template import Template
from gemma_forge.paths import infra
from tests.support.asking import ask
from tests.support.model_files import CURRENT, GEMMA
from tests.support.scripted import prose

PATH = "/Users/a/models/gemma-4-E4B-it-4bit"
HELLO = [{"role": "user", "content": "one two three"}]


async def find(server, wanted=None, **options):
    return await servers.discover(Endpoint(server.url), wanted, **options)


async def count(found):
    return await found.count_prompt(found.request(HELLO, (), 9, thinking=False))


async def test_vllm_states_its_model_and_context_and_counts(server):
    server.pose_as_vllm(4096)
    found = await find(server, "scripted")
    assert (found.kind, found.model, found.context) == ("vLLM", "org/scripted", 4096)
    assert await count(found) == 18
    with pytest.raises(UsageError, match="serves org/scripted, not other"):
        await find(server, "other")


async def test_llama_cpp_counts_through_its_template(server):
    server.pose_as_llama_cpp(GEMMA)
    found = await find(server)
    assert (found.kind, found.context, await count(found)) == ("llama.cpp", 8192, 3)
    assert found.template.is_outdated


@pytest.mark.parametrize("wanted", ["", "Gemma-4-E4B-it-4bit"])
async def test_mlx_vlm_is_waited_for_and_sent_the_full_path(server, monkeypatch, wanted):
    monkeypatch.setattr(endpoint, "LOADING_PAUSE", 0)
    ready = {"loaded_model": PATH, "model_ready": True, "effective_context_limit": 131072}
    answers = iter([{"loaded_model": None, "model_ready": False}] * 3)
    server.pages["/health"] = lambda _: next(answers, ready)
    server.pages["/v1/responses/input_tokens"] = lambda body: {"input_tokens": len(body["input"])}
    server.play(anyone=[prose("ok")])
    await ask(server, model=wanted)
    [request] = server.requests["anyone"]
    assert (request["model"], request["enable_thinking"]) == (PATH, False)
    assert await count(await find(server)) == 1


async def test_mlx_lm_is_not_told_to_load_something_from_its_cache(server):
    server.pages = {
        "/health": {"status": "ok"},
        "/v1/models": {"data": [{"id": "a/b"}, {"id": PATH}]},
    }
    found = await find(server)
    assert (found.model, await count(found)) == ("default_model", None)
    assert (await find(server, "gemma-4-E4B-it-4bit")).model == PATH


@pytest.mark.parametrize(
    ("loaded", "context"),
    [([], 4096), ([{"model": "gemma4:latest", "context_length": 32768}], 32768)],
)
async def test_ollama_is_told_the_effort_and_its_context_is_never_overrated(
    server, loaded, context
):
    server.pages["/v1/models"] = {"data": [{"id": "gemma4:latest", "owned_by": "library"}]}
    server.pages["/api/ps"] = {"models": loaded}
    found = await find(server, "gemma4")
    assert (found.kind, found.context) == ("Ollama", context)
    efforts = [found.request(HELLO, (), 9, thinking=t)["reasoning_effort"] for t in (False, True)]
    assert efforts == ["none", "medium"]


async def test_lm_studios_one_chat_model_needs_no_name(server):
    chat = {"id": "google/gemma-4", "max_context_length": 262144, "loaded_context_length": 6000}
    listed = {"data": [chat, {"id": "nomic", "type": "embeddings"}]}
    unknown = {"error": "Unexpected endpoint or method."}
    server.pages = {"/v1/models": listed, "/api/v0/models": listed, "/api/ps": unknown}
    found = await find(server)
    assert (found.kind, found.model, found.context) == ("LM Studio", "google/gemma-4", 6000)
    assert found.request(HELLO, (), 9, thinking=False)["reasoning_effort"] == "none"


async def test_another_server_with_several_models_needs_a_name(server):
    server.pages["/v1/models"] = {"data": [{"id": "a"}, {"id": "b"}]}
    assert (await find(server, "b")).model == "b"
    with pytest.raises(UsageError, match="FORGE_LLM_MODEL"):
        await find(server)


async def test_a_model_that_never_loads_is_given_up(server):
    server.pages["/v1/models"] = (503, "Loading model")
    said = []
    with pytest.raises(ForgeError, match="Loading model"):
        await find(server, say=said.append, load_seconds=0)
    assert "Waiting" in said[0]


async def test_only_the_one_line_template_ends_at_a_newline_and_must_call(server):
    server.play(anyone=[prose("ok")])
    for template in (GEMMA, (infra("llama") / "smollm3.jinja").read_text()):
        server.pose_as_llama_cpp(template)
        await ask(server)
    sent = [(r.get("t_max_predict_ms"), r["tool_choice"]) for r in server.requests["anyone"]]
    assert sent == [(None, "auto"), (1, "required")]


@pytest.mark.parametrize(
    ("source", "switch"),
    [
        (GEMMA + CURRENT, "enable_thinking"),
        ("{% if thinking is defined and thinking %}", "thinking"),
        (
            "{% set thinking = message.thinking %}{{ '<thinking>' + thinking }} enable_thinking",
            None,
        ),
    ],
)
def test_the_switch_is_a_variable_of_the_template(source, switch):
    assert Template(source).thinking_switch == switch
