"""Find every daemon's module, so that adding one changes no other file.

The controller may import this too: it derives what a rule expects with the readers, and writes
typed edits with the file formats.
"""

from __future__ import annotations

import importlib
import pkgutil
from fnmatch import fnmatchcase

from gemma_forge.on_host import daemons
from gemma_forge.on_host.daemons.common import other_formats
from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import Reader


def _find_daemons() -> tuple[Daemon, ...]:
    names = sorted(one.name for one in pkgutil.iter_modules(daemons.__path__) if not one.ispkg)
    return tuple(importlib.import_module(f"{daemons.__name__}.{name}").DAEMON for name in names)


DAEMONS = _find_daemons()
READERS: dict[str, Reader] = {one.program: one for daemon in DAEMONS for one in daemon.readers}


def format_of(path: str) -> FileFormat:
    """Return the format of a file. Where several globs fit its path, the longest decides."""
    own = [one for daemon in DAEMONS for one in daemon.file_formats]
    for formats in (own, other_formats.FORMATS):
        fitting = {glob: one for one in formats for glob in one.paths if fnmatchcase(path, glob)}
        if fitting:
            return fitting[max(fitting, key=len)]
    return FileFormat()
