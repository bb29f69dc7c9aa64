"""Turn a changed file's two versions into a diff without secrets."""

import difflib
from collections.abc import Callable
from itertools import islice

from pydantic import BaseModel

MOST_LINES = 200
LONGEST_LINE = 400


class Version(BaseModel, frozen=True):
    access: str  # mode, owner and group
    text: str | None  # None where it is not shown


class Edit(BaseModel, frozen=True):
    path: str
    old: Version | None
    new: Version | None


class FileDiff(BaseModel, frozen=True):
    path: str
    old_access: str | None  # None: there was no such file
    new_access: str | None
    lines: tuple[str, ...] | None  # unified, without the header; None where it is not shown

    @classmethod
    def of(cls, edit: Edit, redact: Callable[[str], str]) -> "FileDiff":
        """Whole files are redacted, since a hunk may begin in the middle of a key."""
        old, new = (version.text if version else "" for version in (edit.old, edit.new))
        lines = None
        if old is not None and new is not None:
            sides = redact(old).splitlines(), redact(new).splitlines()
            diff = difflib.unified_diff(*sides, n=2, lineterm="")
            lines = [line[:LONGEST_LINE] for line in islice(diff, 2, 2 + MOST_LINES)]
            lines += ["@@ the rest is left out @@"] * (next(diff, None) is not None)
        return cls(
            path=edit.path,
            old_access=edit.old.access if edit.old else None,
            new_access=edit.new.access if edit.new else None,
            lines=None if lines is None else tuple(lines),
        )
