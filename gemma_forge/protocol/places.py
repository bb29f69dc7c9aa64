"""Name a path on the host, or a line of a file there."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """One line of a file, or the whole file. It holds none of the file's text."""

    path: str
    line: int = 0  # counted from 1; 0 stands for the whole file

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


def normalised(path: str) -> str:
    """Remove `.`, `..` and doubled slashes, so that another spelling cannot get past a check.

    `normpath` alone keeps the two slashes of `//etc`.
    """
    return posixpath.normpath(re.sub("^/+", "/", path))
