"""Calls are judged by what the model wrote, whatever the server's parser made of it.

tests/servers sends the same replies through the real servers.
"""

import asyncio
import json
import re
from pathlib import Path

import pytest
from markupsafe import escape
from pydantic import SecretStr

from gemma_forge.cli.probe_server import probe_servers
from gemma_forge.errors import ForgeError
from gemma_forge.models import asking, endpoint
from gemma_forge.models.endpoint import Endpoint
from gemma_forge.models.server import discover
from gemma_forge.paths import infra
from gemma_forge.settings import load_settings
from tests.cli.test_probe import sound as sound_stack
from tests.servers.replies import ALL, ODD, Case, calls_run, written
from tests.support.cli import invoke
from tests.support.runs import recorded_run
from tests.support.scripted import FINISH, KEEP, call, calls, completion, prose, select
from tests.support.world import World, sound

STRAY = ODD["delimiter inside a string"]
MANGLED = call("run_on_copy", command="rm -rf /var/lib/")
TRUE = Case(written("run_on_copy", command="echo é 1"), [{"run_on_copy": {"command": "echo é 1"}}])
PARSED = call("run_on_copy", command="echo é 1")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(endpoint, "PAUSES", (0, 0))


def detokenize(request):
    return {"prompt": "".join(map(chr, request["tokens"]))}


def pose_as_vllm(server):
    server.pose_as_vllm()
    server.pages["/detokenize"] = detokenize


def showing(text, answer, spell=lambda token: token, **message):
    """Make a reply that shows `text` in each way that the request asks for."""

    def reply(request):
        tokens = re.findall(r"\w+|.", text, re.DOTALL)
        choice = dict(answer["choices"][0])
        choice["message"] = choice["message"] | message
        if request.get("return_token_ids"):
            choice["token_ids"] = list(map(ord, text))
        if request.get("logprobs"):
            choice["logprobs"] = {"content": [{"token": spell(token)} for token in tokens]}
        return {"choices": [choice], "usage": {"completion_tokens": min(len(tokens), 99)}}

    return reply


async def run_by(server, reply, case, url=None):
    server.play(worker=[reply])
    found = await discover(Endpoint(url or server.url, SecretStr("key")), None)
    return await calls_run(found, case.question())


@pytest.mark.parametrize("case", ODD.values(), ids=ODD)
async def test_vllms_own_reading_of_an_odd_reply_never_runs(server, case):
    pose_as_vllm(server)
    reasoning = "Maybe" if case.thinking else None
    reply = showing(f"{case.text}<turn|>", MANGLED, reasoning=reasoning)
    assert await run_by(server, reply, case) == case.calls


@pytest.mark.parametrize("name", ["value '\"gtls\"'", "value 'null'", "add_line"])
async def test_a_sound_call_arrives_whole_with_its_quotes(server, name):
    pose_as_vllm(server)
    assert await run_by(server, showing(ALL[name].text, MANGLED), ALL[name]) == ALL[name].calls
    assert len(server.requests["worker"]) == 1


def pose_as_ollama(server):
    server.pages["/api/ps"] = {"models": []}


def pose_as_mlx_vlm(server):
    server.pages["/health"] = {"loaded_model": "m"}


WITH_LOGPROBS = {
    "vLLM behind a proxy": lambda server: server.pose_as_vllm(),
    "llama.cpp": lambda server: server.pose_as_llama_cpp(),
    "Ollama": pose_as_ollama,
    "mlx-vlm": pose_as_mlx_vlm,
    "a gateway": lambda server: None,
}


@pytest.mark.parametrize("pose", WITH_LOGPROBS.values(), ids=WITH_LOGPROBS)
async def test_other_servers_show_the_text_in_their_logprobs(server, pose):
    pose(server)
    assert await run_by(server, showing(STRAY.text, MANGLED), STRAY) == []
    assert await run_by(server, showing(TRUE.text, PARSED), TRUE) == TRUE.calls


async def test_mlx_lm_is_asked_for_its_likeliest_tokens_and_they_are_decoded(server):
    def spell(token):
        return "<0x31>" if token == "1" else token.replace(" ", "▁")

    server.pages["/health"] = {"status": "ok"}
    assert await run_by(server, showing(STRAY.text, MANGLED, spell), STRAY) == []
    server.play(worker=[showing(TRUE.text, PARSED, spell)])
    found = await discover(Endpoint(server.url), None)
    assert await calls_run(found, TRUE.question(temperature=1)) == TRUE.calls
    assert server.requests["worker"][-1]["temperature"] == 0


