"""The lines of settings files that rules have a bearing on, so that drift can name what changed."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from gemma_forge.on_host.daemons.common.registry import READERS
from gemma_forge.on_host.inspection import privacy, relevance
from gemma_forge.on_host.inspection.facts import SECRET_PATH
from gemma_forge.on_host.store import store_dir
from gemma_forge.protocol.messages.inspection import RuleLines
from gemma_forge.protocol.rule_spec import RuleSpec, words_in

_FOLDERS = ("/etc/", "/boot/loader/", "/usr/lib/sysctl.d", "/usr/lib/modprobe.d", "/run/sysctl.d")
_MOST_FILES = 200  # for each place
_LARGEST_FILE = 256 << 10
_MOST_LINES = 500
_LONGEST_LINE = 400


def places_of(demand: RuleSpec) -> tuple[str, ...]:
    """How the paths begin. A line in any file that its program reads may override a setting."""
    read = (p for w in demand.wanted if w.program in READERS for p in READERS[w.program].places)
    known = dict.fromkeys((*demand.paths, *read))
    return tuple(place for place in known if place.startswith(_FOLDERS) and place != "/etc/")


def words_by_place(demands: Iterable[RuleSpec]) -> dict[str, list[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for demand in demands:
        for place in places_of(demand):
            found[place].update(demand.words)
    return {place: sorted(words) for place, words in found.items()}


def read(places: Mapping[str, Iterable[str]]) -> dict[str, RuleLines]:
    """Return each file's mode and owner, and those of its lines that hold one of the words.

    Of a private file, only the lines that the words are about.
    """
    words: dict[str, set[str]] = defaultdict(set)
    for place, own in places.items():
        for path in islice(_paths_from(place), _MOST_FILES):
            words[path].update(own)
    found = {}
    for path, wanted in words.items():
        if os.path.basename(path).startswith(store_dir.OWN_UNITS):
            continue  # there only during a run
        with contextlib.suppress(OSError):
            lines = shown = _lines(path, wanted)
            if lines and privacy.is_private(path):
                shown = [line for line in lines if relevance.is_about(path, line, wanted)]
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
    if is_secret or not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_FILE:
        return []
    with open(path, errors="replace") as file:
        text = file.read()
    if "\0" in text or "PRIVATE KEY" in text:
        return []
    lines = (line.strip() for line in text.splitlines())
    kept = (line for line in lines if line[:1] != "#" and not words.isdisjoint(words_in(line)))
    return [line[:_LONGEST_LINE] for line in islice(kept, _MOST_LINES)]
