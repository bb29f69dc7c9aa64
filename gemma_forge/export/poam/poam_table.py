"""Find the POA&M's columns in the owner's table, and work out which cells an update changes."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gemma_forge.errors import UsageError
from gemma_forge.export.poam.plan_of_action import (
    CHECKS,
    COLUMNS,
    COMMENTS,
    DEVICES,
    Poam,
    requirement_of,
)

NEW_FILE = "Or give --output a new file, and copy the rows over."
CURE = "Name a POA&M that gemma-forge wrote, or a new file."
HEADING_ROWS = 50  # owners put a title above the headings
_LONGEST_CELL = 32_767
_LONGEST_HEADING = 200
_KNOWN_BY = {CHECKS, DEVICES, COMMENTS, "Status"}
_SPELLED = {name.lower(): name for name in COLUMNS}

# The cells that are not empty, by the index of their row and of their column, in order. One
# coloured cell can make a sheet a million rows long, so the empty ones are never listed.
Table = Mapping[int, Mapping[int, str]]


class CellEdit(NamedTuple):
    row: int
    column: int
    words: str


def heading_row(table: Table) -> int | None:
    """Return the index of the row with the POA&M's headings, or None if there is none."""
    for index, row in itertools.islice(table.items(), HEADING_ROWS):
        if set(map(_column_named, row.values())) >= _KNOWN_BY:
            return index
    return None


def no_poam(path: Path) -> UsageError:
    columns = f"{CHECKS}, Status, {COMMENTS} and {DEVICES}"
    return UsageError(f"{path} exists, and is no POA&M with the columns {columns}.", CURE)


def edits(poam: Poam, table: Table, path: Path) -> Iterator[CellEdit]:
    """Yield the cells that change. A new requirement gets a row below the last one in use."""
    if (top := heading_row(table)) is None:
        raise no_poam(path)
    columns = columns_of(table[top], path)
    spelled = {name.lower(): name for name in poam.requirements}
    listed = set()

    def changed(index: int, name: str, old: Mapping[str, str]) -> Iterator[CellEdit]:
        for column, words in poam.cells(name, old).items():
            was = old.get(column, "")
            if column in columns and words != was:
                yield CellEdit(index, columns[column], words[: max(_LONGEST_CELL, len(was))])

    for index, row in table.items():
        if index > top:
            old = {column: row[at] for column, at in columns.items() if at in row}
            name = requirement_of(old).rstrip(",;")
            name = spelled.get(name.lower(), name)
            listed.add(name)
            yield from changed(index, name, old)
    new = (name for name in poam.requirements if name not in listed)
    for index, name in enumerate(new, max(table) + 1):
        yield from changed(index, name, {})


def _column_named(heading: str) -> str | None:
    if len(heading) > _LONGEST_HEADING:
        return None
    return _SPELLED.get(" ".join(heading.lower().split()))


def columns_of(headings: Mapping[int, str], path: Path) -> dict[str, int]:
    """Return the index of each of our columns that the table has."""
    columns: dict[str, int] = {}
    for index, heading in headings.items():
        name = _column_named(heading)
        if name in columns and name in _KNOWN_BY:
            raise UsageError(f"{path} has two columns named {name}.", f"Rename one. {NEW_FILE}")
        if name:
            columns.setdefault(name, index)
    return columns
