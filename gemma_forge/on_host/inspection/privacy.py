"""Tell which files are private: those that not everyone may read. Changes nothing.

No pattern finds every secret, so a private file's lines are recorded and shown only where a fix
changed them or a rule is about them. `relevance` tells the second.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry

WITHHELD = "[a line of a private file]"
LARGEST_FILE = 256 << 10
# The STIG closes these, so they count as private also before its fixes have run.
JOBS = re.compile(
    r"/etc/((ana)?crontab|cron\.(d|hourly|daily|weekly|monthly)/)|/var/spool/(cron|at)/"
)
_READ, _SEARCH = 0o4, 0o1
_ACL = "system.posix_acl_access"
_ACL_ENTRY, _ACL_HEADER_BYTES, _ACL_OWNER = "<HHI", 4, 1  # linux/posix_acl_xattr.h


def is_private(path: str, before: Mapping[str, Entry | None] | None = None) -> bool:
    """Tell whether someone is denied the file, by its own mode or ACL or by a folder's.

    `before` has paths as they were before a fix. Private at either time is private.
    """
    real = os.path.realpath(path)
    if JOBS.match(path) or JOBS.match(real):
        return True
    folders = [str(folder) for folder in PurePosixPath(real).parents]
    for name, right in [(real, _READ), (path, _READ), *((folder, _SEARCH) for folder in folders)]:
        try:
            now = None if name == path != real else files.describe(name)
        except OSError:
            return True
        if any(entry and _denies(entry, right) for entry in (now, (before or {}).get(name))):
            return True
    return False


def is_listed_as_private(path: str, access: str) -> bool:
    """Judge a recorded file by its name and its mode, which `access` begins with as in `ls -l`."""
    is_closed = re.match(r"-[-rwxsStT]{9}", access) and not re.match("....r..r", access)
    return bool(is_closed or JOBS.match(path))


def private_lines(paths: Iterable[str]) -> dict[str, set[str]]:
    """Return the stripped lines of those among the files that are private, by path."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE and is_private(path):
                found[path] = lines_in(files.text(os.path.realpath(path)))
    return found


def withheld(line: str) -> str:
    """Return the stand-in for a line. A key's armour stays: the controller redacts by it."""
    return line if re.fullmatch(r"\s*-----[A-Z ]+-----\s*", line) else WITHHELD


def lines_in(data: bytes | None) -> set[str]:
    return {line.strip() for line in (data or b"").decode(errors="replace").splitlines()} - {""}


def _denies(entry: Entry, right: int) -> bool:
    granted = [entry.mode >> 3, entry.mode]  # to its group and to others
    acl = bytes.fromhex(entry.xattrs.get(_ACL, ""))[_ACL_HEADER_BYTES:]
    granted += [bits for tag, bits, _ in struct.iter_unpack(_ACL_ENTRY, acl) if tag != _ACL_OWNER]
    return not stat.S_ISLNK(entry.mode) and not all(bits & right for bits in granted)
