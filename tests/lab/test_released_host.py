"""Today's code on a host that release 291f9d2 has hardened, with that release's files."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import releases, small_content
from tests.support.cli import forge
from tests.support.fleet import ANSIBLES_OWN, playbook
from tests.support.releases import as_far_as, keys_of

pytestmark = pytest.mark.lab
PRINTED = releases.printed_by("291f9d2")
# How that release told hosts apart. The fixture was made on another machine than this lab.
HOST_ID = """python3 -c '
import hmac, pathlib
paths = map(pathlib.Path, ("/etc/machine-id", "/sys/class/dmi/id/product_uuid"))
def text(path):
    try:
        return path.read_text().strip().lower()
    except OSError:
        return ""
print(hmac.new(" ".join(map(text, paths)).encode(), b"gemma-forge", "sha256").hexdigest()[:32])'
"""


@pytest.fixture(autouse=True)
def stored(lab, monkeypatch):
    """The operator's files, as if that release had worked on this lab."""
    releases.load("291f9d2")
    plan = Path("march.json").read_text()
    renamed = json.loads(plan)["host_id"], lab.root(HOST_ID).strip()
    Path("march.json").write_text(plan.replace(*renamed))
    with closing(sqlite3.connect("state/runs.sqlite")) as record, record:
        record.execute("UPDATE events SET data = replace(data, ?, ?)", renamed)
    for name, value in (releases.SETTINGS | {"FORGE_CONTENT": small_content.BENCHMARK}).items():
        monkeypatch.setenv(name, value)


def test_its_saved_plan_is_applied_and_all_its_changes_are_undone(lab):
    releases.put_on(lab, "291f9d2")
    assert as_far_as(PRINTED["scan"], forge("scan", "--json").json) == PRINTED["scan"]
    assert "has undone: gone" in forge("remediate", "--plan", "march.json").stderr
    planned = forge("remediate", "--plan", "march.json", "--retry", "--json")
    assert planned.outcomes["gone"] == "fixed"

    lab.root("echo '# theirs' >> /etc/site/shared.conf")
    assert "Applying" not in forge("undo", "--rule", "first").stderr
    assert lab.root("cat /etc/site/shared.conf") == "second on\n# theirs\n"
    lab.root("mv /etc/site/alone.conf /run")
    drift = forge("drift", "--json").json
    assert keys_of(PRINTED["drift"]) <= keys_of(drift)
    assert drift["worse"]["alone"]["files"] == PRINTED["drift"]["worse"]["alone"]["files"]
    lab.root("mv /run/alone.conf /etc/site")

    batch, _, _, agents, _, repair, _ = (run["run_id"] for run in PRINTED["runs"]["runs"])
    runs = (planned.json["run_id"], repair, agents, batch)
    assert [forge("undo", run).status for run in runs] == [0] * 4
    assert lab.root("cd /etc/site; grep -H . *") == "shared.conf:# theirs\n"
    lab.root(f"rm -r /etc/site {small_content.FOLDER}")
    assert lab.differences() == []


@pytest.mark.slow
def test_todays_role_follows_its_plan(lab):
    small_content.install(lab)
    forge("export", "--format", "ansible", "--output", "fleet")
    Path("fleet/roles/gemma_forge/files/plan.json").write_text(json.dumps(PRINTED["plan"]))

    assert playbook("fleet", {"lab": lab})[1] == {"lab": (2, 0)}

    assert forge("scan", "--json").json["rules"] == PRINTED["scan"]["rules"]
    assert forge("undo", PRINTED["agents"]["run_id"]).status == 0
    assert forge("undo", PRINTED["remediate"]["run_id"]).status == 0
    lab.root(f"rmdir /etc/site; rm -r {small_content.FOLDER}")
    assert set(lab.differences()) <= ANSIBLES_OWN
