import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import jsonschema
import openpyxl
import pytest
from lxml import etree

from gemma_forge.assessment.statuses import roll_up
from gemma_forge.errors import UsageError
from gemma_forge.export import ckl, cklb
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Actor
from tests.support.cli import invoke
from tests.support.machine import arf_of
from tests.support.stig import MANUAL, shared, small_manual
from tests.support.world import World, sound

SSH, MOTD, DISK, BY_HAND = "RHEL-09-255045", "RHEL-09-211020", "RHEL-09-231010", "RHEL-09-211035"


def export(form, output, *options, stig=None):
    stig = stig or small_manual(SSH, MOTD, DISK, BY_HAND)
    invoke("export", "--format", form, "--output", output, "--stig", stig, *options)


def reviews(path):
    data = Path(path).read_bytes()
    found = cklb.read(json.loads(data)) if path.endswith("b") else ckl.read(etree.XML(data))
    return found.reviews


def edit(path, changes):
    document = json.loads(Path(path).read_text())
    for rule in document["stigs"][0]["rules"]:
        changes.get(rule["rule_version"], bool)(rule)
    Path(path).write_text(json.dumps(document, indent=2), "utf-8-sig", newline="\r\n")


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ("pass fail error", "open"),
        ("pass notselected", "not_reviewed"),
        ("pass informational", "not_reviewed"),
        ("", "not_reviewed"),
        ("notapplicable", "not_applicable"),
        ("notapplicable pass fixed", "not_a_finding"),
    ],
)
def test_the_worst_rule_decides_a_requirement(results, status):
    assert roll_up(map(Result, results.split())) == status


@pytest.mark.parametrize("form", ["ckl", "cklb"])
def test_a_checklist_says_what_was_changed_and_why(world, form):
    export(form, f"a.{form}")
    found = reviews(f"a.{form}")
    assert [review.status for review in found.values()] == [
        *("not_a_finding", "not_a_finding", "open", "not_reviewed")
    ]
    assert re.search(
        r"by the script \(my script\) on .*change 3\).\nFiles changed: /etc/stig",
        found[SSH].comments,
    )
    assert "needs a disk </pre>" in found[DISK].comments
    assert "disk: fail" in found[DISK].details
    assert Path(f"a.{form}").stat().st_mode & 0o077 == 0


def test_disas_manual_gives_checklists_that_pass_disas_schemas(world):
    for form in ("ckl", "cklb"):
        export(form, f"a.{form}", stig=shared(MANUAL))
        counts = Counter(review.status for review in reviews(f"a.{form}").values())
        assert counts == {"open": 1, "not_a_finding": 2, "not_reviewed": 442}
    etree.XMLSchema(file=shared("U_Checklist_Schema_V2.xsd")).assertValid(etree.parse("a.ckl"))
    document = json.loads(Path("a.cklb").read_text())
    assert document["stigs"][0].pop("version") == "2"
    jsonschema.validate(document, json.loads(shared("SV3_CKLB_1_0_JSON_SCHEMA.json").read_text()))


def test_what_people_wrote_survives_merges_in_either_format(world):
    export("cklb", "a.cklb")
    override = {"severity": {"severity": "low", "reason": "behind a guard"}}
    edit(
        "a.cklb",
        {
            SSH: lambda rule: rule.update(comments=f"Seen by us.\n{rule['comments']}"),
            MOTD: lambda rule: rule.update(comments=rule["comments"].replace("Files", "OUR Files")),
            DISK: lambda rule: rule.update(status="not_applicable", overrides=override),
            BY_HAND: lambda rule: rule.update(status="not_a_finding", finding_details="Looked."),
        },
    )
    export("cklb", "a.cklb")
    export("ckl", "b.ckl", "--merge", "a.cklb")
    once = reviews("b.ckl")
    export("ckl", "b.ckl")

    assert reviews("a.cklb") == once == reviews("b.ckl")
    assert once[SSH].comments.startswith("Seen by us.")
    assert once[SSH].comments.count("Changed by") == 1
    assert "OUR Files" in once[MOTD].comments
    assert (once[DISK].status, once[DISK].severity_reason) == ("open", "behind a guard")
    assert "the status was not_applicable" in once[DISK].details
    assert (once[BY_HAND].status, once[BY_HAND].details[:7]) == ("not_a_finding", "Looked.")


def test_a_viewers_checklist_of_an_older_release_keeps_its_overrides(world):
    older = shared("stig-viewer-rhel9-overrides.ckl")
    export("cklb", "a.cklb", "--merge", older, stig=shared(MANUAL))
    before = {i: r.severity_reason for i, r in reviews(str(older)).items() if r.severity}
    assert {i: r.severity_reason for i, r in reviews("a.cklb").items() if r.severity} == before
    assert len(before) == 3


@pytest.mark.parametrize("name", ["stig-manager-vpn.ckl", "stig-manager-vpn.cklb"])
def test_another_stigs_checklist_is_not_overwritten(world, name):
    shutil.copyfile(shared(name), name)
    assert Counter(r.status for r in reviews(name).values())["not_a_finding"] == 3
    with pytest.raises(UsageError, match="has no place for"):
        export("ckl", name)
    assert Path(name).read_bytes() == shared(name).read_bytes()


def test_a_file_that_is_no_checklist_is_not_overwritten(world):
    Path("a.ckl").write_text('{"stigs": 3}')
    with pytest.raises(UsageError, match="not a checklist"):
        export("ckl", "a.ckl")


def test_a_waiver_written_after_the_run_is_in_the_evidence_and_the_finding_stays(
    world, monkeypatch
):
    Path("w").write_text(
        f"- {{rule: {DISK}, reason: One disk, approver: ISSO, expires: 2099-01-31}}"
    )
    monkeypatch.setenv("FORGE_WAIVERS", "w")
    export("ckl", "a.ckl")
    review = reviews("a.ckl")[DISK]
    assert review.status == "open"
    assert "waived until 2099-01-31 by ISSO: One disk" in review.comments


def test_no_cell_of_a_poam_is_a_formula(world):
    export("poam", "a.xlsx")
    export("poam", "a.csv")
    head, cells = openpyxl.load_workbook("a.xlsx").active.rows
    sheet = {name.value: cell.value for name, cell in zip(head, cells, strict=True)}
    with open("a.csv", encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert {cell.data_type for cell in cells if cell.value} == {"s"}
    assert (sheet["Control Vulnerability Description"], sheet["Raw Severity"]) == ("=Title 2", "I")
    assert (row["Control Vulnerability Description"], row["Recommendations"]) == (
        "'=Title 2",
        "'-w /etc",
    )
    assert row["Impact Description"] == "a <b> c"


def test_the_arf_is_the_scanners_own_bytes(world):
    export("arf", "arf.xml")
    assert Path("arf.xml").read_bytes() == arf_of(world.state["results"], world.stig_ids)


async def test_a_run_that_has_not_scanned_after_its_last_fix_is_no_evidence():
    operations = World(sound("a")).operations
    operations.select(Actor.POLICY, ["a"], "")
    await operations.apply_vendor_fix(Actor.POLICY)
    with pytest.raises(UsageError, match="did not end with a full scan"):
        export("ckl", "a.ckl")
