"""Tell which files on the host are private: those that not everyone may read.

`protocol/privacy.py` has the rules for what may be shown of such a file.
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
from gemma_forge.on_host.system.files import FileState
from gemma_forge.protocol.privacy import JOBS, SECRET_PATH, WITHHELD

LARGEST_FILE = 256 << 10  # the text of a larger file is neither compared nor shown
_READ, _SEARCH = 0o4, 0o1
_ACL = "system.posix_acl_access"
_ACL_ENTRY, _ACL_HEADER_BYTES, _ACL_OWNER = "<HHI", 4, 1  # linux/posix_acl_xattr.h


def is_private(path: str, before: Mapping[str, FileState | None] | None = None) -> bool:
    """Tell whether someone is denied the file, by its own mode or ACL or by a folder's.

    `before` has paths as they were before a fix. A file that was private then still counts.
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


def is_job_or_private_script(path: str) -> bool:
    """Tell whether a file holds commands that are not public. Any word may then be a password."""
    is_program = os.path.isfile(path) and os.access(path, os.X_OK)
    return bool(JOBS.match(path)) or (is_program and is_private(path))


def private_lines(paths: Iterable[str]) -> dict[str, set[str]]:
    """Return by path the stripped lines of each of these files that is private or secret."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            is_text = os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE
            if is_text and (is_private(path) or SECRET_PATH.search(path)):
                found[path] = lines_in(files.text(os.path.realpath(path)))
    return found


def withheld(line: str) -> str:
    """Return what is shown in place of a private line.

    A key's `-----BEGIN` and `-----END` lines stay, because the controller finds the key by them.
    """
    return line if re.fullmatch(r"\s*-----[A-Z ]+-----\s*", line) else WITHHELD


def lines_in(data: bytes | None) -> set[str]:
    return {line.strip() for line in (data or b"").decode(errors="replace").splitlines()} - {""}


def _denies(entry: FileState, right: int) -> bool:
    """Tell whether the mode or the ACL denies the right to anyone but the owner."""
    granted = [entry.mode >> 3, entry.mode]  # to its group and to others
    acl = bytes.fromhex(entry.xattrs.get(_ACL, ""))[_ACL_HEADER_BYTES:]
    granted += [bits for tag, bits, _ in struct.iter_unpack(_ACL_ENTRY, acl) if tag != _ACL_OWNER]
    return not stat.S_ISLNK(entry.mode) and not all(bits & right for bits in granted)