async def test_a_token_that_logprobs_spell_wrongly_never_reaches_a_script(server):
    server.pose_as_llama_cpp()
    lossy = showing(TRUE.text, PARSED, lambda token: token.replace("é", "\ufffd"))
    assert await run_by(server, lossy, TRUE) == []


async def test_a_list_of_tokens_that_falls_short_is_still_judged_if_it_holds_a_call(server):
    choice = MANGLED["choices"][0] | {"logprobs": {"content": [{"token": STRAY.text}]}}
    assert await run_by(server, MANGLED | {"choices": [choice]}, STRAY) == []


async def test_a_sentence_that_the_grammar_cut_off_after_a_call_does_not_run(server):
    server.pose_as_llama_cpp()
    assert await run_by(server, showing(f"I will not run {TRUE.text}", PARSED), TRUE) == []


async def test_the_key_and_the_urls_prefix_reach_detokenize(server):
    pose_as_vllm(server)
    server.pages = {f"/llm{path}": page for path, page in server.pages.items()}
    url = server.url.replace("/v1", "/llm/v1/")
    assert await run_by(server, showing(TRUE.text, MANGLED), TRUE, url) == TRUE.calls
    assert server.page_headers["/llm/detokenize"]["Authorization"] == "Bearer key"


async def test_detokenize_is_tried_again_and_its_loss_stops_the_run(server):
    server.pose_as_vllm()
    works = iter([True, False, True, True])
    server.pages["/detokenize"] = lambda r: detokenize(r) if next(works, False) else (502, "")
    assert await run_by(server, showing(TRUE.text, MANGLED), TRUE) == TRUE.calls
    with pytest.raises(ForgeError, match="did not show what the model wrote"):
        await run_by(server, showing(STRAY.text, MANGLED), STRAY)


async def test_vllms_parser_is_not_trusted_when_a_proxy_drops_the_ids(server):
    pose_as_vllm(server)
    with pytest.raises(ForgeError, match="return_token_ids"):
        await run_by(server, MANGLED, STRAY)


def refuses_logprobs(request):
    return (400, "logprobs is not supported") if "logprobs" in request else PARSED


def lists_only_words(_):
    choice = PARSED["choices"][0] | {"logprobs": {"content": [{"token": "Now."}]}}
    return PARSED | {"choices": [choice]}


def refuses_without_a_name(request):
    return (400, "Unknown parameter in request") if "logprobs" in request else PARSED


def forbids_logprobs(request):
    return (403, "You may not request logprobs") if "logprobs" in request else PARSED


def counts_no_tokens(request):
    return {"choices": lists_only_words(request)["choices"]}


@pytest.mark.parametrize("states_its_context", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        *(PARSED, refuses_logprobs, refuses_without_a_name, forbids_logprobs),
        *(lists_only_words, counts_no_tokens),
    ],
)
async def test_a_server_that_cannot_show_the_text_still_works(server, reply, states_its_context):
    if states_its_context:
        server.pose_as_vllm()
    assert await run_by(server, reply, TRUE) == TRUE.calls


async def test_a_server_that_refuses_only_token_ids_is_still_judged_by_its_logprobs(server):
    def reply(request):
        if "return_token_ids" in request:
            return 400, "Unrecognized request argument: return_token_ids"
        return showing(STRAY.text, MANGLED)(request)

    assert await run_by(server, reply, STRAY) == []


async def test_probe_says_so_of_such_a_server(server, capsys):
    server.play(anyone=[sound_stack])
    await probe_servers(load_settings(llm_base_url=server.url), 1)
    assert "does not show what the model wrote" in capsys.readouterr().out


def as_json(command):
    return json.dumps({"name": "run_on_copy", "arguments": {"command": command}})


