"""Every odd and every sound reply, through the real vLLM server. `make check-vllm` runs these."""

import json

import httpx2
import pytest
from pydantic import SecretStr

from gemma_forge.models import asking, endpoint
from gemma_forge.models.endpoint import Endpoint
from gemma_forge.models.probing import diagnosis, probe
from gemma_forge.models.server import discover
from tests.harness.test_ralph import run
from tests.servers import real_vllm
from tests.servers.replies import ALL, calls_run, written
from tests.support.world import World, sound

pytestmark = pytest.mark.slow
KEY = "a-key"


class Vllm:
    def __init__(self, root, reply_file):
        self.root, self._reply_file = root, reply_file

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


async def test_a_prompt_is_counted_as_the_server_then_counts_it(vllm):
    vllm.says("Yes.")
    found, question = await vllm.found(), ALL["empty"].question()
    [reply] = await asking.ask(found, question, 0)
    assert await found.count_prompt(question.body(found)) == reply.prompt_tokens
