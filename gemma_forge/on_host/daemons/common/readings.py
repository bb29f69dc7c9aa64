"""Ask the readers for their programs' settings, through a cache."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection
from typing import NamedTuple

from gemma_forge.on_host.daemons.common.reader import NoAnswerError, Reader, Setting, Source
from gemma_forge.on_host.daemons.common.registry import READERS


class Reading(NamedTuple):
    """What one reader has found."""

    settings: list[Setting] | None  # None: the program cannot tell
    paths: frozenset[str]  # the files that the program reads


class Readings:
    """A cache of readings. A reader runs again only when a file that it looked at has changed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Source, Reading]] = {}

    def of(self, programs: Collection[str] = READERS.keys()) -> dict[str, Reading]:
        for program in programs:
            if not (program in self._known and self._known[program][0].is_current):
                source = Source()
                self._known[program] = source, _read(READERS[program], source)
        return {program: self._known[program][1] for program in programs}


def _read(reader: Reader, source: Source) -> Reading:
    for place in reader.places:  # so that it is asked again, should it fail now
        for folder in filter(os.path.isdir, source.glob(f"{place}*")):
            source.glob(f"{glob.escape(folder)}/*")
    try:
        settings = list(reader.read(source))
    except NoAnswerError:
        return Reading(None, frozenset())
    unread = {setting.line.path for setting in settings if not setting.is_read}
    read = {setting.line.path for setting in settings if setting.is_read}
    return Reading(settings, frozenset(source.paths - (unread - read)))
