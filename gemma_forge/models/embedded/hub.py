"""List and download files on the Hugging Face hub, with the user's own token and endpoint."""

from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from gemma_forge.models.embedded import download

REFUSALS = (401, 403, 404)


def files(repository: str) -> dict[str, str | None]:
    """Return each file's SHA-256 by name, if the hub states one. A refusal gives no files."""
    try:
        found = huggingface_hub.HfApi().model_info(
            repository, files_metadata=True, timeout=download.SILENCE_SECONDS
        )
    except huggingface_hub.errors.HfHubHTTPError as error:
        if error.response.status_code in REFUSALS:
            return {}
        raise
    return {f.rfilename: f.lfs.sha256 if f.lfs else None for f in found.siblings or ()}


def fetch(repository: str, name: str, sha256: str | None, folder: Path) -> Path:
    """Download one file. The hub's own client is not used, because it does not resume."""
    url = huggingface_hub.hf_hub_url(repository, name)
    return download.download(url, folder / Path(name).name, sha256, build_hf_headers())


def is_refusal(error: httpx2.HTTPError) -> bool:
    return isinstance(error, httpx2.HTTPStatusError) and error.response.status_code in REFUSALS
