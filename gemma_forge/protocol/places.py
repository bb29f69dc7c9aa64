"""A place in a file on the host."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """One line of a file, or the whole file. It holds none of the file's text."""

    path: str
    line: int = 0  # counted from 1; 0 stands for the whole file

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path
