"""Give each path on the host one spelling, so that another spelling cannot get past a check."""

from __future__ import annotations

import posixpath
import re


def normalised(path: str) -> str:
    """Remove `.`, `..` and doubled slashes. `normpath` alone keeps the two of `//etc`."""
    return posixpath.normpath(re.sub("^/+", "/", path))
