"""Write a POA&M as XLSX or CSV, into the owner's earlier one if there is one."""

import io
from collections.abc import Callable
from pathlib import Path

import openpyxl
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.export.poam import poam_csv, poam_table, workbook
from gemma_forge.export.poam.plan_of_action import CHECKS, COLUMNS, Poam
from gemma_forge.export.poam.poam_table import CURE, NEW_FILE
from gemma_forge.export.poam.workbook import Tab, Workbook
from gemma_forge.protocol.wording import some
from gemma_forge.scap import archives

SUFFIXES = (".xlsx", ".xlsm", ".csv")
SHEET = "POA&M"


def updated(poam: Poam, path: Path, say: Callable[[str], None] | None = None) -> bytes:
    """Return the file's new content. The file itself is left as it is."""
    is_csv = path.suffix.lower() == ".csv"
    size = path.stat().st_size if path.is_file() else 0
    archives.check_size(size, poam_csv.LARGEST if is_csv else workbook.LARGEST, path, CURE)
    earlier = path.read_bytes() if size else b""
    if path.suffix.lower() == ".xlsm" and not earlier:
        cure = "Download the POA&M's template from eMASS and name that, or end the name in .xlsx."
        raise UsageError(f"There is no workbook {path} to fill in.", cure)
    if is_csv:
        return poam_csv.updated(poam, earlier, path)
    return as_xlsx(poam, earlier, path, say)


def as_xlsx(
    poam: Poam, earlier: bytes, path: Path, say: Callable[[str], None] | None = None
) -> bytes:
    """Return the updated workbook. If `earlier` is empty, a new one is made."""
    try:
        book = Workbook(earlier or _new_book(poam.marking), path, CURE)
        tab = _tab_to_update(book, path)
        written, formulas = _update(poam, book, tab, path)
    except (*archives.DAMAGE, LookupError, SyntaxError) as error:
        raise UsageError(f"{path} exists, and is no workbook that can be read.", CURE) from error
    if say and earlier:
        say(f'Updating the sheet "{tab.name}".')
    if say and formulas:
        say(f"Warning: cells with formulas are left as they are: {some(formulas, 8)}.")
    return written


def _update(poam: Poam, book: Workbook, tab: Tab, path: Path) -> tuple[bytes, list[str]]:
    """Return the new workbook, and the cells that were left because they hold formulas."""
    if book.is_signed:
        raise UsageError(
            f"{path} is signed, and an update would break the signature.",
            f"Update a copy without it. {NEW_FILE}",
        )
    sheet, formulas = book.sheet(tab), []
    table = sheet.texts()
    for row, column, words in poam_table.edits(poam, table, path):
        cell = f"{get_column_letter(column + 1)}{row + 1}"
        if obstacle := sheet.obstacle(row, column):
            raise UsageError(
                f'{path} cannot take a value in {cell} of the sheet "{tab.name}": {obstacle}.',
                f"Change that. {NEW_FILE}",
            )
        if sheet.has_formula(row, column):
            formulas.append(cell)
        else:
            sheet.write(row, column, words)
    if sheet.is_changed:
        heading = poam_table.heading_row(table) or 0
        book.extend_lists(tab, sheet, heading, max(table))
        book.recalculate(tab)
        # The next update finds the rows by that column, so it must stay readable.
        sheet.forget_results(kept_column=poam_table.columns_of(table[heading], path)[CHECKS])
    return book.saved(), formulas


def _tab_to_update(book: Workbook, path: Path) -> Tab:
    """Choose the sheet that has our name, or else the only visible one with our columns.

    Owners keep archived copies beside it, hidden or not, and in any order.
    """
    visible = [tab for tab in book.tabs if tab.is_visible]
    if ours := [tab for tab in visible if tab.name.strip().lower() == SHEET.lower()]:
        return ours[0]
    fitting = [t for t in visible if poam_table.heading_row(book.first_rows(t)) is not None]
    if not fitting:
        raise poam_table.no_poam(path)
    if len(fitting) > 1:
        names = some([f'"{tab.name}"' for tab in fitting], 5)
        raise UsageError(
            f"{path} has a POA&M on several sheets: {names}.",
            f'Name the one to update "{SHEET}". {NEW_FILE}',
        )
    return fitting[0]


def _new_book(marking: str) -> bytes:
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    top = 2 if marking else 1
    sheet.title, sheet.freeze_panes = SHEET, f"C{top + 1}"
    sheet.row_dimensions[top].height = 48
    if marking:
        banner = sheet.cell(1, 1, text.one_line(marking))
        banner.data_type, banner.font = "s", Font(name="Calibri", size=11, bold=True)
        sheet.print_title_rows = f"1:{top}"
    for column, (name, width) in enumerate(COLUMNS.items(), 1):
        cell = sheet.cell(top, column, name)
        cell.alignment = Alignment(wrap_text=True, vertical="top")
        cell.font = Font(name="Calibri", size=11, bold=True)
        sheet.column_dimensions[get_column_letter(column)].width = width
    sheet.auto_filter.ref = f"A{top}:{get_column_letter(len(COLUMNS))}{top}"
    book.save(written := io.BytesIO())
    return written.getvalue()
