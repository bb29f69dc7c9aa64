"""A record that is damaged, or that this user cannot write."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.record import reading
from gemma_forge.record.events import ToolCalled
from gemma_forge.record.storage import database
from gemma_forge.record.storage.database import DamagedRecordError
from gemma_forge.record.store import Record
from tests.support.cli import COMMAND, Ended, forge, invoke, start
from tests.support.runs import begun

STATE = Path("state")
FILE = STATE / "runs.sqlite"
PAGE = 4096
READERS = [
    ("runs", "--json"),
    ("transcript",),
    ("report", "--output", "report.html"),
    ("export", "--format", "ansible", "--output", "role"),
]
CRASH = """
import os, pathlib
from gemma_forge.record import events, store
record = store.Record(pathlib.Path("state"), lambda *_: None, "zz-crashed")
record.begin(events.OptionsGiven(mode="undo", target="world"))
record.note("the last words")
os._exit(0)
"""
# Root ignores permissions, until it gives that right up.
BOUND_BY_PERMISSIONS = ("setpriv", "--bounding-set=-dac_override") * (os.geteuid() == 0)
READ_ONLY_MOUNT = ("unshare", "-rm", "sh", "-c", 'mount -o bind,ro state state && exec "$@"', "-")


def on_disk():
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in STATE.iterdir()}


def overwrite(offset, data):
    with FILE.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def execute(statement):
    with contextlib.closing(sqlite3.connect(FILE, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def spoil_table(name):
    [(page,)] = execute(f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    overwrite((page - 1) * PAGE, b"\xa5" * PAGE)


def crash():
    subprocess.run([sys.executable, "-c", CRASH], check=True)


DAMAGE = {
    "header": lambda: overwrite(0, b"garbage " * 20),
    "cut in half": lambda: os.truncate(FILE, FILE.stat().st_size // 2),
    "cut in the header": lambda: os.truncate(FILE, 50),
    "emptied beside its log": lambda: (crash(), os.truncate(FILE, 0)),
    "changes beside a log": lambda: (crash(), spoil_table("changes")),
    "events": lambda: spoil_table("events"),
    "changes": lambda: spoil_table("changes"),
    "lost table": lambda: execute("DROP TABLE events"),
    "event's JSON": lambda: execute("UPDATE events SET data = '{\"a' WHERE kind = 'scan'"),
    "no object": lambda: execute("UPDATE events SET data = '7' WHERE kind = 'scan'"),
    "change's JSON": lambda: execute("UPDATE changes SET data = substr(data, 1, 90)"),
    "summary's JSON": lambda: execute("UPDATE runs SET summary = 'x'"),
    "no UTF-8": lambda: execute("UPDATE changes SET data = CAST(x'ff' AS TEXT)"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_the_file_is_left_as_it_is(eventful, damage):
    DAMAGE[damage]()
    before = on_disk()
    for use in (
        lambda: invoke("report", "--output", "report.html"),
        lambda: reading.all_hosts(STATE),
        lambda: Record(STATE, print),
    ):
        with pytest.raises(DamagedRecordError, match=r"runs\.sqlite is damaged: .* Move runs"):
            use()
    assert on_disk() == before


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET time = 'x'",
        "UPDATE events SET actor = 'x'",
        "UPDATE runs SET started = 'x'",
        "UPDATE changes SET state = 'x'",
        "UPDATE events SET data = json_set(data, '$.results.ssh', 'x') WHERE kind = 'scan'",
    ],
)
def test_a_cell_of_the_wrong_kind_is_damage(eventful, statement):
    execute(statement)
    with pytest.raises(DamagedRecordError, match=r"'x'|validation error"):
        invoke("transcript")


def test_random_damage_is_named_or_does_no_harm(eventful):
    whole, sound, chance = FILE.read_bytes(), invoke("transcript"), random.Random(1)
    named = 0
    for offset in range(0, len(whole), PAGE // 2):
        FILE.write_bytes(whole)
        overwrite(offset, chance.randbytes(512))
        try:
            assert invoke("transcript") == sound
        except DamagedRecordError:
            named += 1
    assert named > 5


@pytest.mark.parametrize("command", [("runs",), ("undo",), ("remediate", "--no-model")], ids=str)
def test_a_command_ends_with_the_cure(eventful, command):
    spoil_table("events")
    ended = forge(*command, target="127.0.0.1:1")
    assert ended.status == 2
    assert f"Error: The record {FILE.absolute()} is damaged: " in ended.stderr
    assert "Move runs.sqlite* to another folder" in ended.stderr


def test_a_number_that_only_python_calls_json_is_no_damage():
    begun().add(ToolCalled(arguments={"n": float("inf")}))
    database.check(STATE)
    assert reading.find(STATE, None).events()[-1].event.arguments == {"n": float("inf")}


@pytest.fixture(params=["ended", "crashed", "crashed, without the index"])
def statuses(eventful, request):
    if request.param == "ended":
        return ["complete"]
    crash()
    if "without" in request.param:
        (STATE / "runs.sqlite-shm").unlink()
    return ["complete", "crashed"]


def test_reading_leaves_the_folder_as_it_is(statuses):
    before = on_disk()
    for command in READERS:
        invoke(*command)
    assert [run.status for run in reading.all_runs(STATE)] == statuses
    assert on_disk() == before


@pytest.mark.parametrize("wrapper", [BOUND_BY_PERMISSIONS, READ_ONLY_MOUNT], ids=["mode", "mount"])
def test_a_read_only_folder_is_read(statuses, wrapper):
    if wrapper is BOUND_BY_PERMISSIONS:
        subprocess.run(["chmod", "-R", "a-w", STATE], check=True)
    elif subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("this user cannot mount")
    assert subprocess.run([*wrapper, "touch", STATE / "new"], check=False).returncode == 1
    listed = Ended(start("runs", "--json", command=(*wrapper, COMMAND)))
    assert [run["status"] for run in listed.json["runs"]] == statuses


def test_a_file_that_this_user_may_not_read_is_not_called_damaged(eventful):
    FILE.chmod(0)
    wrapper = [
        word.replace("override", "override,-dac_read_search") for word in BOUND_BY_PERMISSIONS
    ]
    ended = Ended(start("runs", command=(*wrapper, COMMAND)))
    assert ended.status == 2
    assert "cannot be read" in ended.stderr


def test_reading_does_not_wait_for_a_writer(eventful, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0)
    with contextlib.closing(database.open_for_writing(STATE)) as writer:
        writer.executescript("BEGIN IMMEDIATE; DELETE FROM runs")
        assert [run.status for run in reading.all_runs(STATE)] == ["complete"]


def test_runs_may_start_and_end_while_the_record_is_read():
    many_runs = CRASH.replace(
        "os._exit(0)", "record.end(events.RunEnded(status='complete'), {})"
    ).replace(', "zz-crashed"', ", os.urandom(8).hex()")
    writer = subprocess.Popen([sys.executable, "-c", f"for _ in range(100): exec({many_runs!r})"])
    counts = []
    while writer.poll() is None:
        counts.append(len(database.query(STATE, "SELECT id FROM runs")))
    assert (writer.returncode, len(reading.all_runs(STATE))) == (0, 100)
    assert counts == sorted(counts)


def test_a_folder_with_no_record_is_not_created():
    with pytest.raises(UsageError, match="No run is recorded"):
        reading.find(STATE, None)
    assert not STATE.exists()
