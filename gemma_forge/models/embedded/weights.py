"""Get the model: the user's GGUF, or Gemma 4, or SmolLM3 where the hub refuses that."""

import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import httpx2

from gemma_forge import paths
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.models.embedded import hub, smollm3
from gemma_forge.models.probing import gguf_header
from gemma_forge.protocol.wording import some

GEMMA_REPOSITORY = "ggml-org/gemma-4-E4B-it-GGUF"
QUANTS = ("Q4_0", "Q4_K_M", "Q8_0")  # best for a CPU first
SMALL_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
SMALL_FILE = "SmolLM3-3B-Q4_0.gguf"
_ON_HUB = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?:[:/](?P<choice>.+))?")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_FORMS = (
    "With no server URL, FORGE_LLM_MODEL is a .gguf file, a folder with one, or owner/repository"
    "[:QUANT] on the hub. For a running server, set FORGE_LLM_BASE_URL."
)


@dataclass(frozen=True)
class Weights:
    """A GGUF file, and the flags that llama-server needs for it."""

    path: Path
    server_options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.stem

    @classmethod
    def of(cls, path: Path) -> "Weights":
        if gguf_header.read(path).architecture != "smollm3":
            return cls(path)
        return cls(path, ("--chat-template-file", str(paths.infra("llama") / "smollm3.jinja")))


def find(named: str | None, folder: Path) -> Weights | None:
    """Return the model if it is on this machine, or None. This needs no network."""
    if named and (path := Path(named).expanduser()).exists():
        if path.is_dir():
            path /= _pick((file.name for file in path.iterdir()), None, named, prefer=False)
        return Weights.of(path)
    repository, choice = _on_hub(named)
    have = [file.name for file in (folder / repository).glob("*.gguf")]
    if _candidates(have, choice):
        return Weights.of(folder / repository / _pick(have, choice, repository))
    return Weights.of(folder / SMALL_FILE) if not named and (folder / SMALL_FILE).exists() else None


def get(named: str | None, folder: Path, say: Callable[[str], None]) -> Weights:
    """Return the model. Only if it is not on this machine, download it from the hub."""
    try:
        weights = find(named, folder) or Weights.of(_download(named, folder, say))
    except (httpx2.HTTPError, OSError) as error:
        raise ForgeError(
            f"The embedded model could not be fetched: {str(error) or 'no answer'}",
            "Check the network and the disk, and run again: the download goes on where it ended. "
            "Or name a file in FORGE_LLM_MODEL, or a server in FORGE_LLM_BASE_URL.",
        ) from error
    if not named and weights.path.name == SMALL_FILE:
        say(
            f"The hub refused Gemma 4, so {weights.name} stands in. "
            f"To ask again, delete {weights.path}."
        )
    return weights


def _on_hub(named: str | None) -> tuple[str, str | None]:
    """Split a model's name into its repository and the file or quantisation that it chooses."""
    if not (found := _ON_HUB.fullmatch(named or GEMMA_REPOSITORY)):
        raise UsageError(f"There is no model file or folder {named}.", _FORMS)
    return found["repository"], found["choice"]


def _download(named: str | None, folder: Path, say: Callable[[str], None]) -> Path:
    repository, choice = _on_hub(named)
    try:
        if published := hub.files(repository):
            first = _pick(published, choice, repository)
            say(f"Downloading {first} from {repository}. This happens once.")
            # The first part is fetched last, so that it exists only when all parts do.
            for name in sorted(published, reverse=True):
                if _SHARD.sub("", name) == _SHARD.sub("", first):
                    path = hub.fetch(repository, name, published[name], folder / repository)
            return path
    except httpx2.HTTPError as error:
        if not hub.is_refusal(error):
            raise
    if named:
        raise UsageError(
            f"{named} is neither on this machine, nor does the hub give it out.",
            f"{_FORMS} A gated model needs HF_TOKEN.",
        )
    return _make_small(folder / SMALL_FILE, say)


def _candidates(names: Iterable[str], choice: str | None) -> list[str]:
    """Return the files that are models and match the choice.

    A vision projector or a drafter is no model, and a split model counts by its first part.
    """
    models = [
        name
        for name in sorted(names)
        if name.lower().endswith(".gguf") and not re.search(r"mmproj|(^|/)mtp-", name.lower())
        if not (shard := _SHARD.search(name)) or int(shard[1]) == 1
    ]
    wanted = re.escape(Path(choice or "").name.lower())
    return [m for m in models if not choice or re.search(rf"(^|[-./]){wanted}($|[-.])", m.lower())]


def _pick(names: Iterable[str], choice: str | None, where: str, *, prefer: bool = True) -> str:
    """Choose the one model among these files, or ask the user to name it."""
    listed = list(names)
    found = _candidates(listed, choice)
    if prefer and not choice:
        found = next(filter(None, (_candidates(found, quant) for quant in QUANTS)), found)
    if len(found) == 1:
        return found[0]
    if options := found or _candidates(listed, None):
        raise UsageError(
            f"{where} has these models: {some(options, 12)}.",
            "Name one of them in FORGE_LLM_MODEL, after a slash.",
        )
    raise UsageError(f"{where} holds no GGUF model.", _FORMS)


def _make_small(output: Path, say: Callable[[str], None]) -> Path:
    """Download SmolLM3 and convert it to GGUF."""
    say(f"Downloading and converting {SMALL_REPOSITORY} (6 GB). This happens once.")
    scratch = output.with_suffix(".partial")  # survives a failure, so a retry need not download
    if not (published := hub.files(SMALL_REPOSITORY)):
        raise OSError(f"the hub refuses both {GEMMA_REPOSITORY} and {SMALL_REPOSITORY}")
    for name, sha256 in published.items():
        if any(fnmatchcase(name, pattern) for pattern in smollm3.SOURCE_FILES):
            hub.fetch(SMALL_REPOSITORY, name, sha256, scratch)
    smollm3.convert(scratch, scratch / output.name)
    (scratch / output.name).rename(output)
    shutil.rmtree(scratch)
    return output
