"""Every odd and every sound reply, through the embedded llama-server's real Gemma 4 parser.

The model is a file of zeros whose vocabulary has each reply as one token, which `logit_bias`
picks. That token does not start the server's grammar, so the parser gets the reply as it is.
"""

import asyncio
import contextlib

import gguf
import numpy as np
import pytest

from gemma_forge import paths
from gemma_forge.models import endpoint
from gemma_forge.models.embedded import build
from gemma_forge.models.embedded import server as embedded
from gemma_forge.models.embedded.weights import Weights
from gemma_forge.models.server import discover
from tests.servers import real_vllm
from tests.servers.replies import ALL, calls_run

pytestmark = pytest.mark.slow

END = 2
WIDTH = 32
_KINDS = gguf.TokenType
_MARKERS = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|turn>"]


def spoken(case):
    """llama.cpp ends the reply at `<|tool_response>`, and leaves that out."""
    return case.text.removesuffix("<|tool_response>") or "</s>"


VOCABULARY = {"<unk>": _KINDS.UNKNOWN, "<s>": _KINDS.CONTROL, "</s>": _KINDS.CONTROL}
VOCABULARY |= {f"<0x{byte:02X}>": _KINDS.BYTE for byte in range(256)}
for _token in (*_MARKERS, *map(spoken, ALL.values())):
    VOCABULARY.setdefault(_token, _KINDS.USER_DEFINED)


def write_model(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(16384)
    writer.add_block_count(1)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(VOCABULARY))
    writer.add_token_types(list(VOCABULARY.values()))
    writer.add_chat_template(real_vllm.template().read_text())
    shapes = {"token_embd": (len(VOCABULARY), WIDTH), "output_norm": WIDTH}
    shapes |= {f"blk.0.{name}_norm": WIDTH for name in ("attn", "ffn")}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (WIDTH, WIDTH)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_model(folder / "zeros.gguf")
    weights = Weights(folder / "zeros.gguf", ("--threads", "1"))
    installed = embedded.Installation(build.llama_server(paths.cache_dir(), print), weights)
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        address = runner.run(
            stack.enter_async_context(embedded.serve(installed, 16384, folder / "log"))
        )
        try:
            yield runner.run(discover(address, None))
        finally:
            runner.run(stack.aclose())


@pytest.mark.parametrize("case", ALL.values(), ids=ALL)
async def test_only_what_the_model_plainly_called_runs(llama, monkeypatch, case):
    monkeypatch.setattr(endpoint, "PAUSES", (0, 0))
    token = list(VOCABULARY).index(spoken(case))
    once_and_then_the_end = {"logit_bias": [[END, 10], [token, 20]], "presence_penalty": 15}
    assert await calls_run(llama, case.question(**once_and_then_the_end)) == case.calls
