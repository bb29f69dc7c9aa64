"""Read the loaded kernel modules. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass

from gemma_forge.on_host.system import files


@dataclass(frozen=True)
class Module:
    """One loaded module."""

    references: int  # how many things keep it loaded, its holders among them
    holders: tuple[str, ...]  # the modules that need it


def loaded() -> dict[str, Module]:
    return parse(files.text_of("/proc/modules"))


def parse(text: str) -> dict[str, Module]:
    """Parse /proc/modules, and return the modules by name."""
    found = {}
    for name, _, references, listed, *_ in map(str.split, text.splitlines()):
        holders = tuple(one for one in listed.split(",") if one not in ("", "-", "[permanent]"))
        found[name] = Module(int(references) if references.isdecimal() else 0, holders)
    return found
