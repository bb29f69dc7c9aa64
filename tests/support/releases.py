"""The fixtures in tests/releases, which `tests.record_release` has made."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support import small_content
from tests.support.stig import small_manual

FOLDER = Path(__file__).parents[1] / "releases"
ALL = sorted(path.parent.name for path in FOLDER.glob("*/record.sql"))
# Two requirements that no rule decides: the site file answers one, and a reviewer the other.
ANSWERED, OPEN_BY_HAND = "RHEL-09-231190", "RHEL-09-900000"
SETTINGS = {
    "FORGE_SITE": "site.yaml",
    "FORGE_WAIVERS": "waivers.yaml",
    "FORGE_TAILORING": "tailoring.xml",
    "FORGE_BENCHMARK": "benchmark.xml",
}
NEW_IN_FORMAT_5 = ("standard", "requirements", "open_requirements", "marking")  # of a saved plan


def load_record(dump):
    Path("state").mkdir(exist_ok=True)
    with closing(sqlite3.connect("state/runs.sqlite")) as database:
        database.executescript(Path(dump).read_text())


def load(commit):
    """Fill the current folder with the record and the other files that the release left."""
    if (files := FOLDER / commit / "files").exists():
        shutil.copytree(files, ".", dirs_exist_ok=True)
    load_record(FOLDER / commit / "record.sql")


def printed_by(commit):
    return json.loads((FOLDER / commit / "printed.json").read_text())


def manual():
    return small_manual(*small_content.STIG_IDS.values(), ANSWERED, OPEN_BY_HAND)


def put_on(lab, commit):
    """Make the lab the host as that release left it."""
    small_content.install(lab)
    packed = base64.b64encode((FOLDER / commit / "host.tar.gz").read_bytes()).decode()
    lab.control("root", "bash", "-c", 'base64 -d <<< "$1" | tar -C / -xz', "-", packed)


def as_far_as(old, new):
    """Return `new` without the keys that `old` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def keys_of(value, path=""):
    """Return the path of every key in a JSON value, with `*` for a rule's id."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if not isinstance(value, dict):
        return {path}
    names = (("*" if path.endswith(".rules") else key, item) for key, item in value.items())
    return {path, *(key for name, item in names for key in keys_of(item, f"{path}.{name}"))}
