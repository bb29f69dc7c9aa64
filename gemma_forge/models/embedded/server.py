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

from gemma_forge import paths, text
from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded import build, weights
from gemma_forge.models.embedded.weights import Weights
from gemma_forge.models.endpoint import Endpoint, ModelServerError

LOAD_SECONDS = 600
STOP_SECONDS = 5
# With Gemma 4, each checkpoint of the context takes up to a gigabyte. This is set in the
# environment, because a build that does not know the setting would refuse it as a flag.
_FEW_CHECKPOINTS = {"LLAMA_ARG_CTX_CHECKPOINTS": "1"}
# On an x86 CPU, flash attention slows writing by a quarter at the Worker's length of prompt.
_PLAIN_ATTENTION = {"LLAMA_ARG_FLASH_ATTN": "off"}


@dataclass(frozen=True)
class Installation:
    program: Path
    weights: Weights


def installed(named: str | None) -> Installation | None:
    """Return the program and the model if both are here. This is quick, and needs no network.

    It raises if they could never be installed, such as for want of a compiler.
    """
    cache = paths.cache_dir()
    found, program = weights.find(named, cache / "models"), build.find(cache)
    if not program:
        build.check_compiler()
    return Installation(program, found) if program and found else None


def install(named: str | None, say: Callable[[str], None]) -> Installation:
    """Download the model and compile the program, unless they are here already."""
    cache = paths.cache_dir()
    (cache / "models").mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        found = weights.get(named, cache / "models", say)  # first, since a name may be wrong
        return Installation(build.llama_server(cache, say), found)


@contextlib.asynccontextmanager
async def serve(installed: Installation, context: int, log: Path) -> AsyncIterator[Endpoint]:
    """Run the server on a free port of the loopback address while the context is open."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_urlsafe()  # other users of this machine can reach the port
    # With setpriv the kernel ends the server even if this process is killed outright.
    ends_with_us = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
    command = [
        *(*ends_with_us, str(installed.program), "--model", str(installed.weights.path)),
        *("--alias", installed.weights.name, "--host", "127.0.0.1", "--port", str(port)),
        *("--ctx-size", str(context), "--parallel", "1", "--jinja", "--offline"),
        *installed.weights.server_options,
    ]
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=_defaults() | dict(os.environ) | {"LLAMA_API_KEY": key},
            start_new_session=True,  # so that Ctrl-C reaches only our process
        )
    try:
        await _wait_until_loaded(process, f"http://127.0.0.1:{port}/health", log)
        yield Endpoint(f"http://127.0.0.1:{port}/v1", SecretStr(key))
    except ModelServerError as error:
        if process.poll() is None:
            raise
        raise _death(f"died with status {process.returncode}", log) from error
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()  # it can hang on after a request that was abandoned
        process.wait()


def _defaults() -> dict[str, str]:
    is_on_x86_cpu = platform.machine() == "x86_64" and not build.has_nvidia_gpu()
    return _FEW_CHECKPOINTS | (_PLAIN_ATTENTION if is_on_x86_cpu else {})


def lacks_vector_instructions(log: Path) -> bool:
    """Tell from the server's log whether it was built without AVX.

    Some packaged builds are, and those write a tenth as fast.
    """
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
    raise _death("did not start", log)


def _death(how: str, log: Path) -> ForgeError:
    """Return the error for a server that has died or never started, with the end of its log."""
    last = text.shorten("\n".join(log.read_text(errors="replace").splitlines()[-8:]), 500)
    return ForgeError(
        f"The embedded model server {how}. Its log ends:\n{text.redact(last)}",
        f"Read {log}. If memory is short, name a smaller model in FORGE_LLM_MODEL.",
    )
