import json
import os
import sys
from pathlib import Path

import gguf
import httpx2
import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError

from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded import build, smollm3, weights
from gemma_forge.models.embedded import server as embedded

STAND_IN = """
import http.server, os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open("pid", "w").write(str(os.getpid()))
open("health", "w").close()
port = int(sys.argv[sys.argv.index("--port") + 1])
http.server.HTTPServer(("127.0.0.1", port), http.server.SimpleHTTPRequestHandler).serve_forever()
"""


def stand_in(code):
    program = Path("llama-server").absolute()
    program.write_text(f"#!{sys.executable}\n{code}")
    program.chmod(0o755)
    return embedded.Installation(program, weights.Weights(Path("model.gguf")))


def write_checkpoint(folder):
    """One attention matrix whose row n holds the value n."""
    folder.mkdir(exist_ok=True)
    sizes = ["max_position_embeddings", "hidden_size", "intermediate_size"]
    config = dict.fromkeys(sizes, 32) | {
        **dict.fromkeys(["num_hidden_layers", "bos_token_id", "eos_token_id"], 1),
        **{"num_attention_heads": 2, "num_key_value_heads": 2},
        **{"rms_norm_eps": 1e-6, "rope_theta": 1e4},
    }
    tokenizer = {"added_tokens": [], "model": {"vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    rows = np.repeat(np.arange(8, dtype=np.float32), 32)
    data = (rows.view(np.uint32) >> 16).astype("<u2").tobytes()
    tensor = {"dtype": "BF16", "shape": [8, 32], "data_offsets": [0, len(data)]}
    header = json.dumps({"model.layers.0.self_attn.q_proj.weight": tensor}).encode()
    (folder / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)


def hub_answers(monkeypatch, status):
    def refuse(_):
        response = httpx2.Response(status, request=httpx2.Request("GET", "http://hub"))
        raise HfHubHTTPError(str(status), response=response)

    monkeypatch.setattr(weights.hub, "list_repo_files", refuse)


def test_conversion_interleaves_each_heads_rows(tmp_path):
    write_checkpoint(tmp_path)
    smollm3.convert(tmp_path, tmp_path / "out.gguf")
    [tensor] = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
    assert tensor.name == "blk.0.attn_q.weight"
    assert values[:, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


def test_gemma_is_the_default(tmp_path, monkeypatch):
    published = ["README.md", *weights.GEMMA_FILES[1:]]
    monkeypatch.setattr(weights.hub, "list_repo_files", lambda _: published)
    monkeypatch.setattr(weights.hub, "hf_hub_download", lambda _, name, local_dir: local_dir / name)
    assert weights.get_weights(tmp_path, print).name == "gemma-4-E4B-it-Q4_K_M"


def test_a_refusal_brings_the_small_model_and_says_so(tmp_path, monkeypatch):
    hub_answers(monkeypatch, 403)
    monkeypatch.setattr(
        weights.hub, "snapshot_download", lambda *_, local_dir, **__: write_checkpoint(local_dir)
    )
    said = []
    assert weights.get_weights(tmp_path, said.append).name == "SmolLM3-3B-Q4_0"
    assert "refused Gemma 4" in said[-1]
    hub_answers(monkeypatch, 500)  # it is not asked again
    assert weights.get_weights(tmp_path, said.append).path.exists()


def test_a_hub_outage_is_no_reason_to_settle_for_the_small_model(tmp_path, monkeypatch):
    hub_answers(monkeypatch, 500)
    with pytest.raises(ForgeError, match="could not be fetched"):
        weights.get_weights(tmp_path, print)


def test_a_server_on_path_is_used(tmp_path, monkeypatch):
    program = stand_in("").program
    monkeypatch.setenv("PATH", str(tmp_path))
    assert build.llama_server(tmp_path / "cache", print) == program


def test_source_with_the_wrong_checksum_is_not_compiled(tmp_path, monkeypatch, server):
    monkeypatch.setattr(build.shutil, "which", lambda name: name == "c++")
    monkeypatch.setattr(build, "SOURCE_URL", f"{server.url}/models")
    with pytest.raises(ForgeError, match="wrong checksum"):
        build.llama_server(tmp_path, print)


async def test_a_server_that_ignores_sigterm_is_still_stopped(monkeypatch):
    monkeypatch.setattr(embedded, "STOP_SECONDS", 0.1)
    async with embedded.serve(stand_in(STAND_IN), 8192, Path("log")) as choice:
        pid = int(Path("pid").read_text())
        assert choice.model == "model"
        assert choice.api_key.get_secret_value() not in Path(f"/proc/{pid}/cmdline").read_text()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_server_that_dies_is_reported_with_its_last_words():
    with pytest.raises(ForgeError, match="out of memory"):
        await embedded.serve(stand_in("exit('out of memory')"), 8192, Path("log")).__aenter__()


@pytest.mark.parametrize(("flags", "lacks"), [("SSE3 = 1 | AVX2 = 1", False), ("SSE3 = 1", True)])
def test_a_build_without_avx_is_noticed(flags, lacks, monkeypatch):
    monkeypatch.setattr(embedded.platform, "machine", lambda: "x86_64")
    Path("log").write_text(f"loading\nsystem_info: n_threads = 2 | CPU : {flags} |\n")
    assert embedded.lacks_vector_instructions(Path("log")) is lacks
