"""Write a POA&M as CSV, into the owner's earlier one if there is one."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gemma_forge.errors import UsageError
from gemma_forge.export.poam import poam_table
from gemma_forge.export.poam.plan_of_action import COLUMNS, Poam
from gemma_forge.export.poam.poam_table import CURE, HEADING_ROWS, NEW_FILE, Table

LARGEST = 32 << 20
MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 100_000, 16_384, 2_000_000
_LONGEST_FIELD = 1 << 20
_DELIMITERS = ",;\t"  # which one Excel writes depends on the locale


def updated(poam: Poam, earlier: bytes, path: Path) -> bytes:
    """Return the file's new content. It begins with a BOM, so that Excel reads it as UTF-8."""
    earlier = earlier.removeprefix(codecs.BOM_UTF8)
    new = [[_as_text(poam.marking)], [*COLUMNS]] if poam.marking else [[*COLUMNS]]
    delimiter, rows = _read(earlier, path) if earlier.strip() else (",", new)
    table = _table(rows)
    width = len(rows[poam_table.heading_row(table) or 0])
    _refuse_shifted_cells(table, width, path)
    for row, column, words in poam_table.edits(poam, table, path):
        rows += [[] for _ in range(row + 1 - len(rows))]
        rows[row] += [""] * (width - len(rows[row]))
        rows[row][column] = _as_text(words)
    with io.TextIOWrapper(written := io.BytesIO(), "utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
        file.flush()
        return written.getvalue()


def _as_text(words: str) -> str:
    """Keep a spreadsheet from taking the words for a formula."""
    return f"'{words}" if words.lstrip().startswith(("=", "+", "-", "@")) else words


def _read(data: bytes, path: Path) -> tuple[str, list[list[str]]]:
    """Return the file's delimiter and all its rows.

    The delimiter is the one that splits some row into the POA&M's headings. `csv.Sniffer` judges
    by statistics, and is misled by a title above the headings or by quotes and commas in a comment.
    """
    csv.field_size_limit(_LONGEST_FIELD)
    if sum(data.count(mark.encode()) for mark in f"{_DELIMITERS}\n") > MOST_CELLS:
        raise UsageError(f"{path} has more than the limit of {MOST_CELLS:,} cells.", CURE)
    for delimiter in _DELIMITERS:
        first = itertools.islice(_rows(data, delimiter, path, is_strict=False), HEADING_ROWS)
        if poam_table.heading_row(_table(first)) is not None:
            return delimiter, list(_rows(data, delimiter, path, is_strict=True))
    raise poam_table.no_poam(path)


def _rows(data: bytes, delimiter: str, path: Path, *, is_strict: bool) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(_without_padding(data, delimiter)), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_strict)
    line = 1
    try:
        for number, row in enumerate(reader):
            if number >= MOST_ROWS or len(row) > MOST_COLUMNS:
                limits = f"{MOST_ROWS:,} rows or {MOST_COLUMNS:,} columns"
                raise UsageError(f"{path} has more than the limit of {limits}.", CURE)
            yield row
            line = reader.line_num + 1
    except UnicodeError as error:
        raise UsageError(f"{path} is not CSV in UTF-8.", "Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise UsageError(
            f"{path} is not CSV in the row that begins on line {line}: {error}.",
            f"Close each quote, and double any quote inside a cell. {NEW_FILE}",
        ) from error


def _without_padding(data: bytes, delimiter: str) -> bytes:
    """Remove the blanks around quoted cells, which `csv` would take for part of them."""
    blanks = " *+" if delimiter == "\t" else "[ \t]*+"
    quoted_cell = rf'(^|[{delimiter}\r\n]){blanks}("(?:[^"]++|"")*+"){blanks}'
    return re.sub(quoted_cell.encode(), rb"\1\2", data)


def _table(rows: Iterable[list[str]]) -> Table:
    return {
        index: {column: cell for column, cell in enumerate(row) if cell}
        for index, row in enumerate(rows)
        if any(map(str.strip, row))
    }


def _refuse_shifted_cells(table: Table, width: int, path: Path) -> None:
    """Refuse a row that is longer than the headings, since its cells may be in wrong columns."""
    top = poam_table.heading_row(table) or 0
    for index, row in table.items():
        if index > top and any(cell.strip() for at, cell in row.items() if at >= width):
            raise UsageError(
                f"{path} has more cells in row {index + 1} than it has headings.",
                f"Quote a cell that holds the delimiter, or add the heading. {NEW_FILE}",
            )
