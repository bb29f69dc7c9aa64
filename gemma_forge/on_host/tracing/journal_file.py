"""Read and write the journal's file, which holds one JSON object a line.

Lines are appended, and a later line overrides what an earlier one said. So another process, such as
the watchdog, can rebuild the journal by reading them in order.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import TypedDict

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Tree
from gemma_forge.on_host.tracing.steps import Step


class JournalLine(TypedDict, total=False):
    """One line of the file. It has the first three keys together, or one of the others."""

    number: int  # of the step that this line adds or updates
    step: Step | None  # None: the step is dropped, as for a rename that failed
    open: bool  # whether the step still lacks the state after it
    struck: list[int]  # the numbers of steps that are dropped, together with their restore
    notes: dict[str, object]  # facts about the change other than its files
    settings: Tree | None  # the places where services write, as last seen. None: not watched.
    others: Step  # a change in those places that no order of the fix accounts for


class JournalFile:
    def __init__(self, path: str) -> None:
        self.folder = os.path.dirname(path)
        self.size = 0  # in bytes
        self._path = path

    def append(self, line: JournalLine, *, flush: bool) -> None:
        """Add a line. With `flush`, it is on the disk when this returns."""
        with open(self._path, "a") as file:
            file.write(_text_of(line))
            file.flush()
            self.size = file.tell()
            if flush:
                os.fdatasync(file.fileno())

    def replace(self, lines: Iterable[JournalLine]) -> None:
        """Replace the whole file. A power cut leaves either the old or the new one, whole."""
        data = "".join(map(_text_of, lines)).encode()
        store_dir.write_atomically(self._path, data)
        self.size = len(data)

    def lines(self) -> Iterator[JournalLine]:
        """Read the lines in order, and skip any that a power cut or a full disk has cut short."""
        with contextlib.suppress(FileNotFoundError), open(self._path, errors="replace") as file:
            for text in file:
                with contextlib.suppress(json.JSONDecodeError):
                    line = json.loads(text)
                    for name in ("step", "others"):
                        if line.get(name):
                            line[name] = Step.from_json(line[name])
                    if line.get("settings"):
                        line["settings"] = files.tree_from(line["settings"])
                    yield line


def _text_of(line: JournalLine) -> str:
    # The newline comes first, because the line before may have been cut short.
    return f"\n{json.dumps(line)}"
