"""Write a POA&M as XLSX or CSV, into the owner's earlier one if there is one."""

import csv
import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from openpyxl import Workbook, load_workbook
from openpyxl.cell import Cell
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter

from gemma_forge.errors import UsageError
from gemma_forge.export.poam import CHECKS, COLUMNS, COMMENTS, DEVICES, Poam, requirement_of

SUFFIXES = (".xlsx", ".csv")
LARGEST = 64 << 20  # unpacked
_LONGEST_CELL = 32_767
_KNOWN_BY = {CHECKS.lower(), DEVICES.lower(), COMMENTS.lower(), "status"}
_CURE = "Name a POA&M that gemma-forge wrote, or a file that does not exist."

Table = list[list[str]]


def updated(poam: Poam, path: Path) -> bytes:
    """The file itself is left as it is."""
    size = path.stat().st_size if path.is_file() else 0
    _within_limit(size, path)
    data = path.read_bytes() if size else b""
    return (as_csv if path.suffix.lower() == ".csv" else as_xlsx)(poam, data, path)


def _within_limit(size: int, path: Path) -> None:
    if size > LARGEST:
        raise UsageError(f"{path} holds more than the limit of {LARGEST >> 20} MB.", _CURE)


def _heading_in(table: Table) -> int | None:
    """Its row's index. Owners put a title above it."""
    rows = enumerate(table[:50])
    return next((n for n, row in rows if {c.strip().lower() for c in row} >= _KNOWN_BY), None)


def _edits(poam: Poam, table: Table, path: Path) -> Iterator[tuple[int, int, str]]:
    """Each cell to write, with the indexes of its row and its column."""
    if (top := _heading_in(table)) is None:
        raise UsageError(
            f"{path} exists, and is no POA&M with the columns {CHECKS}, Status, {COMMENTS} and "
            f"{DEVICES}.",
            _CURE,
        )
    ours = {name.lower(): name for name in COLUMNS}
    columns = {
        ours[c]: n for n, cell in enumerate(table[top]) if (c := cell.strip().lower()) in ours
    }
    while not any(table[-1]):
        table = table[:-1]
    rows = [{c: row[n] for c, n in columns.items() if n < len(row)} for row in table[top + 1 :]]
    spelled = {name.lower(): name for name in poam.requirements}
    names = [spelled.get(name.lower(), name) for name in map(requirement_of, rows)]
    names += [name for name in poam.requirements if name not in names]
    for number, name in enumerate(names):
        old = rows[number] if number < len(rows) else {}
        for column, words in poam.cells(name, old).items():
            if column in columns and words != old.get(column, ""):
                yield top + 1 + number, columns[column], words[:_LONGEST_CELL]


def as_csv(poam: Poam, earlier: bytes, path: Path) -> bytes:
    """With a BOM, or Excel would not read it as UTF-8."""
    csv.field_size_limit(LARGEST)
    try:
        saved = earlier.decode("utf-8-sig")
        delimiter = max(",;\t", key=saved.partition("\n")[0].count)  # Excel's depends on the locale
        table = [*csv.reader(io.StringIO(saved, newline=""), delimiter=delimiter)] or [[*COLUMNS]]
    except (UnicodeError, csv.Error) as error:
        raise UsageError(f"{path} is not CSV in UTF-8.", "Save it as CSV UTF-8.") from error
    for row, column, words in list(_edits(poam, table, path)):
        table += [[] for _ in range(row + 1 - len(table))]
        table[row] += [""] * (max(map(len, table[:50])) - len(table[row]))
        is_formula = words.lstrip().startswith(("=", "+", "-", "@"))
        table[row][column] = "'" * is_formula + words
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(table)
    return written.getvalue().encode("utf-8-sig")


def as_xlsx(poam: Poam, earlier: bytes, path: Path) -> bytes:
    book = _opened(earlier, path) if earlier else _new_book()
    tables = ((sheet, _as_text(list(sheet.values))) for sheet in book.worksheets)
    sheet, table = next(
        ((s, t) for s, t in tables if _heading_in(t) is not None), (book.worksheets[0], [])
    )
    for row, column, words in _edits(poam, table, path):
        if not isinstance(cell := sheet.cell(row + 1, column + 1), Cell):
            raise UsageError(f"{path} has merged cells at {cell.coordinate}.", "Unmerge them.")
        if cell.value is None:
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            sheet.row_dimensions[row + 1].height = sheet.row_dimensions[row + 1].height or 110
        cell.value = words or None
        if words:
            cell.data_type, cell.quotePrefix = "s", True  # text, also once it is edited
    if _heading_in(table) == 0:
        sheet.auto_filter.ref = sheet.dimensions
    book.save(written := io.BytesIO())
    return written.getvalue()


def _as_text(rows: Sequence[Sequence[object]]) -> Table:
    return [["" if value is None else str(value) for value in row] for row in rows]


def _opened(data: bytes, path: Path) -> Workbook:
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        _within_limit(sum(member.file_size for member in members), path)
        if any(m.filename.startswith(("xl/media/", "xl/charts/")) for m in members):
            raise UsageError(
                f"{path} has pictures or charts, which an update would lose.",
                "Move them to another workbook, or name a new file.",
            )
        return load_workbook(io.BytesIO(data), rich_text=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UsageError(f"{path} exists, and is no workbook that can be read.", _CURE) from error


def _new_book() -> Workbook:
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = "POA&M", "C2"
    sheet.row_dimensions[1].height = 48
    for column, (name, width) in enumerate(COLUMNS.items(), 1):
        cell = sheet.cell(1, column, name)
        cell.alignment = Alignment(wrap_text=True, vertical="top")
        cell.font = Font(name="Calibri", size=11, bold=True)
        sheet.column_dimensions[get_column_letter(column)].width = width
    return book
