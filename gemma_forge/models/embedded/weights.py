"""Get the embedded model: Gemma 4, or SmolLM3 where the hub refuses that."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError

from gemma_forge import paths
from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded import smollm3

GEMMA_REPOSITORY = "ggml-org/gemma-4-E4B-it-GGUF"
# The repository has been published with different quants over time. Best for a CPU first.
GEMMA_FILES = tuple(f"gemma-4-E4B-it-{quant}.gguf" for quant in ("Q4_0", "Q4_K_M", "Q8_0"))
SMALL_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
SMALL_FILE = "SmolLM3-3B-Q4_0.gguf"
REFUSALS = (401, 403, 404)


@dataclass(frozen=True)
class Weights:
    path: Path
    server_options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.stem


def get_weights(folder: Path, say: Callable[[str], None]) -> Weights:
    """The hub is asked only while the folder holds no model."""
    for name in GEMMA_FILES:
        if (folder / name).exists():
            return Weights(folder / name)
    small = folder / SMALL_FILE
    try:
        if not small.exists():
            if gemma := _download_gemma(folder, say):
                return Weights(gemma)
            _make_small(small, say)
    except (httpx2.HTTPError, OSError) as error:
        raise ForgeError(
            f"The embedded model could not be fetched: {error}",
            f"Check the network and that {folder} has 10 GB free, put {GEMMA_FILES[0]} there "
            "yourself, or set FORGE_LLM_BASE_URL.",
        ) from error
    say(f"The hub refused Gemma 4, so {small.stem} stands in. To ask again, delete {small}.")
    template = paths.infra("llama") / "smollm3.jinja"
    return Weights(small, ("--chat-template-file", str(template)))


def _download_gemma(folder: Path, say: Callable[[str], None]) -> Path | None:
    try:
        published = hub.list_repo_files(GEMMA_REPOSITORY)
        name = next((name for name in GEMMA_FILES if name in published), None)
        if name is None:
            return None
        say(f"Downloading {name} from {GEMMA_REPOSITORY}.")
        return Path(hub.hf_hub_download(GEMMA_REPOSITORY, name, local_dir=folder))
    except HfHubHTTPError as error:
        if error.response.status_code in REFUSALS:
            return None
        raise


def _make_small(output: Path, say: Callable[[str], None]) -> None:
    say(f"Downloading and converting {SMALL_REPOSITORY} (6 GB). This happens once.")
    scratch = output.with_suffix(".partial")  # survives a failure, so a retry need not download
    hub.snapshot_download(SMALL_REPOSITORY, allow_patterns=smollm3.SOURCE_FILES, local_dir=scratch)
    smollm3.convert(scratch, scratch / output.name)
    (scratch / output.name).rename(output)
    shutil.rmtree(scratch)
