"""What others' tools take in: XCCDF results, and the POA&Ms of eMASS and STIG Manager."""

import json
import zipfile
from pathlib import Path

import openpyxl
import pytest
from lxml import etree

from tests.support.machine import Machine, sound
from tests.support.site import Site, answer, waive
from tests.support.stig import whole_manual

FIXES, STIG_IDS = sound("a", "b"), {"a": "RHEL-09-211010", "b": "RHEL-09-211020"}
DESCRIPTION, DATE = "Control Vulnerability Description", "Scheduled Completion Date"
EMASS = [DESCRIPTION, "POA&M Item ID", DESCRIPTION, "Security Control Number (NC/NA controls only)"]
EMASS += ["Security Checks", DATE, "Status", "Comments", " Raw Severity", "Mitigations"]
MANAGER = ["POA&M Item ID", DESCRIPTION, "Controls / APs", "Security Checks", "Status", "Comments"]
MANAGER += ["Devices Affected", "Mitigations (in-house and in conjunction with the CSSP)", "Impact"]


@pytest.fixture
def site(monkeypatch):
    """`a` is fixed, and `b` is waived with a mitigation."""
    site = Site(monkeypatch, FIXES, STIG_IDS)
    waive(monkeypatch, {"rule": "b", "mitigation": "A proxy warns", "completion": "2098-03-04"})
    answer(monkeypatch, {"stig_id": "RHEL-09-211015"}, marking="CUI")
    site.run()
    whole_manual()
    return site


def export(site, form, output, *flags):
    flags += ("--stig", "manual.xml")
    return site.command("export", "--format", form, "--output", output, *flags).error


def template(name, *rows):
    book = openpyxl.Workbook()
    book.active.title = "POA&M"
    for row in rows:
        book.active.append(row)
    book.save(name)
    with zipfile.ZipFile(name, "a") as archive:
        archive.writestr("xl/vbaProject.bin", "the macros")


def rows(name, top):
    sheet = openpyxl.load_workbook(name)["POA&M"]
    return [[cell or "" for cell in row] for row in sheet.iter_rows(top, values_only=True)]


def test_xccdf_results_have_the_checklists_statuses_under_disas_ids(site):
    assert not export(site, "xccdf", "r.xml")
    assert not export(site, "cklb", "a.cklb")
    as_result = {"open": "fail", "not_a_finding": "pass", "not_reviewed": "notchecked"}
    rules = json.loads(Path("a.cklb").read_text())["stigs"][0]["rules"]
    test = etree.parse("r.xml").find("{*}TestResult")

    results = {r.get("idref"): r.findtext("{*}result") for r in test.iterfind("{*}rule-result")}
    prefix = "xccdf_mil.disa.stig_rule_"
    assert results == {prefix + r["rule_id_src"]: as_result[r["status"]] for r in rules}
    assert test.get("test-system").startswith("cpe:/a:gemma-forge:")
    assert [one.get("authority") for one in test.iter("{*}override")] == ["ISSO"]


def test_emass_workbook_is_filled_below_row_7_and_keeps_its_macros(site):
    template("e.xlsm", ["CUI"], *[["Exported By:"]] * 5, EMASS)
    assert not export(site, "poam", "e.xlsm")

    [row] = rows("e.xlsm", 8)
    assert row[:7] == [
        "",
        "",
        "Title of V-257779",
        "AC-2(4)",
        "SV-257779r9_rule",
        "3/4/2098",
        "Ongoing",
    ]
    assert "A proxy warns" in row[9]
    assert zipfile.ZipFile("e.xlsm").read("xl/vbaProject.bin") == b"the macros"


def test_a_row_without_a_column_for_hosts_is_completed_only_by_the_last_of_them(site, monkeypatch):
    template("e.xlsm", EMASS)
    first, site.machine = site.machine, Machine(FIXES, stig_ids=site.machine.stig_ids, host_id="2")
    site.machine.name = "web2"
    site.run()
    export(site, "poam", "e.xlsm", "--fleet")
    waive(monkeypatch)

    site.run()
    export(site, "poam", "e.xlsm")
    [row] = rows("e.xlsm", 2)
    assert (row[6], row[7].count("Devices affected")) == ("Ongoing", 1)
    assert "Devices affected: web1\n" in row[7]

    site.machine = first
    site.run()
    export(site, "poam", "e.xlsm")
    assert [row[6] for row in rows("e.xlsm", 2)] == ["Completed"]


def test_stig_managers_template_loses_its_placeholders(site):
    template("m.xlsx", MANAGER, ["", *(f"${{table:vuln.field{n}}}" for n in range(8))])
    assert not export(site, "poam", "m.xlsx")
    [row] = rows("m.xlsx", 2)
    assert (row[2], row[6], row[8]) == ("AC-2(4), CM-6", "web1", "")


def test_a_row_is_known_by_its_v_number_and_keeps_the_owners_mitigation(site):
    template("m.xlsx", MANAGER, [7, "", "", "V-257779", "Ongoing", "", "web1", "Ours."])
    for _ in range(2):
        assert not export(site, "poam", "m.xlsx")
    [row] = rows("m.xlsx", 2)
    assert row[7].startswith("Ours.\n\n[gemma-forge]\nA proxy warns")
    assert row[7].count("A proxy warns") == 1


def test_another_tools_rows_keep_their_cells(site):
    several = [7, "Both", "", "V-257777\nV-257780", "Ongoing", "", "web1", "", ""]
    template("m.xlsx", MANAGER, several, [8, "Theirs", "AC-8", "V-257779", "Ongoing", "", "web1"])
    assert not export(site, "poam", "m.xlsx")
    first, second = rows("m.xlsx", 2)
    assert (first, second[:4]) == (several, [8, "Theirs", "AC-8", "V-257779"])


def test_xccdf_results_replace_only_our_own(site):
    assert "Name a new file" in export(site, "xccdf", "manual.xml").cure
    assert [export(site, "xccdf", "r.xml") for _ in range(2)] == [None, None]


def test_a_workbook_with_macros_is_not_made_up(site):
    assert "template from eMASS" in export(site, "poam", "new.xlsm").cure


def test_every_page_and_export_shows_the_marking(site):
    names = {"ckl": "a.ckl", "cklb": "a.cklb", "xccdf": "a.xml", "poam": "a.csv"}
    for form, name in names.items():
        assert not export(site, form, name)
    site.report()
    site.command("status", "--output", "status.html")
    site.command("transcript", "--output", "t.md")
    site.run("--dry-run", "--save-plan", "plan")
    pages = ["report.html", "status.html", "plan.html", "t.md"]
    unmarked = [name for name in (*names.values(), *pages) if "CUI" not in Path(name).read_text()]
    assert unmarked == []
    export(site, "poam", "new.xlsx")
    assert rows("new.xlsx", 1)[0][0] == "CUI"


def test_a_cis_host_is_counted_by_cis_and_refused_by_the_stigs_exports(site):
    site.machine.profile = "cis"
    assert site.run()["standard"] == "CIS"
    assert "CIS hardening report" in site.report().read_text()
    for form, name in (("cklb", "a.cklb"), ("xccdf", "a.xml"), ("poam", "a.csv")):
        assert "last scanned with a CIS profile" in export(site, form, name).cause
