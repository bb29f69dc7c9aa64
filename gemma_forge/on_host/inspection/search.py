"""Find lines in the host's files, for the Worker. Files that may hold secrets are skipped."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

from gemma_forge.on_host.inspection import privacy
from gemma_forge.protocol.messages.inspection import MOST_FOUND_LINES, FoundLine
from gemma_forge.protocol.places import normalised
from gemma_forge.protocol.privacy import SECRET_PATH

LARGEST_FILE = 1 << 20
LONGEST_LINE = 2000
SECONDS = 15
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


def lines(place: str, words: str) -> tuple[FoundLine, ...]:
    """Return the lines at or under a path that contain the words, in any case, except comments."""
    found = (line for path in _files(place) for line in _lines_of(path, words.lower()))
    return tuple(itertools.islice(found, MOST_FOUND_LINES))


def _files(place: str) -> Iterator[str]:
    deadline = time.monotonic() + SECONDS
    yield place
    for folder, folders, names in os.walk(place):
        real = os.path.realpath(folder)
        folders[:] = sorted(n for n in folders if os.path.join(real, n) not in _KERNEL_FOLDERS)
        for name in sorted(names):
            if time.monotonic() > deadline:
                raise OSError(f"{place} is too large to search. Name a folder in it.")
            yield os.path.join(folder, name)


def _lines_of(path: str, words: str) -> Iterator[FoundLine]:
    data = b""
    is_secret = any(map(SECRET_PATH.search, (os.path.realpath(path), normalised(path))))
    if os.path.isfile(path) and not is_secret:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            data = file.read(LARGEST_FILE)
    if b"\0" in data or b"PRIVATE KEY" in data:
        return
    is_private = bool(data) and privacy.is_private(path)
    for number, line in enumerate(data.decode(errors="replace").split("\n"), 1):
        if (text := line.strip()) and not text.startswith("#") and words in text.lower():
            yield FoundLine(path, number, text[:LONGEST_LINE], is_private)
