"""An update of the owner's POA&M loses nothing of theirs, however they have saved it."""

import csv
import io
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import PatternFill
from openpyxl.worksheet.table import Table

from tests.support.machine import sound
from tests.support.memory import forge_in_little_memory
from tests.support.site import Site

SHEET = "xl/worksheets/sheet1.xml"
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
DRAWING = "http://schemas.openxmlformats.org/drawingml/2006"
TEXT_BOX = (
    f'<wsDr xmlns="{DRAWING}/spreadsheetDrawing" xmlns:a="{DRAWING}/main"><absoluteAnchor>'
    '<pos x="0" y="0"/><ext cx="2000000" cy="500000"/><sp><nvSpPr><cNvPr id="2" name="Note"/>'
    '<cNvSpPr txBox="1"/></nvSpPr><spPr><a:prstGeom prst="rect"/></spPr><txBody><a:bodyPr/>'
    "<a:p><a:r><a:t>Approved by the AO</a:t></a:r></a:p></txBody></sp><clientData/>"
    "</absoluteAnchor></wsDr>"
)
# As Excel saves a drop-down whose choices are on another sheet.
DROP_DOWN = (
    '<extLst><ext xmlns:x14="http://schemas.microsoft.com/office/spreadsheetml/2009/9/main" '
    'uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}"><x14:dataValidations '
    'xmlns:xm="http://schemas.microsoft.com/office/excel/2006/main" count="1">'
    '<x14:dataValidation type="list"><x14:formula1><xm:f>Lists!$A$1:$A$3</xm:f></x14:formula1>'
    "<xm:sqref>K2:K99</xm:sqref></x14:dataValidation></x14:dataValidations></ext></extLst>"
)


@pytest.fixture
def site(monkeypatch):
    """Both files list a and b as open, and a has been fixed since."""
    site = Site(monkeypatch, sound("a", "b"))
    site.command("drift")
    export(site)
    export(site, "p.csv")
    site.run("--rule", "a")
    return site


def export(site, output="p.xlsx"):
    return site.command("export", "--format", "poam", "--output", output)


@pytest.fixture
def book(site):
    return openpyxl.load_workbook("p.xlsx")


def parts():
    with zipfile.ZipFile("p.xlsx") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def save(parts):
    with zipfile.ZipFile("p.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def statuses(sheet="POA&M"):
    return [cell.value for cell in openpyxl.load_workbook("p.xlsx")[sheet]["K"][1:]]


def refusal(site, output="p.xlsx"):
    before = Path(output).read_bytes()
    error = export(site, output).error
    assert Path(output).read_bytes() == before
    assert "new file" in error.cure
    return error.cause


def test_a_text_box_and_a_drop_down_stay(site, book):
    book.create_sheet("Lists").append(["Ongoing"])
    book.save("p.xlsx")
    before = parts()
    ending = f'<drawing xmlns:r="{OFFICE}" r:id="box"/>{DROP_DOWN}</worksheet>'
    before[SHEET] = before[SHEET].replace("</worksheet>", ending)
    before["xl/drawings/drawing1.xml"] = TEXT_BOX
    before["xl/worksheets/_rels/sheet1.xml.rels"] = (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="box" Type="{OFFICE}/drawing" Target="../drawings/drawing1.xml"/>'
        "</Relationships>"
    )
    save(before)

    assert not export(site).error
    after = parts()
    changed = {name for name in before if after.get(name) != before[name]}
    assert changed <= {SHEET, "xl/styles.xml", "xl/workbook.xml"}
    assert after[SHEET].endswith(ending)
    assert ">Completed<" in after[SHEET]


@pytest.mark.parametrize(("live", "archive_is"), [("POA&M", "visible"), ("FY27", "hidden")])
def test_an_archived_sheet_that_comes_first_is_left_alone(site, book, live, archive_is):
    archive = book.copy_worksheet(book.active)
    book.active.title, archive.title, archive.sheet_state = live, "FY26", archive_is
    book.move_sheet(archive, -1)
    book.active = 1
    book.save("p.xlsx")
    said = export(site).output
    assert (statuses("FY26"), statuses(live)) == (["Ongoing"] * 2, ["Completed", "Ongoing"])
    assert f'the sheet "{live}"' in said


def test_of_two_sheets_that_fit_none_is_guessed(site, book):
    book.copy_worksheet(book.active).title = "FY27"
    book.active.title = "FY26"
    book.save("p.xlsx")
    assert '"FY26", "FY27"' in refusal(site)


def test_a_formula_and_a_struck_out_remark_in_our_columns_stay(site, book):
    struck = TextBlock(InlineFont(strike=True), "Waiting for the vendor.")
    book.active["K2"] = '=IF(N2="","Done","Open")'
    book.active["L2"] = CellRichText(struck, " It came.")
    book.save("p.xlsx")
    said = export(site).output
    sheet = openpyxl.load_workbook("p.xlsx", rich_text=True).active
    assert sheet["K2"].value == '=IF(N2="","Done","Open")'
    assert sheet["L2"].value[0] == struck
    assert sheet["L2"].value[1].startswith(" It came.\n\n[gemma-forge]")
    assert "K2" in said


def test_a_sum_over_our_cells_keeps_no_stale_result_and_another_keeps_its_own(site, book):
    book.active["W2"] = '=COUNTIF(K:K,"Completed")'
    book.create_sheet("Sum")["A1"] = "=COUNTIF('POA&M'!K:K,\"Completed\")"
    book.create_sheet("Budget")["A1"] = "=1-1"
    book.save("p.xlsx")
    save({name: re.sub("<v></v>|<v ?/>", "<v>0</v>", xml) for name, xml in parts().items()})
    export(site)
    saved = openpyxl.load_workbook("p.xlsx", data_only=True)
    results = [saved["POA&M"]["W2"].value, saved["Sum"]["A1"].value, saved["Budget"]["A1"].value]
    assert results == [None, None, 0]
    assert openpyxl.load_workbook("p.xlsx")["Sum"]["A1"].value == book["Sum"]["A1"].value


def test_a_new_row_joins_the_owners_table(site, book):
    book.active.delete_rows(3)
    book.active.auto_filter.ref = None
    book.active.add_table(Table(displayName="Items", ref="A1:V2"))
    book.save("p.xlsx")
    export(site)
    assert openpyxl.load_workbook("p.xlsx").active.tables["Items"].ref == "A1:V3"
    assert statuses() == ["Completed", "Ongoing"]


def test_a_second_update_changes_nothing(site):
    export(site)
    once = parts()
    export(site)
    assert parts() == once


def test_a_signed_workbook_is_refused(site):
    save(parts() | {"_xmlsignatures/sig1.xml": "<Signature/>"})
    assert "is signed" in refusal(site)


def test_a_value_is_not_hidden_in_merged_cells(site, book):
    book.active.merge_cells("J2:K2")
    book.save("p.xlsx")
    assert "merged cells J2:K2" in refusal(site)


def test_a_coloured_cell_in_the_last_row_takes_little_memory(site, book):
    book.active.delete_rows(3)
    book.active["V1048576"].fill = PatternFill("solid", "FFFF00")
    book.save("p.xlsx")
    ended = forge_in_little_memory("export", "--format", "poam", "--output", "p.xlsx")
    sheet = openpyxl.load_workbook("p.xlsx").active
    assert (ended.returncode, sheet["K2"].value, sheet["K3"].value) == (0, "Completed", "Ongoing")
    assert sheet["V1048576"].fill.fgColor.rgb == "00FFFF00"


def read_csv(text, **dialect):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), **dialect))


