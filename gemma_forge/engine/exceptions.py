"""Keep a fix away from the accounts and paths that a waiver excepts.

The script gets a header that wraps the commands with which fixes change accounts and files. So it
spares them wherever it runs again: on a twin, after a failed reboot, and in the Ansible role. A fix
that gets around the header is found out by its trial, which lists the offenders again.
"""

from __future__ import annotations

import shlex
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from importlib import resources

from gemma_forge.protocol.messages.offenders import Offenders, are_all_excepted
from gemma_forge.protocol.results import Result, Results

_FIRST_LINE = "# A waiver excepts these accounts and paths, so the fix passes over them.\n"
_LAST_LINE = "# The fix itself:\n"


def sparing(script: str, exceptions: Collection[str]) -> str:
    """Return the script with a header for exactly these exceptions, or with none."""
    if script.startswith(_FIRST_LINE):
        script = script.partition(_LAST_LINE)[2]
    if not exceptions:
        return script
    wrappers = (resources.files(__package__) / "exceptions.sh").read_text().split("\n", 2)[2]
    listed = f"excepted=({shlex.join(sorted(exceptions))})\n"
    return _FIRST_LINE + listed + wrappers + _LAST_LINE + script


async def with_exceptions_passing(
    results: Results,
    exceptions: Mapping[str, Collection[str]],
    list_offenders: Callable[[Sequence[str]], Awaitable[Offenders]],
) -> Results:
    """Return the results with PASS for each rule that fails only for its excepted offenders.

    This tells a rehearsal that a fix has done all that it may. Such a result is never recorded.
    """
    failing = [r for r, result in results.items() if result is Result.FAIL and exceptions.get(r)]
    offenders = await list_offenders(failing) if failing else {}
    done = (r for r in failing if are_all_excepted(offenders.get(r), exceptions[r]))
    return {**results, **dict.fromkeys(done, Result.PASS)}
