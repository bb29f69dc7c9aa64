"""Hold back what older releases recorded of secret and private files."""

import re
from collections.abc import Iterable, Sequence

from gemma_forge import text
from gemma_forge.protocol import privacy
from gemma_forge.protocol.messages.inspection import RuleLines
from gemma_forge.protocol.privacy import is_about, is_listed_as_private
from gemma_forge.record.drift import Files, watched
from gemma_forge.record.events import RuleFacts
from gemma_forge.remote.diffs import FileDiff, only_changed

_BACKUP = re.compile(r"(~|[._-](bak|backup|old|orig|prev|save|rpmsave)\b[^/]*)$")


def screened_diff(diff: FileDiff) -> FileDiff:
    """Return a recorded diff without the secrets and private lines that today's would lack."""
    if not diff.lines:
        return diff
    lines = None if privacy.SECRET_PATH.search(diff.path) else _redacted(diff.lines)
    if lines and not diff.is_screened:
        lines = _as_private(diff, lines)
    return diff if lines == diff.lines else diff.model_copy(update={"lines": lines})


def _redacted(lines: Sequence[str]) -> tuple[str, ...] | None:
    """Redact a diff's lines as one text. Returns None if they no longer match their signs."""
    recorded = "\n".join(line[1:] for line in lines)
    redacted = text.redact(recorded)
    if redacted == recorded:
        return tuple(lines)
    bodies = redacted.split("\n")
    if len(bodies) != len(lines):
        return None
    return tuple(line[:1] + body for line, body in zip(lines, bodies, strict=True))


def _as_private(diff: FileDiff, lines: Sequence[str]) -> tuple[str, ...] | None:
    """Cut a diff down as that of a private file, unless its file is known to have been public.

    Older releases did not ask who may read a file. The record has the file's modes but not those
    of its folder, which are known only for /etc itself.
    """
    modes = filter(None, (diff.old_access, diff.new_access))
    is_private = any(privacy.is_listed_as_private(diff.path, mode) for mode in modes)
    if not is_private and diff.path.rpartition("/")[0] == "/etc":
        return tuple(lines)
    is_backup = diff.old_access is None and _BACKUP.search(diff.path)
    if is_backup or diff.new_access is None:
        return None
    old = [line[1:] for line in lines if line.startswith((" ", "-"))]
    new = [line[1:] for line in lines if line.startswith((" ", "+"))]
    return tuple(only_changed(diff.path, lines, old, new))


def screened_files(files: Files, facts: Iterable[RuleFacts]) -> Files:
    """Cut private files down as the helper does, for a scan that an older role has fetched."""
    places, kept = watched(facts), dict(files)
    for path, file in files.items():
        if file.lines and is_listed_as_private(path, file.access):
            words = {w for place, own in places.items() if path.startswith(place) for w in own}
            lines = tuple(line for line in file.lines if is_about(path, line, words))
            kept[path] = RuleLines(file.access, lines, file.is_partial or lines != file.lines)
    return kept
