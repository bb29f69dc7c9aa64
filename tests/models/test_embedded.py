import os
import signal
import sys
import time
from pathlib import Path

import gguf
import pytest

from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded import build, smollm3, weights
from gemma_forge.models.embedded import server as embedded
from gemma_forge.models.endpoint import ModelServerError
from tests.support.model_files import write_checkpoint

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


def test_conversion_interleaves_each_heads_rows(tmp_path):
    write_checkpoint(tmp_path)
    smollm3.convert(tmp_path, tmp_path / "out.gguf")
    [tensor] = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
    assert tensor.name == "blk.0.attn_q.weight"
    assert values[:, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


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
        assert choice.api_key.get_secret_value() not in Path(f"/proc/{pid}/cmdline").read_text()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(("has_gpu", "attention"), [(False, "off"), (True, "None")])
async def test_flash_attention_is_left_to_a_gpu(monkeypatch, has_gpu, attention):
    monkeypatch.setattr(build, "has_nvidia_gpu", lambda: has_gpu)
    monkeypatch.setattr(embedded.platform, "machine", lambda: "x86_64")
    told = stand_in("import os; exit(f'attention {os.getenv(\"LLAMA_ARG_FLASH_ATTN\")}')")
    with pytest.raises(ForgeError, match=f"attention {attention}"):
        await embedded.serve(told, 8192, Path("log")).__aenter__()


async def test_a_server_that_dies_is_reported_with_its_last_words():
    with pytest.raises(ForgeError, match="out of memory"):
        await embedded.serve(stand_in("exit('out of memory')"), 8192, Path("log")).__aenter__()


@pytest.mark.parametrize(("flags", "lacks"), [("SSE3 = 1 | AVX2 = 1", False), ("SSE3 = 1", True)])
def test_a_build_without_avx_is_noticed(flags, lacks, monkeypatch):
    monkeypatch.setattr(embedded.platform, "machine", lambda: "x86_64")
    Path("log").write_text(f"loading\nsystem_info: n_threads = 2 | CPU : {flags} |\n")
    assert embedded.lacks_vector_instructions(Path("log")) is lacks


async def test_a_server_that_dies_during_a_run_is_reported_with_its_log():
    async def run():
        program = stand_in(f"print('CUDA error 700', flush=True){STAND_IN}")
        async with embedded.serve(program, 8192, Path("log")):
            os.kill(int(Path("pid").read_text()), signal.SIGKILL)
            time.sleep(0.2)
            raise ModelServerError("It does not answer.", "")

    with pytest.raises(ForgeError, match=r"(?s)died with status -9.*CUDA error 700"):
        await run()


@pytest.mark.parametrize(("devices", "ignores"), [("", True), ("CUDA0: L4 (22000 MiB)", False)])
def test_a_gpu_that_the_build_cannot_use_is_noticed(tmp_path, monkeypatch, devices, ignores):
    stand_in("print('GPU 0: NVIDIA L4')").program.rename("nvidia-smi")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert build.ignores_the_gpu(stand_in(f"print('Devices: {devices}')").program) is ignores
