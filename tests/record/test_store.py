import contextlib
import sqlite3

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import ToolAnswered
from gemma_forge.record.storage.database import FILE_NAME
from gemma_forge.record.store import Record
from tests.support.runs import begun


def query(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as database:
        return database.execute(statement).fetchall()


def test_an_event_can_be_read_before_the_run_ends(tmp_path):
    folder = tmp_path / "state"
    begun().add(ToolAnswered(actor=Actor.WORKER, text="'; DROP TABLE runs; \ud800", result="x"))
    assert query(folder, "SELECT actor, text, data FROM events WHERE id > 1") == [
        ("worker", "'; DROP TABLE runs; \\ud800", '{"result": "x"}')
    ]
    assert query(folder, "SELECT status FROM runs") == [("running",)]
    assert query(folder, "PRAGMA user_version") == [(2,)]
    assert (folder / FILE_NAME).stat().st_mode & 0o777 == 0o600


def test_a_newer_format_is_left_alone(tmp_path):
    query(tmp_path, "PRAGMA user_version = 3")
    with pytest.raises(UsageError, match="newer release"):
        Record(tmp_path, print)
    assert query(tmp_path, "SELECT name FROM sqlite_master") == []
