"""Find the POA&M's columns in the owner's table, and work out which cells an update changes."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gemma_forge.assessment import marks
from gemma_forge.errors import UsageError
from gemma_forge.export.poam.plan_of_action import (
    CHECKS,
    COLUMNS,
    COMMENTS,
    CONTROLS,
    DEVICES,
    MITIGATIONS,
    Poam,
)

NEW_FILE = "Or give --output a new file, and copy the rows over."
CURE = "Name a POA&M of gemma-forge, eMASS or STIG Manager, or a new file."
HEADING_ROWS = 50  # owners put a title above the headings
_LONGEST_CELL = 32_767
_LONGEST_HEADING = 200
_KNOWN_BY = {CHECKS, COMMENTS, "Status"}
_SPELLED = {name.lower(): name for name in COLUMNS} | {"controls / aps": CONTROLS}
_EMASS_REMARK = "(nc/na controls only)"  # in the heading of its controls
_PLACEHOLDER = re.compile(r"\$\{table:[\w.]+\}")  # STIG Manager's template has a row of these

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
    columns = f"{CHECKS}, Status and {COMMENTS}"
    return UsageError(f"{path} exists, and is no POA&M with the columns {columns}.", CURE)


def edits(poam: Poam, table: Table, path: Path) -> Iterator[CellEdit]:
    """Yield the cells that change. A new requirement gets a row below the last one in use."""
    if (top := heading_row(table)) is None:
        raise no_poam(path)
    columns = columns_of(table[top], path)
    is_for_emass = any(_EMASS_REMARK in heading.lower() for heading in table[top].values())
    listed, last = set(), top

    def changed(index: int, name: str, old: Mapping[str, str]) -> Iterator[CellEdit]:
        if DEVICES not in columns:
            old = {**old, DEVICES: marks.devices_in(old.get(COMMENTS, ""))}
        cells = dict(poam.cells(name, old, is_for_emass=is_for_emass))
        if DEVICES not in columns and DEVICES in cells:
            said = cells.get(COMMENTS) or marks.without_devices(old.get(COMMENTS, ""))
            cells[COMMENTS] = marks.joined(said, marks.devices_line(cells[DEVICES]))
        for column, words in cells.items():
            was = old.get(column, "")
            if column in columns and words != was:
                yield CellEdit(index, columns[column], words[: max(_LONGEST_CELL, len(was))])

    for index, row in ((index, row) for index, row in table.items() if index > top):
        if all(map(_PLACEHOLDER.fullmatch, row.values())):
            yield from (CellEdit(index, column, "") for column in row)
            continue
        old = {column: row[at] for column, at in columns.items() if at in row}
        listed.add(name := poam.requirement_of(old))
        last = index
        yield from changed(index, name, old)
    new = (name for name in poam.requirements if name not in listed)
    for index, name in enumerate(new, last + 1):
        yield from changed(index, name, {})


def _column_named(heading: str) -> str | None:
    if len(heading) > _LONGEST_HEADING:
        return None
    name, bracket, _ = heading.partition("(")
    known = _SPELLED.get(" ".join(name.lower().split()))
    return None if bracket and known not in (CONTROLS, MITIGATIONS) else known


def columns_of(headings: Mapping[int, str], path: Path) -> dict[str, int]:
    """Return the index of each of our columns that the table has.

    Of two with one name the first counts, unless it stands before the item's id, as in eMASS.
    """
    columns: dict[str, int] = {}
    for index, heading in headings.items():
        name = _column_named(heading)
        if name in columns and name in (*_KNOWN_BY, DEVICES):
            raise UsageError(f"{path} has two columns named {name}.", f"Rename one. {NEW_FILE}")
        if name and (name not in columns or columns[name] < columns.get("POA&M Item ID", 0)):
            columns[name] = index
    return columns
