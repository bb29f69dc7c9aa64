"""`probe` and the model half of `doctor`, against stand-ins that each have one fault."""

import json

import pytest

from gemma_forge.cli.probe_server import probe_servers
from gemma_forge.models.probing.probe import SCRIPT, TICKET
from gemma_forge.settings import load_settings
from tests.support.cli import forge
from tests.support.scripted import call, completion, last_message, prose

NO_FLAGS = (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser')


def sound(request):
    if "tools" not in request:
        return prose(json.dumps({"steps": ["a"]}))
    if request["messages"][-1]["role"] == "tool":
        return prose(f"It is {TICKET}.")
    if SCRIPT in last_message(request):
        return call("file_script", script=SCRIPT)
    answer = call("check_service", service="nginx")
    if request["chat_template_kwargs"]["enable_thinking"]:
        answer["choices"][0]["message"]["reasoning"] = "Hmm."
    return answer


def with_fault(applies, reply):
    return lambda request: reply if applies(request) else sound(request)


def asks_about_nginx(request):
    return "nginx" in last_message(request)


def thinks(request):
    return request["chat_template_kwargs"]["enable_thinking"]


UNPARSED = '<|tool_call>call:check_service{service:<|"|>nginx<|"|>}<tool_call|>'
CASES = {
    "none": (sound, True, "No fault was found"),
    "tool flags": (
        with_fault(lambda r: "tools" in r, NO_FLAGS),
        False,
        "--tool-call-parser gemma4",
    ),
    "tool parser": (with_fault(asks_about_nginx, prose(UNPARSED)), True, "parser: Calls are left"),
    "stripped markers": (
        with_fault(lambda r: "tools" in r, prose("call:check_service{service:nginx}")),
        False,
        "without their markers",
    ),
    "reasoning parser": (
        with_fault(thinks, prose("<|channel>thought\nHmm.<channel|>Yes.")),
        True,
        "--reasoning-parser gemma4",
    ),
    "output limit": (
        with_fault(lambda r: "response_format" in r, completion({"content": "{"}, "length", 64)),
        False,
        "after only 64 tokens",
    ),
    "forced": (
        with_fault(
            lambda r: thinks(r) and r["tool_choice"] == "required",
            completion({"reasoning": "Hmm"}, "length"),
        ),
        True,
        "forcing a call gives fewer",
    ),
    "lost result": (
        with_fault(lambda r: r["messages"][-1]["role"] == "tool", prose("I have none.")),
        True,
        "Chat template: The model did not repeat",
    ),
    "parser's error": (
        with_fault(lambda r: "tools" in r, (500, "Failed to parse tool call")),
        False,
        "Failed to parse",
    ),
    "no calls": (
        with_fault(lambda r: "tools" in r, prose("Hi.")),
        False,
        "Model or quant: No usable",
    ),
}


@pytest.mark.parametrize(("stack", "usable", "told"), CASES.values(), ids=CASES)
async def test_probe_names_the_layer_and_the_cure(server, capsys, stack, usable, told):
    server.pose_as_vllm()
    server.play(anyone=[stack])
    assert await probe_servers(load_settings(llm_base_url=server.url), 2) is usable
    assert told in capsys.readouterr().out


async def test_probe_calls_a_crash_a_crash_and_quotes_the_server(server, capsys):
    def crash(_):
        server.pages["/health"] = (503, "")
        return 500, "out of memory"

    server.pose_as_vllm()
    server.play(anyone=[lambda request: crash(request) if thinks(request) else sound(request)])
    assert not await probe_servers(load_settings(llm_base_url=server.url), 1)
    assert "out of memory Since then it is down." in " ".join(capsys.readouterr().out.split())


def test_doctor_goes_on_after_a_failure_and_gives_each_its_cure(server, tmp_path):
    server.play(anyone=[lambda r: NO_FLAGS if r["model"] == "small" else sound(r)])
    target = f"admin@{server.url.split('/')[2]}"  # it answers, but not with SSH
    ended = forge("doctor", target=target, llm_base_url=server.url, auditor_model="small")
    verdicts = [line.split(":")[0].split(None, 1) for line in ended.stdout.splitlines()]

    assert ended.status == 1
    assert [" ".join(verdict) for verdict in verdicts] == [
        *("ok settings", "failed SSH", "Cure"),
        *("skipped sudo", "skipped oscap", "skipped content", "skipped health"),
        *("skipped checkpoint", "skipped twin"),
        *("ok architect, worker", "failed auditor", "Cure"),
    ]
    assert "--tool-call-parser gemma4" in ended.stdout
    assert list(tmp_path.iterdir()) == []