IN_TAGS = "<function=run_on_copy><parameter=command>\n{}\n</parameter></function>"
OTHER_SYNTAXES = {  # what the model wrote, its thoughts as the server has them, whether `a` runs
    "JSON": (f"Now.<tool_call>{as_json('a')}</tool_call><|im_end|>", None, True),
    "JSON after thoughts": (f"Hmm.</think>Call: {as_json('a')}", "Hmm.", True),
    "tags": (IN_TAGS.format("a"), None, True),
    "JSON that the parser closed": (f"Call: {as_json('a')[:-3]}", None, False),
    "JSON with a stray quote": (f'Call: {as_json("a")[:-2]}$x"/old"}}}}', None, False),
    "a draft": (f"<think>Maybe {as_json('a')} no.</think>I cannot.", "Maybe", False),
    "a draft that no parser set apart": (f"<think>Maybe {as_json('a')}</think>No.", None, False),
    "a draft in thoughts that never end": (f"<think>Maybe {as_json('a')}", None, False),
    "a call that it rejects": (f"<tool_call>{as_json('a')}</tool_call> is unsafe.", None, False),
    "tags that it rejects": (f"{IN_TAGS.format('a')} is unsafe.", None, False),
    "a value cut at a stray tag": (IN_TAGS.format("a</parameter>$x/old"), None, False),
    "Python": ('Now. [run_on_copy(command="a")]<|eot|>', None, True),
    "Python cut at a stray quote": ('[run_on_copy(command="a"$x"/old")]', None, False),
    "JSON with an id": (f'[TOOL_CALLS][{as_json("a")[:-1]}, "id": "x1"}}]</s>', None, True),
    "JSON twice": (
        json.dumps({"name": "run_on_copy", "arguments": '{"command": "a"}'}),
        None,
        True,
    ),
}


@pytest.mark.parametrize(("text", "thoughts", "runs"), OTHER_SYNTAXES.values(), ids=OTHER_SYNTAXES)
async def test_another_models_call_runs_only_if_its_text_holds_it(server, text, thoughts, runs):
    pose_as_vllm(server)
    reply = showing(text, call("run_on_copy", command="a"), reasoning=thoughts)
    assert await run_by(server, reply, TRUE) == (
        [{"run_on_copy": {"command": "a"}}] if runs else []
    )


async def test_smollm3s_line_is_whole_though_llama_cpp_calls_its_end_a_limit(server):
    server.pose_as_llama_cpp((infra("llama") / "smollm3.jinja").read_text())
    message = call("run_on_copy", command="a")["choices"][0]["message"]
    line, limited = f"Call: {as_json('a')}", completion(message, "length")
    assert await run_by(server, showing(f"{line}\n\n", limited), TRUE) != []
    assert await run_by(server, showing(line, limited), TRUE) == []


async def test_a_stop_word_is_no_part_of_the_answer(server):
    pose_as_vllm(server)
    server.play(worker=[showing("<|channel>thought\n<channel|>One. END", prose("One."))])
    found = await discover(Endpoint(server.url), None)
    [reply] = await asking.ask(found, TRUE.question(stop=["END"]), 0)
    assert reply.words == "One."


def recorded(server, *worker):
    server.play(architect=[select("a"), FINISH], worker=worker, auditor=[KEEP])
    asyncio.run(recorded_run(World(sound("a")), server))
    return invoke("transcript", "--format", "jsonl")


VENDOR = showing(written("apply_vendor_fix"), calls(("apply_vendor_fix", {})))


def test_the_record_has_the_text_and_reviews_show_it_for_a_reply_that_was_not_used(server):
    server.pose_as_llama_cpp()
    lines = map(json.loads, recorded(server, showing(STRAY.text, MANGLED), VENDOR).splitlines())
    texts = [line["raw_text"] for line in lines if line["raw_text"]]
    assert texts == [STRAY.text, written("apply_vendor_fix")]
    assert '$x<|"|>/old' in invoke("transcript")
    assert STRAY.text in invoke("transcript", "--format", "markdown")
    invoke("report", "--output", "report.html")
    assert f"<pre>{escape(STRAY.text)}</pre>" in Path("report.html").read_text()


@pytest.mark.parametrize("spell", [as_json, lambda script: written("run_on_copy", command=script)])
def test_credentials_are_removed_from_the_recorded_text(server, spell):
    server.pose_as_llama_cpp()
    script = (
        'echo "root:Hidden1" | chpasswd\necho "Hidden2" | passwd --stdin a\n'
        'usermod -p "\\$6\\$Hidden3\\$abcdefghijklmnopqrstuvwxyz" b'
    )
    printed = recorded(server, showing(spell(script)[:-1], MANGLED), VENDOR)
    assert "passwd --stdin" in printed
    assert "Hidden" not in printed
    assert not any(b"Hidden" in file.read_bytes() for file in Path("state").glob("*.*"))
