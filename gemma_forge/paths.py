"""Where the product finds its own files and keeps what it downloads."""

import os
from pathlib import Path


def infra(name: str) -> Path:
    """Return a folder of `infra/`. A wheel has it inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    packaged = package / "infra" / name
    return packaged if packaged.is_dir() else package.parent / "infra" / name


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemma-forge"


def config_dir() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gemma-forge"


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gemma-forge"
