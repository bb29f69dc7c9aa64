"""Read and write cells in one sheet's XML, and leave the rest of it alone.

Rows and columns count from 0.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lxml import etree
from openpyxl.utils import get_column_letter, range_boundaries

from gemma_forge.export.poam import cell_text
from gemma_forge.export.poam.cell_text import CellText, TextRun, tag_beside

MOST_ROWS = 1_048_576
_NEW_ROW_HEIGHT = "110"

Element = etree._Element


class _Area(NamedTuple):
    """A rectangle of cells."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, reference: str) -> "_Area":
        """Read `A1:C3`, or `A1`."""
        left, top, right, bottom = range_boundaries(reference)
        return cls((left or 1) - 1, (top or 1) - 1, (right or 1) - 1, (bottom or MOST_ROWS) - 1)

    def holds(self, row: int, column: int) -> bool:
        return self.top <= row <= self.bottom and self.left <= column <= self.right

    def __str__(self) -> str:
        return f"{_reference(self.top, self.left)}:{_reference(self.bottom, self.right)}"


def _reference(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row + 1}"


def rows_of(root: Element) -> dict[int, Element]:
    """Return the rows by index. One without a number follows the one before it."""
    rows, index = {}, -1
    for row in root.iterfind("{*}sheetData/{*}row"):
        index = int(row.get("r", index + 2)) - 1
        rows[index] = row
    return rows


def _cells_of(row: Element) -> dict[int, Element]:
    cells, index = {}, -1
    for cell in row.iterfind("{*}c"):
        reference = cell.get("r")
        index = _Area.of(reference).left if reference else index + 1
        cells[index] = cell
    return cells


def texts(rows: Mapping[int, Element], strings: Sequence[CellText]) -> dict[int, dict[int, str]]:
    """Return the cells that are not empty, by row and column."""
    table = {}
    for index, row in rows.items():
        cells = {
            at: cell_text.plain(_text_of(cell, strings)) for at, cell in _cells_of(row).items()
        }
        if filled := {at: words for at, words in cells.items() if words}:
            table[index] = filled
    return table


def _text_of(cell: Element, strings: Sequence[CellText]) -> CellText:
    if (inline := cell.find("{*}is")) is not None:
        return cell_text.read(inline)
    if value := cell.findtext("{*}v"):
        return strings[int(value)] if cell.get("t") == "s" else (TextRun(value),)
    return () if cell.find("{*}f") is None else (TextRun("="),)


class Styles:
    """The workbook's cell formats. Ours are copies of the owner's, added at the end."""

    def __init__(self, root: Element) -> None:
        self._list = root.findall("{*}cellXfs")[0]

    def for_text(self, style: str, *, wraps: bool) -> str:
        """Return a format like `style` in which a cell stays text, also once it is edited."""
        wanted = copy.deepcopy(self._list[int(style)])
        wanted.set("quotePrefix", "1")
        if wraps and wanted.find("{*}alignment") is None:
            wanted.insert(0, etree.Element(tag_beside(wanted, "alignment"), vertical="top"))
        if wraps:
            wanted[0].set("wrapText", "1")
            wanted.set("applyAlignment", "1")
        for index, known in enumerate(self._list):
            if _properties(known) == _properties(wanted):
                return str(index)
        self._list.append(wanted)
        self._list.set("count", str(len(self._list)))
        return str(len(self._list) - 1)


def _properties(style: Element) -> list[tuple[object, dict[str, str]]]:
    return [(element.tag, dict(element.items())) for element in style.iter()]


