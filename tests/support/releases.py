"""The fixtures in tests/releases, which `tests.record_release` has made."""

import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support import small_content

FOLDER = Path(__file__).parents[1] / "releases"


def load_record(dump):
    Path("state").mkdir()
    with closing(sqlite3.connect("state/runs.sqlite")) as database:
        database.executescript(Path(dump).read_text())


def printed_by(commit):
    return json.loads((FOLDER / commit / "printed.json").read_text())


def put_on(lab, commit):
    """The host as that release left it."""
    small_content.install(lab)
    packed = base64.b64encode((FOLDER / commit / "host.tar.gz").read_bytes()).decode()
    lab.control("root", "bash", "-c", 'base64 -d <<< "$1" | tar -C / -xz', "-", packed)
