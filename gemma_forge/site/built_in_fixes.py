"""Read the fixes that gemma-forge itself supplies, which are the scripts in `built_in/`.

A saved plan holds each script's text. Any edit of one, even of a comment, makes it another fix.
"""

import functools
from importlib import resources

from gemma_forge.scap.products import rhel9


def script(name: str) -> str:
    """Return a script without its `#!` line, so that its variables can be set above it."""
    path = resources.files(__package__) / "built_in" / name
    return path.read_text().removeprefix("#!/bin/bash\n")


def for_benchmark(stig_id: str) -> str | None:
    """Return our fix for a requirement that DISA's benchmark fails and the content accepts."""
    if not (entry := _benchmark_fixes().get(stig_id)):
        return None
    values = (f"{name}='{value}'\n" for name, value in entry.items() if name != "script")
    return "".join(values) + script(entry["script"])


@functools.cache
def _benchmark_fixes() -> dict[str, dict[str, str]]:
    return rhel9.read_table("benchmark_fixes.toml")