class Worksheet:
    """One sheet's XML, which is edited in place."""

    def __init__(self, root: Element, strings: Sequence[CellText], styles: Styles) -> None:
        self._root, self._strings, self._styles = root, strings, styles
        self._rows = rows_of(root)
        self._last_written = -1
        self._text_styles: dict[tuple[str, bool], str] = {}
        merged = root.iterfind("{*}mergeCells/{*}mergeCell")
        self._merged = [_Area.of(area.get("ref", "")) for area in merged]
        arrays = root.iterfind("{*}sheetData/*/*/{*}f[@t='array']")
        self._arrays = [_Area.of(formula.get("ref", "")) for formula in arrays]

    def texts(self) -> dict[int, dict[int, str]]:
        return texts(self._rows, self._strings)

    def obstacle(self, row: int, column: int) -> str | None:
        """Say why a value in that cell would not be seen."""
        if row >= MOST_ROWS:
            return "the sheet's last row is in use"
        for area in self._merged:
            if area.holds(row, column) and (row, column) != (area.top, area.left):
                return f"it is one of the merged cells {area}"
        return None

    def has_formula(self, row: int, column: int) -> bool:
        cell = _cells_of(self._rows[row]).get(column) if row in self._rows else None
        if cell is not None and cell.find("{*}f") is not None:
            return True
        return any(area.holds(row, column) for area in self._arrays)

    def write(self, row: int, column: int, words: str) -> None:
        cell = self._cell(row, column)
        old = _text_of(cell, self._strings)
        del cell[:]
        cell.attrib.pop("t", "")
        if words:
            cell_text.write(cell, cell_text.with_fonts_of(old, words))
            cell.set("s", self._text_style(cell.get("s", "0"), wraps=not old))
        self._last_written = max(self._last_written, row)
        if (dimension := self._root.find("{*}dimension")) is not None:
            used = _Area.of(dimension.get("ref", "A1"))
            dimension.set("ref", str(used._replace(bottom=max(used.bottom, row))))

    @property
    def is_changed(self) -> bool:
        return self._last_written >= 0

    def forget_results(self, kept_column: int) -> None:
        """Remove the saved results of the formulas in all other columns."""
        for row in self._rows.values():
            for column, cell in _cells_of(row).items():
                if column != kept_column and cell.find("{*}f") is not None:
                    etree.strip_elements(cell, "{*}v")

    def extend(self, listing: Element | None, heading: int, last: int) -> bool:
        """Lengthen a filter or a table that reaches from `heading` to `last`. Tell if it grew."""
        if listing is None:
            return False
        area = _Area.of(listing.get("ref", ""))
        if area.top != heading or not last <= area.bottom < self._last_written:
            return False
        listing.set("ref", str(area._replace(bottom=self._last_written)))
        return True

    def _text_style(self, style: str, *, wraps: bool) -> str:
        if (style, wraps) not in self._text_styles:
            self._text_styles[style, wraps] = self._styles.for_text(style, wraps=wraps)
        return self._text_styles[style, wraps]

    def _cell(self, index: int, column: int) -> Element:
        """Find the cell, or make it with the format that its row or its column gave it."""
        row = self._row(index)
        cells = _cells_of(row)
        if column not in cells:
            cell = etree.Element(tag_beside(row, "c"), r=_reference(index, column))
            cell.set(
                "s",
                row.get("s", "0")
                if row.get("customFormat") in ("1", "true")
                else self._column_style(column),
            )
            row.attrib.pop("spans", "")  # a hint at the columns in use
            _insert(row, cells, column, cell)
        return cells[column]

    def _row(self, index: int) -> Element:
        if index not in self._rows:
            data = self._root.findall("{*}sheetData")[0]
            row = etree.Element(
                tag_beside(data, "row"), r=str(index + 1), ht=_NEW_ROW_HEIGHT, customHeight="1"
            )
            _insert(data, self._rows, index, row)
        return self._rows[index]

    def _column_style(self, column: int) -> str:
        for span in self._root.iterfind("{*}cols/{*}col"):
            if int(span.get("min", 0)) <= column + 1 <= int(span.get("max", 0)):
                return span.get("style", "0")
        return "0"


def _insert(parent: Element, siblings: dict[int, Element], index: int, new: Element) -> None:
    """Put a row or a cell in its place. Excel refuses a sheet in which they are out of order."""
    before = max((at for at in siblings if at < index), default=None)
    if before is None:
        parent.insert(0, new)
    else:
        siblings[before].addnext(new)
    siblings[index] = new
