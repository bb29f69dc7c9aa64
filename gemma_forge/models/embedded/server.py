"""Start the embedded server for one run, and stop it again."""

import asyncio
import contextlib
import os
import platform
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

import httpx2
from filelock import FileLock
from pydantic import SecretStr

from gemma_forge import paths
from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded.build import llama_server
from gemma_forge.models.embedded.weights import Weights, get_weights
from gemma_forge.settings import ModelChoice

LOAD_SECONDS = 600
STOP_SECONDS = 5


@dataclass(frozen=True)
class Installation:
    program: Path
    weights: Weights


def install(say: Callable[[str], None]) -> Installation:
    """Slow the first time, and needs the network only then."""
    cache = paths.cache_dir()
    (cache / "models").mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        return Installation(llama_server(cache, say), get_weights(cache / "models", say))


@contextlib.asynccontextmanager
async def serve(installed: Installation, context: int, log: Path) -> AsyncIterator[ModelChoice]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_urlsafe()  # other users of this machine can reach the port
    # With setpriv the kernel ends the server even if this process is killed outright.
    tether = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
    command = [
        *(*tether, str(installed.program), "--model", str(installed.weights.path)),
        *("--alias", installed.weights.name, "--host", "127.0.0.1", "--port", str(port)),
        *("--ctx-size", str(context), "--parallel", "1", "--jinja"),
        *installed.weights.server_options,
    ]
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | {"LLAMA_API_KEY": key},
            start_new_session=True,  # Ctrl-C is ours to handle
        )
    try:
        await _wait_until_loaded(process, f"http://127.0.0.1:{port}/health", log)
        yield ModelChoice(f"http://127.0.0.1:{port}/v1", installed.weights.name, SecretStr(key))
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()  # it can hang on after a request that was abandoned
        process.wait()


def lacks_vector_instructions(log: Path) -> bool:
    """Some packaged builds have none, and write a tenth as fast. The server's log says so."""
    report = [line for line in log.read_text(errors="replace").splitlines() if "CPU :" in line]
    return platform.machine() == "x86_64" and any("AVX" not in line for line in report)


async def _wait_until_loaded(process: subprocess.Popen[bytes], url: str, log: Path) -> None:
    deadline = time.monotonic() + LOAD_SECONDS
    async with httpx2.AsyncClient(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx2.TransportError):
                if (await client.get(url)).is_success:
                    return
            await asyncio.sleep(0.25)
    last = " / ".join(log.read_text(errors="replace").splitlines()[-3:])
    raise ForgeError(
        f"The embedded model server did not start: {last}",
        f"Read {log}, or set FORGE_LLM_BASE_URL to another server.",
    )
