"""Edit one sheet of an XLSX workbook, and copy what does not depend on it byte for byte.

A workbook is a zip of XML parts. A library that loads and saves one, as openpyxl does, drops what
it does not know: text boxes, newer drop-downs, controls, threaded comments.
"""

import html
import io
import posixpath
import re
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from gemma_forge.export.poam import cell_text, worksheet
from gemma_forge.export.poam.cell_text import CellText, tag_beside
from gemma_forge.export.poam.worksheet import Styles, Worksheet
from gemma_forge.scap import archives, files

LARGEST = 64 << 20  # unpacked
_HEAD_BYTES = 1 << 20  # of a sheet, which is enough for its first rows
# The format fixes the order of a workbook's elements. calcPr follows these.
_BEFORE_CALC = ("sheets", "functionGroups", "externalReferences", "definedNames")
# Other sheets may be too large for a tree, so their formulas are found in their bytes.
_FORMULA = re.compile(rb"<f(?: [^<>]*+)?>([^<]*+)</f>")
_RESULT = re.compile(rb"(</f>|<f [^<>]*/>)\s*+<v>[^<]*+</v>")


@dataclass(frozen=True)
class Tab:
    """A sheet as the workbook lists it. `part` is the name of its file in the zip."""

    name: str
    is_visible: bool
    part: str


class _Link(NamedTuple):
    id: str
    kind: str
    part: str


class Workbook:
    """An open XLSX file. A damaged one raises LookupError, SyntaxError or `archives.DAMAGE`."""

    def __init__(self, data: bytes, path: Path, cure: str) -> None:
        self._path, self._cure = path, cure
        self._budget = files.Budget(path, cure)
        self._zip = archives.open_zip(io.BytesIO(data))
        archives.check_size(sum(m.file_size for m in self._zip.infolist()), LARGEST, path, cure)
        self._edited: dict[str, etree._Element] = {}  # by part
        self._changed_names: set[str] = set()  # a formula with one of these reads our edits
        self._main = self._linked("", "officeDocument")[0]
        self._strings = self._shared_strings()
        self._root = self._edit(self._main)
        sheets = {
            link.id: link.part for link in self._links(self._main) if link.kind == "worksheet"
        }
        self.tabs = [
            Tab(sheet.get("name", ""), sheet.get("state", "visible") == "visible", sheets[link])
            for sheet in self._root.iterfind("{*}sheets/{*}sheet")
            for name, link in sheet.items()
            if name.endswith("}id") and link in sheets
        ]

    @property
    def is_signed(self) -> bool:
        return any(name.startswith("_xmlsignatures/") for name in self._zip.namelist())

    def first_rows(self, tab: Tab) -> dict[int, dict[int, str]]:
        """Read the top of a sheet, however long it is."""
        with self._zip.open(tab.part) as file:
            head = file.read(_HEAD_BYTES)
        whole_rows, end, _ = head.rpartition(b"row>")
        if not end:
            return {}
        parser = etree.XMLParser(recover=True, resolve_entities=False)  # it closes what is open
        root = etree.fromstring(whole_rows + end, parser)
        if root is None:
            raise ValueError(f"{tab.part} is not XML")
        return worksheet.texts(worksheet.rows_of(root), self._strings)

    def sheet(self, tab: Tab) -> Worksheet:
        styles = Styles(self._edit(self._linked(self._main, "styles")[0]))
        return Worksheet(self._edit(tab.part), self._strings, styles)

    def extend_lists(self, tab: Tab, sheet: Worksheet, heading: int, last: int) -> None:
        """Extend the filter and the table under that heading to the rows added below `last`."""
        sheet.extend(self._edited[tab.part].find("{*}autoFilter"), heading, last)
        for part in self._linked(tab.part, "table"):
            table = self._parse(part, self._budget)
            if table.get("totalsRowCount", "0") == "0" and sheet.extend(table, heading, last):
                sheet.extend(table.find("{*}autoFilter"), heading, last)
                self._edited[part] = table

    def saved(self) -> bytes:
        """Return the workbook's new content."""
        sheets = {tab.part for tab in self.tabs}
        with zipfile.ZipFile(written := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for member in self._zip.infolist():
                if (root := self._edited.get(member.filename)) is not None:
                    data = etree.tostring(root, encoding="UTF-8", standalone=True)
                else:
                    data = archives.read_member(self._zip, member)
                if member.filename in sheets and root is None and self._reads_what_changed(data):
                    data = _RESULT.sub(rb"\1", data)
                archive.writestr(member.filename, data)
        return written.getvalue()

    def _reads_what_changed(self, sheet: bytes) -> bool:
        formulas = html.unescape(b" ".join(_FORMULA.findall(sheet)).decode()).lower()
        return any(name.lower() in formulas for name in self._changed_names)

    def recalculate(self, tab: Tab) -> None:
        """Have the formulas that may read this sheet worked out anew when the file is opened.

        Excel needs only a flag. LibreOffice ignores that, so their saved results are removed too.
        """
        defined = self._root.iterfind("{*}definedNames/{*}definedName")
        tables = (self._parse(part, self._budget) for part in self._linked(tab.part, "table"))
        self._changed_names = {
            tab.name.replace("'", "''"),
            *(name.get("name", "") for name in defined),
            *(table.get("displayName", "") for table in tables),
        }
        calculation = self._root.find("{*}calcPr")
        if calculation is None:
            calculation = etree.Element(tag_beside(self._root, "calcPr"))
            earlier = list(self._root.iterchildren(*(f"{{*}}{name}" for name in _BEFORE_CALC)))
            earlier[-1].addnext(calculation)
        calculation.set("fullCalcOnLoad", "1")

    def _shared_strings(self) -> list[CellText]:
        strings = []
        for part in self._linked(self._main, "sharedStrings")[:1]:
            root = self._parse(part, files.Budget(self._path, self._cure))  # its tree is not kept
            strings = [cell_text.read(item) for item in root.iterfind("{*}si")]
        runs = (run for string in strings for run in string)
        self._budget.spend(sum(sys.getsizeof(part) for run in runs for part in (run, *run)))
        return strings

    def _edit(self, part: str) -> etree._Element:
        self._edited[part] = self._parse(part, self._budget)
        return self._edited[part]

    def _parse(self, part: str, budget: files.Budget) -> etree._Element:
        name = f"{part} in {self._path}"
        content = archives.pieces(self._zip.open(part), LARGEST, name, self._cure)
        return files.parse(content, name, self._cure, budget=budget)

    def _linked(self, part: str, kind: str) -> list[str]:
        return [link.part for link in self._links(part) if link.kind == kind]

    def _links(self, part: str) -> list[_Link]:
        """List the parts that this one refers to. The part "" is the zip itself."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        if listing not in self._zip.namelist():
            return []
        return [
            _Link(
                link.get("Id", ""),
                posixpath.basename(link.get("Type", "")),
                posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/"),
            )
            for link in self._parse(listing, self._budget)
        ]
