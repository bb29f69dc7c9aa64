"""Turn a changed file's two versions into a diff without secrets."""

import difflib
from collections.abc import Callable
from itertools import islice

from pydantic import BaseModel

from gemma_forge import text
from gemma_forge.target.helper.facts import SECRET_PATH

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
        if old is not None and new is not None and not SECRET_PATH.search(edit.path):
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

    def without_secrets(self) -> "FileDiff":
        """For a recorded diff: the release that made it may have known fewer kinds of secret."""
        if not self.lines:
            return self
        recorded = "\n".join(line[1:] for line in self.lines)
        redacted, lines = text.redact(recorded), None
        if not SECRET_PATH.search(self.path):
            if redacted == recorded:
                return self
            if len(bodies := redacted.split("\n")) == len(self.lines):
                lines = tuple(old[:1] + new for old, new in zip(self.lines, bodies, strict=True))
        return self.model_copy(update={"lines": lines})
