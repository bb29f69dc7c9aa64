"""Remove a fix's edit from a text that someone else has edited since.

This is a three-way merge by lines. Its base is the text as the fix left it. One side, "ours", is
the edit that leads back to the text before the fix. The other side, "theirs", is the edit that
leads to the text as it is now. Where both change the same line, theirs wins, unless the line has
colon-separated fields, as in /etc/shadow, and they changed different ones.
"""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_LEAST_FIELDS = 4  # as in /etc/group


class Merged(NamedTuple):
    """The result of a merge."""

    text: bytes
    has_conflict: bool  # both sides changed some lines, and there theirs were kept


class _Edits(NamedTuple):
    """How one side differs from the base, by the base's line numbers."""

    replaced: dict[int, bytes | None]  # by line: its new text, or None if it is deleted
    inserted: dict[int, list[bytes]]  # by the line that they precede


def without_edit(before: bytes, after: bytes, now: bytes) -> Merged:
    """Return the text `now` without the edit that turned `before` into `after`.

    Unlike in git, edits to neighbouring lines do not conflict.
    """
    # The fix emptied the file. Nothing tells whether the others then added to it or wrote it anew,
    # so it stays. That is a conflict, unless they have brought the earlier text back.
    if not after and before:
        return Merged(now, not now.startswith(before))
    base = _lines(after)
    ours, theirs = _edits(base, _lines(before)), _edits(base, _lines(now))
    _slide_out(theirs, base, ours)
    result: list[bytes] = []
    has_conflict = False
    for number in range(len(base) + 1):
        # First the gap before this line: lines that the fix deleted, and lines that they added.
        returning, added = ours.inserted[number], theirs.inserted[number]
        neighbours = [n for n in (number - 1, number) if 0 <= n < len(base)]
        near = {*added, *(theirs.replaced.get(n) for n in neighbours)}
        if returning and not near.issuperset(returning):
            if all(n in theirs.replaced for n in neighbours):  # they rewrote that part
                has_conflict = True
            else:
                result += returning
        result += added
        if number < len(base):  # then the line itself
            line = base[number]
            mine, other = ours.replaced.get(number, line), theirs.replaced.get(number, line)
            chosen, is_settled = _choose(line, mine, other)
            has_conflict |= not is_settled
            result += [chosen] if chosen is not None else []
    # Whether the text ends in a newline follows `now` if they changed that or added lines at the
    # end, or if the fix made the file. Otherwise it follows `before`. `added` is still what the
    # loop's last round found: their lines after the last line of the base.
    ending = now if now.endswith(b"\n") != after.endswith(b"\n") or added or not before else before
    text = b"".join(result)
    return Merged(text if ending.endswith(b"\n") else text.removesuffix(b"\n"), has_conflict)


def _lines(text: bytes) -> list[bytes]:
    return [line + b"\n" for line in text.removesuffix(b"\n").split(b"\n")] if text else []


def _edits(base: Sequence[bytes], edited: Sequence[bytes]) -> _Edits:
    edits = _Edits({}, defaultdict(list))
    # Cut off the common start and end first. A log only grows, and is too long for difflib.
    # The index ~n counts from the end: ~0 is the last line.
    shortest = min(len(base), len(edited))
    start = next((n for n in range(shortest) if base[n] != edited[n]), shortest)
    tail = next((n for n in range(shortest - start) if base[~n] != edited[~n]), shortest - start)
    old, new = base[start : len(base) - tail], edited[start : len(edited) - tail]
    for verb, first, last, new_first, new_last in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        if verb != "equal":
            lines = list(new[new_first:new_last])
            for number in range(start + first, start + last):
                edits.replaced[number] = lines.pop(0) if lines else None
            edits.inserted[start + last] += lines
    return edits


def _slide_out(theirs: _Edits, base: Sequence[bytes], ours: _Edits) -> None:
    """Move their inserted blocks out of the fix's blocks, where the resulting text is the same.

    If their block begins or ends with the same lines as the fix's, a diff may place it inside the
    fix's block although it was added beside it.
    """

    def is_inside(gap: int) -> bool:
        return gap - 1 in ours.replaced and gap in ours.replaced

    for start in [gap for gap, lines in theirs.inserted.items() if lines and is_inside(gap)]:
        for way in (-1, 1):
            gap, lines = start, theirs.inserted[start]
            while lines and is_inside(gap) and (passed := gap + min(way, 0)) not in theirs.replaced:
                if lines[min(way, 0)] != base[passed] or theirs.inserted[gap + way]:
                    break
                lines = [lines[-1], *lines[:-1]] if way < 0 else [*lines[1:], lines[0]]
                gap += way
            if lines and not is_inside(gap):
                theirs.inserted[gap], theirs.inserted[start] = lines, []


def _choose(base: bytes, mine: bytes | None, theirs: bytes | None) -> tuple[bytes | None, bool]:
    """Merge one line, where None is a deleted line. Return it, and False if it is a conflict."""
    if theirs in (base, mine):
        return mine, True
    if mine == base or all(line and line.startswith(b"#") for line in (base, mine, theirs)):
        return theirs, True
    # Merge lines of colon-separated fields field by field. A user's new password stands in the same
    # line of /etc/shadow as the age that a fix set.
    rows = [line.split(b":") for line in (base, mine, theirs) if line]
    if len(rows) == 3 and len({(len(row), row[0]) for row in rows}) == 1:
        fields = list(zip(*rows))
        if len(fields) >= _LEAST_FIELDS and all(len(set(field)) < 3 for field in fields):
            return b":".join(old if now == fixed else now for fixed, old, now in fields), True
    return theirs, False
