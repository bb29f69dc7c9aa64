"""Take the lines of private files out of what a script printed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice

from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.protocol.privacy import is_about

_PATH = re.compile(r"(?<![\w.$)}])/\w[\w./*@+-]*")
_PASSWORD_FILES = ("/etc/shadow", "/etc/gshadow")
_MOST_FILES = 2000  # under each path
_SHORTEST_LINE = 8  # shorter ones, such as `fi`, occur in any output


def screened(result: CommandOutput, script: bytes, words: Collection[str]) -> CommandOutput:
    """Withhold from a script's output the lines of the private files that the script names.

    The lines that its rule's `words` are about stay. This is needed because a Worker that may not
    inspect a file will try `cat` next.
    """
    output, source = result.stdout + result.stderr, script.decode(errors="replace")
    if not output:
        return result
    named = {path for pattern in set(_PATH.findall(source)) for path in _files(pattern)}
    quoted = {
        line: _stand_in(path, line)
        for path, lines in privacy.private_lines(named).items()
        for line in lines
        if len(line) >= _SHORTEST_LINE and line in output and line not in source
        if not is_about(path, line, words)
    }
    stdout, stderr = result.stdout, result.stderr
    for line in sorted(quoted, key=len, reverse=True):
        stdout, stderr = (said.replace(line, quoted[line]) for said in (stdout, stderr))
    return result._replace(stdout=stdout, stderr=stderr)


def _stand_in(path: str, line: str) -> str:
    """Return what is printed in a line's place. An account's name is public, so it stays."""
    if path in _PASSWORD_FILES:
        return f"{line.partition(':')[0]}:[secret]"
    return privacy.withheld(line)


def _files(pattern: str) -> Iterator[str]:
    """Yield the paths that match a glob, and the files beneath them."""

    def each() -> Iterator[str]:
        for top in glob.iglob(pattern):
            yield top
            for folder, _, names in os.walk(top):
                yield from (os.path.join(folder, name) for name in names)

    is_virtual = pattern.startswith(("/proc", "/sys", "/dev"))
    return islice(each(), 0 if is_virtual else _MOST_FILES)
