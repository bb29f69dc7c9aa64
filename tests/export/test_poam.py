"""One POA&M for the fleet, which its owner works in between the exports."""

import csv
import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from tests.support.machine import Machine, sound
from tests.support.site import Site
from tests.support.stig import small_manual

FIXES = sound("a", "b")


@pytest.fixture
def site(monkeypatch):
    """web1 lacks b, and web2 lacks both. The commands reach web2."""
    site = Site(monkeypatch, FIXES)
    site.run("--rule", "a")
    site.machine = Machine(FIXES, stig_ids=site.machine.stig_ids, host_id="two")
    site.machine.name = "web2"
    site.command("drift")
    return site


def export(site, output, *flags):
    return site.command("export", "--format", "poam", "--output", output, *flags)


def rows(path, **dialect):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def test_an_update_keeps_all_that_the_owner_has_put_into_a_workbook(site):
    export(site, "p.xlsx", "--fleet")
    book = openpyxl.load_workbook("p.xlsx")
    sheet = book.active
    assert [cell.value for cell in sheet["N"]] == ["Devices Affected", "web2", "web1\nweb2"]
    sheet["A2"], sheet["G2"], sheet["W1"], sheet["W3"] = 17, datetime(2027, 3, 1), "Cost", "=2*3"
    sheet["K3"], sheet["L3"] = "Risk Accepted", f"Asked the vendor.\n{sheet['L3'].value or ''}"
    sheet.append([18, "A finding of the site's own"])
    sheet.insert_rows(1)
    book.create_sheet("Cover", 0)["A1"] = "Approved"
    book.save("p.xlsx")

    site.run()
    assert not export(site, "p.xlsx", "--fleet").error
    book = openpyxl.load_workbook("p.xlsx")
    sheet = book["POA&M"]
    assert [sheet[at].value for at in ("A3", "G3", "K3")] == [17, datetime(2027, 3, 1), "Completed"]
    assert [sheet[at].value for at in ("K4", "N4", "W4")] == ["Risk Accepted", "web1", "=2*3"]
    assert sheet["L4"].value.startswith("Asked the vendor.\n\n[gemma-forge]")
    assert (sheet["A5"].value, sheet.max_row, book["Cover"]["A1"].value) == (18, 5, "Approved")


def test_one_hosts_export_closes_nothing_for_another_and_a_relapse_opens_the_row(site):
    export(site, "p.csv", "--fleet")
    saved = [row | {"Office/Org": "Ops"} for row in rows("p.csv")]
    with open("p.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*reversed(saved[0])], delimiter=";")
        writer.writeheader()
        writer.writerows(saved)

    def after_an_update():
        assert not export(site, "p.csv").error
        return [
            (r["Status"], r["Devices Affected"], r["Office/Org"])
            for r in rows("p.csv", delimiter=";")
        ]

    site.run()
    assert after_an_update() == [("Completed", "", "Ops"), ("Ongoing", "web1", "Ops")]
    site.undo()
    assert after_an_update() == [("Ongoing", "web2", "Ops"), ("Ongoing", "web2\nweb1", "Ops")]


@pytest.mark.parametrize("name", ["p.csv", "p.xlsx"])
def test_a_file_that_is_no_poam_is_left_alone(site, name):
    Path(name).write_text("Budget,2027\n")
    assert "exists, and is no" in export(site, name).error.cause
    assert Path(name).read_text() == "Budget,2027\n"


def test_a_host_without_evidence_stops_no_other_checklist(site):
    site.crash(at=2)
    stig = small_manual(*site.stig_ids.values())
    ended = site.command("export", "--fleet", "--format", "cklb", "--stig", stig, "--output", "all")
    assert ended.error.cause == "Not exported: web2."
    [written] = Path("all").iterdir()
    assert json.loads(written.read_text())["target_data"]["host_name"] == written.stem == "web1"
