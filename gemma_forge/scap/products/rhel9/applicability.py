"""Find the requirements that the content calls not applicable, but that DISA makes findings."""

import functools
from fnmatch import fnmatchcase

from pydantic import BaseModel

from gemma_forge.scap.products.rhel9 import RHEL9, read_table


class AlwaysApplies(BaseModel, frozen=True, extra="forbid"):
    """One entry of `applicability.toml`, whose top explains the fields."""

    ids: tuple[str, ...]
    reason: str = "its package is required, and its absence makes this a finding too"
    after: str = ""
    cure: str = ""
    waits_for: str = "decision"

    @property
    def what_to_do(self) -> str:
        """Return the cure, which is to install the package of `after` unless the entry has one."""
        package = self.after.removeprefix("package_").removesuffix("_installed")
        return self.cure or f"install {package}, and run again"


@functools.cache
def of(stig_id: str) -> AlwaysApplies | None:
    """Say why DISA's text applies this requirement to every host. None if it does not."""
    prefix = RHEL9.stig_id_prefix
    own = (e for e in _entries() for glob in e.ids if fnmatchcase(stig_id, f"{prefix}-{glob}"))
    return next(own, None)


@functools.cache
def _entries() -> list[AlwaysApplies]:
    return [AlwaysApplies(**entry) for entry in read_table("applicability.toml")["always"]]
