"""A Plan of Action and Milestones: a row for each open finding."""

import csv
import io
from collections.abc import Sequence

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font

from gemma_forge.export.assessment import Assessment
from gemma_forge.scap.manual import Manual, Requirement
from gemma_forge.scap.results import Result
from gemma_forge.site.answers import Status

# With their widths. Those that `_row` leaves out are the system owner's to fill in.
COLUMNS = {
    "POA&M Item ID": 10,
    "Control Vulnerability Description": 45,
    "Security Control Number": 16,
    "Office/Org": 12,
    "Security Checks": 26,
    "Resources Required": 14,
    "Scheduled Completion Date": 14,
    "Milestone with Completion Dates": 14,
    "Milestone Changes": 14,
    "Source Identifying Vulnerability": 36,
    "Status": 10,
    "Comments": 60,
    "Raw Severity": 10,
    "Devices Affected": 16,
    "Mitigations": 14,
    "Severity": 10,
    "Relevance of Threat": 12,
    "Likelihood": 12,
    "Impact": 10,
    "Impact Description": 60,
    "Residual Risk Level": 12,
    "Recommendations": 60,
}
_CATEGORIES = {"high": "I", "medium": "II", "low": "III"}
_LONGEST_CELL = 32_000

Row = Sequence[str]


def rows(found: Assessment, manual: Manual | None) -> list[Row]:
    """Gravest first."""
    required = {r.stig_id: r for r in manual.requirements} if manual else {}
    source = f"{manual.reference}. {found.source}" if manual else found.source
    filled = [
        _row(found, name, required.get(name)) | {"Source Identifying Vulnerability": source}
        for name in sorted({*found.by_stig_id, *found.answers, *found.open_by_hand})
        if found.status(name) is Status.OPEN
    ]
    filled.sort(key=lambda row: row["Raw Severity"] or "IV")
    return [[row.get(column, "")[:_LONGEST_CELL] for column in COLUMNS] for row in filled]


def _row(found: Assessment, name: str, required: Requirement | None) -> dict[str, str]:
    rules = found.by_stig_id.get(name, [])
    failing = [rule.facts for rule in rules if rule.result is Result.FAIL] or [
        r.facts for r in rules
    ]
    by_hand = (
        [f"Open in the checklist. {found.open_by_hand[name]}"] if name in found.open_by_hand else []
    )
    controls = dict.fromkeys(control for rule in failing for control in rule.controls)
    severities = [required.severity] if required else [rule.severity for rule in failing]
    checks = [name, required.group_id, required.rule_id, *required.ccis] if required else [name]
    titles = [required.title] if required else [rule.title for rule in failing]
    return {
        "Control Vulnerability Description": "\n".join(titles),
        "Security Control Number": ", ".join(controls),
        "Security Checks": "\n".join(checks),
        "Status": "Ongoing",
        "Comments": "\n\n".join([*by_hand, found.comments(name)]).strip(),
        "Raw Severity": min((_CATEGORIES[s] for s in severities if s in _CATEGORIES), default=""),
        "Devices Affected": found.host_name,
        "Impact Description": required.notes.get("VulnDiscussion", "") if required else "",
        "Recommendations": required.fix if required else "",
    }


def as_csv(filled: Sequence[Row]) -> bytes:
    """With a BOM, or Excel would not read it as UTF-8."""

    def inert(cell: str) -> str:
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerows(map(inert, r) for r in (COLUMNS, *filled))
    return written.getvalue().encode("utf-8-sig")


def as_xlsx(filled: Sequence[Row]) -> bytes:
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = "POA&M", "C2"
    for number, row in enumerate(([*COLUMNS], *filled), 1):
        sheet.row_dimensions[number].height = 110 if number > 1 else 48
        for column, (words, width) in enumerate(zip(row, COLUMNS.values(), strict=True), 1):
            cell = sheet.cell(number, column, words or None)
            if words:
                cell.data_type, cell.quotePrefix = "s", True  # text, also once it is edited
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            cell.font = Font(name="Calibri", size=11, bold=number == 1)
            sheet.column_dimensions[cell.column_letter].width = width
    sheet.auto_filter.ref = sheet.dimensions
    book.save(written := io.BytesIO())
    return written.getvalue()
