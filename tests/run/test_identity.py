"""Clones, reinstalled hosts and retired ones, through the real commands."""

import csv
import gzip
import hashlib
import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from gemma_forge.export import package
from gemma_forge.protocol.messages.session import Identity
from tests.support.machine import Machine, sound
from tests.support.releases import NEW_IN_FORMAT_5
from tests.support.site import Site
from tests.support.stig import small_manual

FIXES = sound("a", "b")


class CardedMachine(Machine):
    cards, uptime = ("card 1",), 0.0

    def identity(self, _):
        own = {"cards": self.cards, "boot": self.boot, "uptime": self.uptime}
        return Identity(host_id=self.host_id, host_name=self.name, **own)


class Machines(Site):
    def __init__(self, monkeypatch):
        super().__init__(monkeypatch, FIXES)
        self._monkeypatch = monkeypatch

    def new(self, target, **own):
        machine = CardedMachine(FIXES, stig_ids=self.machine.stig_ids)
        vars(machine).update(own)
        return self.reach(machine, target)

    def reach(self, machine, target):
        self.machine = machine
        self._monkeypatch.setenv("FORGE_TARGET", f"admin@{target}")
        return machine

    def scan(self):
        ended = self.command("drift")
        assert ended.exit_code == 0
        return ended.output

    def open_by_host(self):
        rows = json.loads(self.command("status", "--json").stdout)["hosts"]
        return {row["name"]: sum(row["open"].values()) for row in rows}

    def export(self, form, output, *flags):
        stig = small_manual(*self.stig_ids.values())
        return self.command("export", *flags, "--format", form, "--stig", stig, "--output", output)


@pytest.fixture
def site(monkeypatch):
    """web1, at the address `one`, has both rules fixed."""
    site = Machines(monkeypatch)
    site.original = site.new("one")
    site.first_run = site.run()["run_id"]
    return site


def as_released():
    """Leave in the record only what release 291f9d2 knew of a host."""
    newer = "'$.cards', '$.boot', '$.booted', '$.seen'"
    with closing(sqlite3.connect("state/runs.sqlite")) as record, record:
        record.execute(f"UPDATE events SET data = json_remove(data, {newer}) WHERE kind = 'host'")


@pytest.mark.parametrize("is_older_record", [False, True])
@pytest.mark.parametrize("name", ["web1", "web2"])
def test_a_clone_gets_a_record_of_its_own(site, name, is_older_record):
    if is_older_record:
        as_released()
    site.new("two", name=name, cards=("card 2",), boot="the clone's", uptime=3600)
    assert "is another machine" in site.scan()
    assert "is another machine" not in site.scan()
    assert sorted(site.open_by_host().values()) == [0, 2]
    assert site.checklist(site.first_run)["a"]["status"] == "not_a_finding"
    assert site.checklist()["a"]["status"] == "open"


def test_an_originals_checklist_does_not_become_its_clones(site):
    site.export("cklb", "a.cklb")
    originals = Path("a.cklb").read_bytes()
    site.new("two", cards=("card 2",))
    site.scan()
    for form, output, *flags in [("cklb", "a.cklb"), ("package", "p.zip", "--merge", "a.cklb")]:
        assert "another machine with this host's name" in str(
            site.export(form, output, *flags).exception
        )
    assert (Path("a.cklb").read_bytes(), Path("p.zip").exists()) == (originals, False)
    assert "Warning: a.cklb is the" in site.export("cklb", "b.cklb", "--merge", "a.cklb").output
    site.command("retire", site.first_run)
    assert site.export("cklb", "a.cklb").exit_code == 0


def test_a_clone_at_its_originals_address_does_not_take_its_record(site):
    site.new("one", cards=("card 2",))
    site.scan()
    assert site.checklist(site.first_run)["a"]["status"] == "not_a_finding"
    assert "no run on" in site.run("--resume")["error"]


@pytest.mark.parametrize("cards", [("card 1",), ("another", "card 1")])
def test_a_machine_stays_one_under_a_new_name_address_and_boot(site, cards):
    vars(site.reach(site.original, "two")).update(name="db1", boot="second", cards=cards)
    site.scan()
    assert site.open_by_host() == {"db1": 0}


@pytest.mark.parametrize(
    ("target", "name", "boot"),
    [("one", "db1", "second"), ("two", "web1", "second"), ("two", "db1", "first")],
)
def test_an_older_record_joins_its_host_by_its_target_its_name_or_its_boot(
    site, target, name, boot
):
    as_released()
    vars(site.reach(site.original, target)).update(name=name, boot=boot)
    site.scan()
    assert (site.open_by_host(), site.role()) == ({name: 0}, ["a", "b"])


@pytest.mark.parametrize(
    ("target", "name", "card"),
    [("one", "web1", "card 2"), ("two", "web1", "card 1"), ("one", "db1", "card 1")],
)
def test_a_reinstalled_host_replaces_its_dead_self(site, target, name, card):
    site.new(target, host_id="anew", name=name, cards=(card,))
    site.scan()
    assert site.open_by_host() == {name: 2}
    assert "a newer machine has their place" in site.command("status").output
    site.export("cklb", "all", "--fleet")
    assert [path.name for path in Path("all").iterdir()] == [f"{name}.cklb"]
    assert site.checklist(site.first_run)["a"]["status"] == "not_a_finding"

    site.reach(site.original, "one")  # it was not dead after all
    site.scan()
    assert sorted(site.open_by_host().values()) == [0, 2]


