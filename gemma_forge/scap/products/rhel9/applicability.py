"""Requirements that the content calls not applicable where DISA's text makes them findings."""

import functools
import tomllib
from fnmatch import fnmatchcase
from importlib import resources

from gemma_forge.scap.products.rhel9.stig_ids import STIG


def why_it_applies(stig_id: str) -> str | None:
    return next((why for glob, why in _reasons().items() if fnmatchcase(stig_id, glob)), None)


@functools.cache
def _reasons() -> dict[str, str]:
    table = tomllib.loads((resources.files(__package__) / "applicability.toml").read_text())
    return {f"{STIG}-{n}": entry["reason"] for entry in table["always"] for n in entry["ids"]}
