"""Records as the release before wrote them: with odd file names, and with secrets it missed."""

import asyncio
import json
from pathlib import Path

import openpyxl
import pytest

from gemma_forge.protocol.messages.changes import ChangedFile, Differences, FixResult
from gemma_forge.protocol.messages.inspection import Inspected
from gemma_forge.record import reading
from gemma_forge.remote.diffs import FileDiff
from tests.support.cli import invoke, recorded
from tests.support.runs import recorded_run
from tests.support.scripted import CHECK, FINISH, VENDOR, call, select
from tests.support.stig import small_manual
from tests.support.world import World

LATIN_1, SPELLED = "/etc/caf\udce9.conf", r"/etc/caf\udce9.conf"
STIG_IDS = {"motd": ["RHEL-09-211020"], "disk": ["RHEL-09-231010"]}
HUNKS = {
    LATIN_1: (" AWS_SECRET_ACCESS_KEY=leaked", "+PASS_MAX_DAYS 60"),
    "/etc/app.env": (" STRIPE=leaked", "+A=b"),
}


class UnscreenedWorld(World):
    def run_fix(self, request):
        super().run_fix(request)
        return FixResult(0, "SECRET_KEY: leaked", touched=(LATIN_1,))

    def inspect(self, request):
        name = request.name
        said = "STRIPE=leaked" if name.endswith(".env") else "SECRET_KEY: leaked\nPASS_MAX_DAYS 60"
        return Inspected(f"-rw-r--r-- 1 root root 15 {name}\n{said}")

    def differences(self, _):
        return Differences(files=(LATIN_1, "/etc/app.env"))

    def changed_files(self, request):
        return tuple(ChangedFile(path, None, None) for path in request.paths)


def unscreened_diff(file):
    lines = HUNKS[file.path]
    return FileDiff(path=file.path, old_access="a", new_access="a", lines=("@@ -1 +1,2 @@", *lines))


@pytest.fixture(autouse=True)
def old_record(server, monkeypatch):
    monkeypatch.setattr(FileDiff, "of", unscreened_diff)
    looks = [call("inspect_host", what="file", name=n) for n in ("/etc/app.env", "/etc/app.yaml")]
    defer = call("defer_rule", rule_id="disk", reason="it needs SECRET_KEY=leaked")
    server.play(
        architect=[select("motd"), defer, FINISH],
        worker=[*looks, VENDOR],
        auditor=[CHECK, call("keep_fix", reason="SECRET_KEY=leaked is still there")],
    )
    world = UnscreenedWorld({"motd": "pass:motd", "disk": None}, stig_ids=STIG_IDS)
    asyncio.run(recorded_run(world, server))
    [(change,)] = recorded("SELECT data FROM changes WHERE state = 'kept'")
    assert (SPELLED in change, change.count("leaked")) == (True, 4)


def test_a_change_is_read_with_the_name_that_the_host_knows():
    [change] = reading.state_of_host(reading.find(Path("state"), None)).changes()
    assert change.evidence.differences.files[0] == change.evidence.diffs[0].path == LATIN_1
    assert change.evidence.runs["motd"].touched == (LATIN_1,)
    assert [diff.lines for diff in change.evidence.diffs] == [
        ("@@ -1 +1,2 @@", " AWS_SECRET_ACCESS_KEY=[secret]", "+PASS_MAX_DAYS 60"),
        None,
    ]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("report --output out.html", [SPELLED, "AWS_SECRET_ACCESS_KEY=[secret]"]),
        ("transcript --output out.txt", [SPELLED, "PASS_MAX_DAYS 60", "Not shown"]),
        ("transcript --output out.md", [SPELLED, "SECRET_KEY: [secret]"]),
        ("transcript --output out.jsonl", ["caf\\\\udce9", "SECRET_KEY: [secret]"]),
        ("transcript --request 4 --output out.json", ["Not shown", "SECRET_KEY: [secret]"]),
        ("export --format ckl --output out.ckl", [SPELLED, "SECRET_KEY=[secret]"]),
        ("export --format cklb --output out.cklb", ["caf\\\\udce9", "SECRET_KEY=[secret]"]),
        ("export --format poam --output out.csv", ["it needs SECRET_KEY=[secret]"]),
        ("export --format poam --output out.xlsx", ["it needs SECRET_KEY=[secret]"]),
    ],
    ids=str,
)
def test_each_output_spells_the_name_out_and_holds_no_secret(command, expected):
    stig = ("--stig", small_manual("RHEL-09-211020", "RHEL-09-231010")) * ("export" in command)
    invoke(*command.split(), *stig)
    path = Path(command.split()[-1])
    is_book = path.suffix == ".xlsx"
    written = str(list(openpyxl.load_workbook(path).active.values)) if is_book else path.read_text()
    assert [words for words in expected if words not in written] == []
    assert "leaked" not in written


def test_the_run_is_rolled_out():
    invoke("export", "--format", "ansible", "--output", "role")
    plan = json.loads(Path("role/roles/gemma_forge/files/plan.json").read_text())
    assert [fix["script"] for step in plan["steps"] for fix in step["fixes"]] == [["pass:motd"]]