@pytest.mark.parametrize(
    ("between", "title"),
    [(", ", ""), (" , ", ""), (",\t", ""), ("; ", "Ours, by host, 2027\r\n"), ("\t ", "\r\n")],
)
def test_a_csv_with_blanks_around_its_cells_is_read_as_a_clean_one(site, between, title):
    rows = read_csv(Path("p.csv").read_bytes().decode())
    rows[1][3] = 'Ops, "east"; 2nd floor'
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in rows]
    Path("clean.csv").write_text("".join(",".join(row) + "\r\n" for row in quoted))
    Path("p.csv").write_text(title + "".join(between.join(row) + " \r\n" for row in quoted))
    assert not export(site, "clean.csv").error
    assert not export(site, "p.csv").error
    updated = read_csv(Path("p.csv").read_text(), delimiter=between.strip(" ")[0])
    assert updated[bool(title) :] == read_csv(Path("clean.csv").read_text())


def test_quotes_commas_and_lines_in_a_comment_do_not_hide_the_delimiter(site):
    comment = "Allow 'aes', 'gcm', 'ctr', only"
    Path("p.csv").write_text(
        "Security Checks;Comments;Status;Devices Affected\n"
        f"RHEL-09-000000;{comment};Ongoing;web1\n"
        'RHEL-09-999999;"Asked Jo\nand Al";Completed;\n'
    )
    assert not export(site, "p.csv").error
    _, first, second, _ = read_csv(Path("p.csv").read_text(), delimiter=";")
    assert first[1].startswith(f"{comment}\n")
    assert second == ["RHEL-09-999999", "Asked Jo\nand Al", "Completed", ""]


def test_a_typed_csv_with_a_space_after_each_comma_keeps_its_columns(site):
    Path("p.csv").write_text(
        "Security Checks, Comments, Status, Devices Affected\n"
        'RHEL-09-000000, "Asked Jo, twice", Ongoing, web1\n'
    )
    assert not export(site, "p.csv").error
    _, first, second = read_csv(Path("p.csv").read_text())
    assert first[1].startswith("Asked Jo, twice\n")
    assert (first[2:], second[0]) == (["Completed", ""], "RHEL-09-000001")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ('RHEL-09-000000,"Asked Jo,Ongoing,web1\nOur own,x,Ongoing,db', "line 2"),
        ("RHEL-09-000000,Asked Jo, twice,Ongoing,web1", "row 2"),
        ("\n" * 200_000, "limit of 100,000 rows"),
    ],
    ids=["open quote", "bare comma", "endless"],
)
def test_a_csv_whose_cells_cannot_be_told_apart_is_refused(site, row, words):
    Path("p.csv").write_text(f"Security Checks,Comments,Status,Devices Affected\n{row}\n")
    assert words in refusal(site, "p.csv")
