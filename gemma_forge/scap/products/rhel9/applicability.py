"""Find the requirements that the content calls not applicable, but that DISA makes findings."""

import functools
from fnmatch import fnmatchcase

from gemma_forge.scap.products.rhel9 import RHEL9, read_table


def why_it_applies(stig_id: str) -> str | None:
    """Say why DISA's text applies this requirement to every host. None if it does not."""
    return next((why for glob, why in _reasons().items() if fnmatchcase(stig_id, glob)), None)


@functools.cache
def _reasons() -> dict[str, str]:
    table = read_table("applicability.toml")
    prefix = RHEL9.stig_id_prefix
    return {f"{prefix}-{n}": entry["reason"] for entry in table["always"] for n in entry["ids"]}
