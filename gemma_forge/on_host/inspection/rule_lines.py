"""Read the lines of settings files that rules are about, so that drift can name what changed."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.store import store_dir
from gemma_forge.protocol.messages.inspection import RuleLines
from gemma_forge.protocol.privacy import SECRET_PATH, is_about
from gemma_forge.protocol.rule_spec import words_in

_MOST_FILES = 200  # for each place
_MOST_LINES = 500
_LONGEST_LINE = 400


def read(places: Mapping[str, Iterable[str]]) -> dict[str, RuleLines]:
    """Return each file's mode and owner, and those of its lines that hold one of the words.

    `places` has the words by how a path begins. Of a private file, a line is returned only if it
    sets something that one of the words names.
    """
    words: dict[str, set[str]] = defaultdict(set)
    for place, own in places.items():
        for path in islice(_paths_from(place), _MOST_FILES):
            words[path].update(own)
    found = {}
    for path, wanted in words.items():
        if os.path.basename(path).startswith(store_dir.OWN_UNITS):
            continue  # our own units exist only during a run
        with contextlib.suppress(OSError):
            lines = shown = _lines(path, wanted)
            if lines and privacy.is_private(path):
                shown = [line for line in lines if is_about(path, line, wanted)]
            found[path] = RuleLines(_access(path), tuple(shown), is_partial=shown != lines)
    return found


def _paths_from(place: str) -> Iterator[str]:
    for top in sorted(glob.glob(f"{glob.escape(place)}*")):
        if not top.endswith(("-", "~", ".bak", ".prev", ".lock")):  # other programs' copies
            yield top
        for folder, folders, names in os.walk(top):
            folders.sort()
            yield from (os.path.join(folder, name) for name in sorted(names))


def _access(path: str) -> str:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return f"a link to {os.readlink(path)}"
    return f"{stat.filemode(status.st_mode)} {status.st_uid}:{status.st_gid}"


def _lines(path: str, words: set[str]) -> list[str]:
    is_secret = SECRET_PATH.search(path) or SECRET_PATH.search(os.path.realpath(path))
    if is_secret or not os.path.isfile(path) or os.path.getsize(path) > privacy.LARGEST_FILE:
        return []
    with open(path, errors="replace") as file:
        text = file.read()
    if "\0" in text or "PRIVATE KEY" in text:
        return []
    lines = (line.strip() for line in text.splitlines())
    kept = (line for line in lines if line[:1] != "#" and not words.isdisjoint(words_in(line)))
    return [line[:_LONGEST_LINE] for line in islice(kept, _MOST_LINES)]