@pytest.mark.parametrize(
    ("target", "name", "card"),
    [("one", "db1", "card 2"), ("two", "web1", "card 2"), ("two", "db1", "card 1")],
)
def test_a_reused_address_name_or_card_alone_replaces_no_host(site, target, name, card):
    site.new(target, host_id="anew", name=name, cards=(card,))
    site.scan()
    assert len(site.open_by_host()) == 2


@pytest.mark.parametrize("spelling", ["web2", " WEB2", "admin@two"])
def test_a_retired_host_leaves_status_and_the_exports_until_it_is_scanned_again(site, spelling):
    site.new("two", host_id="two", name="web2", cards=("card 2",))
    own_run = site.run("--rule", "a")["run_id"]
    site.export("poam", "p.csv", "--fleet")
    assert not site.command("retire", spelling).error
    assert "retired already" in site.command("retire", own_run).output
    assert site.open_by_host() == {"web1": 0}

    site.export("poam", "p.csv", "--fleet")
    with open("p.csv", encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["Devices Affected"], "Closed on" in row["Comments"]) == ("", False)
    site.export("ckl", "all", "--fleet")
    assert [path.name for path in Path("all").iterdir()] == ["web1.ckl"]
    assert site.checklist(own_run)["b"]["status"] == "open"
    assert not site.command("transcript", own_run).error

    site.scan()
    assert site.open_by_host() == {"web1": 0, "web2": 1}


def test_retire_refuses_a_name_that_fits_no_host_or_two(site):
    site.new("two", host_id="two", cards=("card 2",))
    site.scan()
    assert "web1 (admin@one)" in site.command("retire", "db1").error.cure
    assert "fits 2 hosts" in site.command("retire", "web1").error.cause
    site.command("retire", "web1 (admin@one)")
    assert site.open_by_host() == {"web1": 2}
    site.command("retire", "web1")
    assert "is retired" in site.export("poam", "p.csv", "--fleet").error.cause


def test_a_plan_is_refused_on_a_clone_and_applied_on_its_renamed_host(monkeypatch):
    site = Machines(monkeypatch)
    original = site.new("one")
    site.command("remediate", "--dry-run", "--save-plan", "p")
    site.new("two", cards=("card 2",))
    assert "another machine" in site.run("--plan", "p.json")["error"]
    site.reach(original, "three").name = "db1"
    assert site.run("--plan", "p.json")["status"] == "complete"


def test_a_plan_of_format_1_keeps_its_id_and_knows_its_host_by_name(monkeypatch):
    site = Machines(monkeypatch)
    original = site.new("one")
    site.command("remediate", "--dry-run", "--save-plan", "p")
    saved = json.loads(Path("p.json").read_text()) | {"format": 1}
    for later in ("cards", "rehearsal", "check_errors", "forecast", *NEW_IN_FORMAT_5):
        del saved[later]
    Path("p.json").write_text(older := json.dumps(saved, separators=(",", ":")))
    site.new("two", name="web2", cards=("card 2",))
    assert "another machine" in site.run("--plan", "p.json")["error"]
    site.reach(original, "one")
    assert site.run("--plan", "p.json")["status"] == "complete"
    assert hashlib.sha256(older.encode()).hexdigest()[:16] in site.last.output


def naming(host, arf):
    named = (
        "<TestResult><target>localhost</target><target-address>192.0.2.9</target-address>"
        f'<fact name="urn:xccdf:fact:asset:identifier:host_name">{host}</fact>'
    )
    return gzip.compress(gzip.decompress(arf).replace(b"<TestResult>", named.encode()))


@pytest.mark.parametrize(
    ("scanned", "is_sound"),
    [("web1", True), ("WEB1.site.example", True), ("web2", False), ("web10", False)],
)
def test_verify_compares_the_checklists_host_with_the_scans(site, scanned, is_sound):
    site.export("package", "p.zip")
    with zipfile.ZipFile("p.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name != package.SUMS}
    files[package.CONTENT_ARF] = naming(scanned, files[package.CONTENT_ARF])
    Path("p.zip").write_bytes(package.sealed(files, None))
    ended = site.command("verify", "p.zip")
    fault = f"checklist.cklb names the host 'web1', but the scan is of '{scanned}'"
    assert (ended.exit_code == 0, fault not in ended.stdout) == (is_sound, is_sound)


@pytest.mark.parametrize(
    ("named", "is_sound"), [("web2", False), ("localhost", False), ("192.0.2.9", True)]
)
def test_no_package_is_made_under_another_hosts_name(site, named, is_sound):
    [arf] = Path("state").glob("*.arf.xml.gz")
    arf.write_bytes(naming("web1", arf.read_bytes()))
    site.export("cklb", "a.cklb")
    Path("a.cklb").write_text(Path("a.cklb").read_text().replace('"web1"', f'"{named}"'))
    site.export("package", "p.zip", "--merge", "a.cklb")
    assert Path("p.zip").exists() == is_sound
