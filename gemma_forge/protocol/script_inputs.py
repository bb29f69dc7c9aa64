"""The stored format in which a fix's script carries the site's values: lines of `name='value'`.

The content's fixes assign their values in this way, and built-in fixes begin with such lines. A
kept fix, a saved plan and a rollout store the script alone, so its values can be read only from
there, whichever release wrote it. This module alone writes and reads them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping


def header(values: Mapping[str, str]) -> str:
    """Return the lines that assign the values. No value may hold a single quote."""
    return "".join(f"{name}='{value}'\n" for name, value in values.items())


def value_in(script: str, name: str) -> str | None:
    """Return the first value that the script assigns to the name, if there is one."""
    found = re.search(rf"(?m)^{re.escape(name)}='([^']*)'", script)
    return found[1] if found else None


def values_in(script: str) -> dict[str, str]:
    """Return the first value of each name that the script assigns in this way."""
    return dict(reversed(re.findall(r"(?m)^(\w+)='([^']*)'", script)))


def begins_with(script: str, name: str) -> bool:
    """Tell whether the script's first line assigns the name, as a built-in fix does its key."""
    return script.startswith(f"{name}=")
