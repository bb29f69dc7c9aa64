"""Recognise a host's operating system, and choose the SCAP content for it."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap.products.rhel9 import RHEL9

CONTENT_FOLDER = "/usr/share/xml/scap/ssg/content"
_LONGEST_NAME = 80
_ASSIGNMENT = re.compile(r"""^[ \t]*(\w+)=(["']?)(.*?)\2[ \t\r]*$""", re.MULTILINE)


@dataclass(frozen=True)
class System:
    """What a host's /etc/os-release says. A field that the file lacks is empty."""

    id: str
    related_ids: tuple[str, ...]  # the systems from which it derives
    name: str
    version: str

    @property
    def major_version(self) -> str:
        return self.version.partition(".")[0]

    def __str__(self) -> str:
        if not (self.id or self.name):
            return "a system that /etc/os-release does not name"
        name, version, own_id = (
            text.printable(value[:_LONGEST_NAME]) for value in (self.name, self.version, self.id)
        )
        return f"{name or own_id} {version or 'of unknown version'} (ID={own_id})"


@dataclass(frozen=True)
class NamedContent:
    """The datastream that FORGE_CONTENT names."""

    path: str
    benchmark: str = ""  # the end of its benchmark's id, such as RHEL-9, if that could be read


def parse_os_release(content: str) -> System:
    """Parse the text of /etc/os-release. It has the syntax of a shell script, but is never run."""
    values = {
        name: value if quote == "'" else re.sub(r"\\(.)", r"\1", value)
        for name, quote, value in _ASSIGNMENT.findall(content)
    }
    return System(
        id=values.get("ID", ""),
        related_ids=tuple(values.get("ID_LIKE", "").split()),
        name=values.get("NAME", ""),
        version=values.get("VERSION_ID", ""),
    )


def datastream_for(system: System, named: NamedContent | None, warn: Callable[[str], None]) -> str:
    """Return the path of the datastream with which to scan a host, or refuse its system.

    Content that the user has `named` stands, unless it is for RHEL 9 and the host is neither RHEL 9
    nor a rebuild. For any other content, the first scan shows whether it applies.
    """
    runs = f"The target runs {system}"
    supports = f"gemma-forge supports {RHEL9.supported}"
    if _is_rhel9_or_rebuild(system):
        if named:
            return named.path
        if system.id in RHEL9.datastreams:
            return f"{CONTENT_FOLDER}/{RHEL9.datastreams[system.id]}"
        raise UsageError(
            f"{runs}, but {supports}.",
            f"To try it on this relative of {RHEL9.name}, set FORGE_CONTENT to the system's own "
            "datastream.",
        )
    cure = (
        "Check that FORGE_TARGET is the host that you mean. To try this system all the same, set "
        "FORGE_CONTENT to a datastream that was made for it."
    )
    if not named:
        raise UsageError(f"{runs}, but {supports}.", cure)
    if RHEL9.is_its_content(posixpath.basename(named.path), named.benchmark):
        raise UsageError(
            f"{runs}, but {supports}. {named.path} is content for another platform.", cure
        )
    warn(
        f"{runs}, but {supports}. It scans with {named.path}, as FORGE_CONTENT says. Its own "
        f"fixes, probes and tables of STIG IDs were made for {RHEL9.name}."
    )
    return named.path


def _is_rhel9_or_rebuild(system: System) -> bool:
    is_related = not RHEL9.datastreams.keys().isdisjoint((system.id, *system.related_ids))
    return is_related and system.major_version == RHEL9.major_version
