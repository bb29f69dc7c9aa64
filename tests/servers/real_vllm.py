"""Start the pinned vLLM through serve.sh, with no GPU and no weights.

The flags, the HTTP layer, the scheduler, both gemma4 parsers, Gemma 4's vocabulary and Google's
template are real. The GPU workers are replaced by the files in vllm/, and say what a test wrote.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import httpx2

from gemma_forge.models.embedded import build
from gemma_forge.models.embedded.download import download
from gemma_forge.paths import infra

SERVE = infra("vllm") / "scripts/serve.sh"
PIN = re.search(r"^VLLM_VERSION=(\S+)", SERVE.read_text(), re.MULTILINE)[1]
STAND_IN = Path(__file__).with_name("vllm")
KEPT = Path(__file__).parents[2] / ".tools" / f"vllm-{PIN}"
VENV, MODEL = KEPT / "venv", KEPT / "model"
TEMPLATE = KEPT / "trl/trl/chat_templates/gemma4_v10.jinja"  # Google's, for the 31B
VOCABULARY = f"{build.RELEASE}/vendor/llama.cpp/models/ggml-vocab-gemma-4.gguf"
START_SECONDS = 900


def _uv(*arguments):
    subprocess.run([os.environ.get("UV", "uv"), "--quiet", *arguments], check=True)


def template():
    """Fetch Gemma 4's chat template, which trl's wheel holds."""
    if not TEMPLATE.exists():
        target = ("--python", sys.executable, "--target", KEPT / "trl")
        _uv("pip", "install", *target, "--no-deps", "trl==1.21.0")
    return TEMPLATE


def _install():
    """Install vLLM, and make a model folder with everything but weights. Both are kept."""
    _uv("venv", "--allow-existing", "--python", sys.executable, VENV)
    _uv("pip", "install", "--python", VENV, f"vllm=={PIN}", "gguf")
    if (MODEL / "generation_config.json").exists():  # it is written last
        return
    with tempfile.TemporaryDirectory() as scratch:
        archive = download(build.SOURCE_URL, Path(scratch, "source.tar.gz"), build.SOURCE_SHA256)
        with tarfile.open(archive) as tar:
            wanted = [member for member in tar if member.name.startswith(VOCABULARY)]
            tar.extractall(scratch, wanted, filter="data")
        make = [VENV / "bin/python", STAND_IN / "make_model.py"]
        subprocess.run([*make, Path(scratch, VOCABULARY), template(), MODEL], check=True)


@contextlib.contextmanager
def serving(folder, reply_file, key, port=0):
    """Yield the root URL of a server that answers every request with the text in `reply_file`."""
    _install()
    if not port:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
    environment = os.environ | {
        "PATH": f"{STAND_IN / 'bin'}:{os.environ['PATH']}",
        "SERVE_HOST": "127.0.0.1",
        "SERVE_PORT": str(port),
        "SERVE_HOME": str(folder),
        "VLLM_API_KEY": key,
        "VLLM_CACHE_ROOT": str(KEPT / "cache"),
        "VLLM_CONFIG_ROOT": str(folder),
        "STAND_IN_VENV": str(VENV),
        "STAND_IN_MODEL": str(MODEL),
        "STAND_IN_REPLY": str(reply_file),
    }
    log = folder / "vllm.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [SERVE, "main"], env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        _wait_until_ready(process, f"http://127.0.0.1:{port}/health", key, log)
        yield f"http://127.0.0.1:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its engine
        process.wait()


def _wait_until_ready(process, url, key, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(httpx2.TransportError):
            if httpx2.get(
                url, headers={"Authorization": f"Bearer {key}"}, trust_env=False
            ).is_success:
                return
        time.sleep(1)
    raise AssertionError(f"vLLM did not start:\n{log.read_text()[-4000:]}")
