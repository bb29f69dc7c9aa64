"""Read `keys.toml`, which says which rules each key of the site file decides."""

import functools
import tomllib
from importlib import resources

from pydantic import BaseModel


class SiteKey(BaseModel, frozen=True, extra="forbid"):
    """One key of the site file. The top of `keys.toml` explains the fields."""

    about: str
    example: str
    rules: tuple[str, ...]
    values: tuple[str, ...] = ()
    script: str | None = None
    decides: tuple[str, ...] = ()
    needs_reboot: bool = False


@functools.cache
def by_name() -> dict[str, SiteKey]:
    """Return the keys that decide rules."""
    tables = tomllib.loads((resources.files(__package__) / "keys.toml").read_text())
    return {name: SiteKey(**table) for name, table in tables.items()}
