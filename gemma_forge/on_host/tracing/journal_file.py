"""The journal as it lies on the disk: one JSON object a line."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import files
from gemma_forge.on_host.tracing.steps import Step

Line = dict[str, Any]


class JournalFile:
    def __init__(self, path: str) -> None:
        self.folder = os.path.dirname(path)
        self.size = 0  # in bytes
        self._path = path

    def append(self, line: Line, *, flush: bool) -> None:
        with open(self._path, "a") as file:
            file.write(_text_of(line))
            file.flush()
            self.size = file.tell()
            if flush:
                os.fdatasync(file.fileno())

    def replace(self, lines: Iterable[Line]) -> None:
        """Write the journal anew. A power cut leaves either the old one or the new one, whole."""
        draft = f"{self._path}.new"
        try:
            with open(draft, "w") as file:
                file.writelines(map(_text_of, lines))
                file.flush()
                size = file.tell()
                os.fdatasync(file.fileno())
            os.rename(draft, self._path)
        finally:
            store_dir.remove(draft)
        self.size = size
        with files.opened(os.path.realpath(self.folder), os.O_DIRECTORY) as folder:
            os.fsync(folder)

    def lines(self) -> Iterator[Line]:
        """Read every line that is whole."""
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


def _text_of(line: Line) -> str:
    return f"\n{json.dumps(line)}"  # the line before may have been cut short
