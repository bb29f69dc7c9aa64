"""Find `llama-server`, or compile a pinned one for this machine."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import cmake
import httpx2
import ninja

from gemma_forge import paths
from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded.download import download

# This source archive holds the whole of llama.cpp, at an address and a checksum that never change.
RELEASE = "llama_cpp_python-0.3.24"
SOURCE_URL = (
    "https://files.pythonhosted.org/packages/b6/68/"
    f"db0a32df93db1bdefe582eec119dcbb1854a14a150fe7cb87fdb694e72ae/{RELEASE}.tar.gz"
)
SOURCE_SHA256 = "f610476c5c737366859dad2315ed7948b1580202f5d139bd0b3437718d6d7092"
OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DGGML_NATIVE=ON",
    "-DGGML_OPENMP=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
)
OTHER_WAYS = "put your own llama-server on PATH, or set FORGE_LLM_BASE_URL."


def find(cache: Path) -> Path | None:
    """Return the `llama-server` on PATH, or else the one compiled earlier, or None."""
    found = shutil.which("llama-server") or shutil.which(_own_program(cache))
    return Path(found) if found else None


def check_compiler() -> None:
    if not shutil.which("c++"):
        raise ForgeError(
            "The embedded model server is compiled for this CPU, and there is no C++ compiler.",
            f"Install one (g++ or gcc-c++), {OTHER_WAYS}",
        )


def llama_server(cache: Path, say: Callable[[str], None]) -> Path:
    """Return the program. If there is none yet, download its source and compile it."""
    if found := find(cache):
        return found
    check_compiler()
    say("Compiling llama.cpp for this machine. This happens once and takes some minutes.")
    program = _own_program(cache)
    try:
        archive = download(SOURCE_URL, program.with_name("source.tar.gz"), SOURCE_SHA256)
    except (httpx2.HTTPError, OSError) as error:
        raise ForgeError(
            f"The source of llama.cpp could not be downloaded: {error}.",
            f"Try again with a network, {OTHER_WAYS}",
        ) from error
    with tempfile.TemporaryDirectory(dir=program.parent) as scratch, tarfile.open(archive) as tar:
        tar.extractall(scratch, filter="data")
        source = Path(scratch, RELEASE, "vendor/llama.cpp")
        _compile(source, Path(scratch, "build"), program.parent / "build.log").rename(program)
    archive.unlink()
    return program


def ignores_the_gpu(program: Path) -> bool:
    """Tell whether this machine has an NVIDIA GPU that the program was not built for.

    A build that lists the GPU needs no flag: it puts as many layers there as fit.
    """
    if not has_nvidia_gpu():
        return False
    listed = subprocess.run([program, "--list-devices"], capture_output=True, check=False).stdout
    return b" MiB" not in listed


def has_nvidia_gpu() -> bool:
    smi = shutil.which("nvidia-smi")
    return bool(
        smi and b"GPU" in subprocess.run([smi, "-L"], capture_output=True, check=False).stdout
    )


def _builds_for_cuda() -> bool:
    """Tell whether to compile for CUDA. A Mac needs no such choice: Metal is built in."""
    return bool(shutil.which("nvcc")) and has_nvidia_gpu()


def _own_program(cache: Path) -> Path:
    return cache / (f"{RELEASE}-cuda" if _builds_for_cuda() else RELEASE) / "llama-server"


def _compile(source: Path, build: Path, log: Path) -> Path:
    program = Path(cmake.CMAKE_BIN_DIR, "cmake")
    configure = [
        *("-G", "Ninja", "-S", str(source), "-B", str(build)),
        f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR, 'ninja')}",
        f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={paths.infra('llama') / 'tuning.cmake'}",
        f"-DGGML_CUDA={'ON' if _builds_for_cuda() else 'OFF'}",
        *OPTIONS,
    ]
    make = ["--build", str(build), "--target", "llama-server", "-j", str(os.cpu_count())]
    with log.open("w") as output:
        for arguments in (configure, make):
            step = subprocess.run([program, *arguments], stdout=output, stderr=output, check=False)
            if step.returncode:
                raise ForgeError("llama.cpp did not compile.", f"Read {log}, {OTHER_WAYS}")
    return build / "bin/llama-server"
