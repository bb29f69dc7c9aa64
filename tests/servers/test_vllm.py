"""Every odd and every sound reply, through the real vLLM server. `make check-vllm` runs these."""

import asyncio
import contextlib
import json
import re

import httpx2
import pytest
from google.adk.models.llm_request import LlmRequest
from pydantic import SecretStr

from gemma_forge.harness import role_instructions
from gemma_forge.harness.context import said_by_user
from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.models import asking, endpoint
from gemma_forge.models.endpoint import Endpoint
from gemma_forge.models.probing import diagnosis, probe
from gemma_forge.models.server import discover
from gemma_forge.models.vllm_llm import VllmLlm
from gemma_forge.tuning import cases
from tests.harness.test_ralph import run
from tests.servers import real_vllm
from tests.servers.replies import ALL, calls_run, written
from tests.support.world import World, sound

pytestmark = pytest.mark.slow
KEY = "a-key"


class Vllm:
    def __init__(self, root, reply_file):
        self.root, self._reply_file = root, reply_file
        self.folder = reply_file.parent

    def says(self, words):
        self._reply_file.write_bytes(words.encode())

    async def found(self, url=None):
        return await discover(Endpoint(url or f"{self.root}/v1", SecretStr(KEY)), None)

    def forward(self, path, body=None):
        headers = {"Authorization": f"Bearer {KEY}"}
        with httpx2.Client(headers=headers, trust_env=False, timeout=120) as client:
            answer = client.request("POST" if body else "GET", self.root + path, json=body)
        return answer.status_code, answer.text

    def behind(self, proxy, paths, before=lambda _: None):
        """Make the scripted server a proxy that passes completions, and only these other paths."""

        def complete(body):
            before(body)
            return self.forward("/v1/chat/completions", body)

        proxy.pages = {path: lambda body, path=path: self.forward(path, body) for path in paths}
        proxy.play(**dict.fromkeys(("architect", "worker", "auditor", "anyone"), (complete,)))


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with real_vllm.serving(folder, folder / "reply", KEY) as root:
        yield Vllm(root, folder / "reply")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(endpoint, "PAUSES", (0, 0))


@pytest.mark.parametrize("case", ALL.values(), ids=ALL)
async def test_only_what_the_model_plainly_called_runs(vllm, case):
    vllm.says(case.text)
    assert await calls_run(await vllm.found(), case.question()) == case.calls


@pytest.mark.parametrize("case", ALL.values(), ids=ALL)
async def test_behind_a_proxy_that_hides_detokenize_nothing_else_runs(vllm, server, case):
    vllm.says(case.text)
    vllm.behind(server, ["/v1/models"])
    # Here vLLM's parser must read the same call, and it cannot read arguments in JSON.
    wanted = [] if case is ALL["JSON arguments"] else case.calls
    assert await calls_run(await vllm.found(server.url), case.question()) == wanted


ALL_PATHS = ["/v1/models", "/tokenize", "/detokenize", "/tokenizer_info"]


async def test_three_agents_fix_a_rule_and_the_record_has_what_each_wrote(vllm, server):
    script = [
        written("select_rules", rule_ids=["a"], plan="fix it"),
        written("apply_vendor_fix"),
        f"<|channel>thought\nHmm.<channel|>{written('check_health')}",
        f"It is well.<channel|>{written('keep_fix', reason='it works')}",
        written("finish", summary="done"),
    ]
    unsaid = iter(script)
    vllm.behind(server, ALL_PATHS, lambda _: vllm.says(next(unsaid)))
    world = World(sound("a"))
    await run(world, server, auditor_thinking="on")
    assert world.outcomes() == {"a": "fixed"}
    recorded = [event.raw_text for event in world.events if hasattr(event, "raw_text")]
    assert len(recorded) >= 4
    assert recorded == [f"{words}<turn|>" for words in script[: len(recorded)]]


def flawless(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return f"Its ticket is {probe.TICKET}."
    if probe.SCRIPT in last["content"]:
        return written("file_script", script=probe.SCRIPT)
    if "nginx" in last["content"]:
        thinks = request["chat_template_kwargs"]["enable_thinking"]
        thoughts = "<|channel>thought\nI should check.<channel|>" if thinks else ""
        return thoughts + written("check_service", service="nginx")
    return json.dumps({"steps": ["Edit sshd_config", "Reload sshd"]})


async def test_probe_finds_no_fault_in_what_serve_sh_starts(vllm, server):
    vllm.behind(server, ALL_PATHS, lambda request: vllm.says(flawless(request)))
    seen = await probe.observe(await vllm.found(server.url), 1, print)
    assert diagnosis.diagnose(seen) == []
    assert [cell.forced for cell in seen.matrix] == [False, False]


async def test_a_prompt_is_counted_as_the_server_then_counts_it(vllm):
    vllm.says("Yes.")
    found, question = await vllm.found(), ALL["empty"].question()
    [reply] = await asking.ask(found, question, 0)
    assert await found.count_prompt(question.body(found)) == reply.prompt_tokens


async def test_the_estimate_for_gemma_is_a_little_above_the_count(vllm):
    found, ratios = await vllm.found(), []
    for case in cases.built_in().values():
        told = {"role": "system", "content": role_instructions.default(case.role)}
        body = found.request([told, *case.messages], tools_of(case.role), 100, thinking=False)
        ratios.append(found.estimate_prompt(body) / await found.count_prompt(body))
    assert 1.1 < min(ratios) <= max(ratios) < 1.4


@pytest.mark.parametrize("path", ["/invocations", "/tokenize", "/health", "/metrics", "/v1/models"])
def test_no_path_answers_without_the_key(vllm, path):
    for headers in ({}, {"Authorization": "Bearer another"}):
        for method in ("GET", "POST"):
            answer = httpx2.request(method, vllm.root + path, headers=headers, trust_env=False)
            assert answer.status_code == 401


def test_by_vllms_planner_a_full_context_needs_what_the_docs_say(vllm):
    """The stand-in offers a cache of 2.2 GiB, and vLLM logs how many contexts that holds."""
    log = (vllm.folder / "vllm.log").read_text()
    contexts = float(re.search(r"for 8,192 tokens per request: ([\d.]+)x", log)[1])
    assert 2.2 / contexts == pytest.approx(1.15, abs=0.02)


async def test_a_request_that_kills_the_engine_is_answered_after_the_restart(vllm):
    """This comes last, since it ends the server that the other tests share."""
    said = []
    llm = VllmLlm(base_url=f"{vllm.root}/v1", api_key=KEY, restart_seconds=900, say=said.append)
    vllm.says("(crash)")
    request = LlmRequest(contents=[said_by_user("Are you there?")])
    answer = asyncio.create_task(anext(llm.generate_content_async(request)))
    with contextlib.suppress(httpx2.TransportError):
        while not said or vllm.forward("/health"):
            assert not answer.done()
            await asyncio.sleep(1)
    assert "HTTP 500" in said[0]

    vllm.says("I am back.")
    port = int(vllm.root.rpartition(":")[2])
    with contextlib.ExitStack() as stack:
        restart = real_vllm.serving(vllm.folder, vllm.folder / "reply", KEY, port)
        await asyncio.to_thread(stack.enter_context, restart)
        assert (await answer).content.parts[0].text == "I am back."
