"""One spelling for each path on the host, so that a guard cannot be passed by another."""

from __future__ import annotations

import posixpath
import re


def normalised(path: str) -> str:
    """Remove `.`, `..` and doubled slashes. `normpath` alone keeps the two of `//etc`."""
    return posixpath.normpath(re.sub("^/+", "/", path))
