"""Turn a changed file's two versions into a diff without secrets."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from pydantic import BaseModel, Field

from gemma_forge.protocol import privacy
from gemma_forge.protocol.messages.changes import ChangedFile

MOST_LINES = 200
LONGEST_LINE = 400
_CONTEXT_LINES = 2


class FileDiff(BaseModel, frozen=True):
    """How one file changed, as the record stores it and the reports show it."""

    path: str
    old_access: str | None  # None: there was no such file
    new_access: str | None
    lines: tuple[str, ...] | None  # unified, without the header; None where it is not shown
    # It was cut down if its file is private. `record.legacy` does that for recorded diffs that
    # lack this key. Drift's JSON has diffs too, and leaves the key out.
    is_screened: bool = Field(False, exclude_if=lambda is_screened: not is_screened)

    @classmethod
    def of(cls, file: ChangedFile, context_lines: int = _CONTEXT_LINES) -> "FileDiff":
        """Compare the versions. Of a private file, only the lines that changed are shown.

        The versions arrive whole and are redacted first, since a hunk may begin inside a key.
        """
        old, new = (version.text if version else "" for version in (file.old, file.new))
        lines = None
        is_hidden = privacy.SECRET_PATH.search(file.path) or (file.is_private and not file.new)
        if old is not None and new is not None and not is_hidden:
            sides = old.splitlines(), new.splitlines()
            context = 0 if file.is_private else context_lines
            diff: Iterator[str] = islice(
                difflib.unified_diff(*sides, n=context, lineterm=""), 2, None
            )
            if file.is_private:
                is_script = bool(file.old and "x" in file.old.access)
                diff = only_changed(file.path, diff, *sides, is_script=is_script)
            lines = [line[:LONGEST_LINE] for line in islice(diff, MOST_LINES)]
            if next(diff, None) is not None:
                lines.append("@@ the rest is left out @@")
        return cls(
            path=file.path,
            old_access=file.old.access if file.old else None,
            new_access=file.new.access if file.new else None,
            lines=None if lines is None else tuple(lines),
            is_screened=True,
        )


def only_changed(
    path: str,
    diff: Iterable[str],
    old: Sequence[str],
    new: Sequence[str],
    *,
    is_script: bool = False,
) -> Iterator[str]:
    """Drop a diff's context, and withhold the lines that only moved or changed their spacing.

    A line of a job or a script is withheld even if the fix rewrote it, as `>>` does to a last line
    that has no newline. Any of its words may be a password.
    """
    unchanged = {tuple(line.split()) for line in old} & {tuple(line.split()) for line in new}
    rewrites_a_job = False
    for line in diff:
        if not line.startswith(("+", "-")):
            rewrites_a_job = False
            if not line.startswith(" "):
                yield line
            continue
        words = tuple(line[1:].split())
        rewrites_a_job |= bool(line[0] == "-" and words and (is_script or privacy.JOBS.match(path)))
        is_withheld = words and (rewrites_a_job or words in unchanged)
        yield line[0] + privacy.WITHHELD if is_withheld else line
