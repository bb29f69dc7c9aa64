"""The cache of units asks systemd again when it must, and no more often."""

import time

import pytest

from gemma_forge.on_host.system import files, packages, units
from gemma_forge.on_host.system.units import UnitCache, Version

RUNNING = Version("loaded", "active", "running", "first")
ALL = ["app.service", "db.service"]


class Systemd:
    def __init__(self):
        self.versions = dict.fromkeys(ALL, RUNNING)
        self.reloaded, self.database, self.needs_reload = 1, ["first"], "no"
        self.shown = []

    def show(self, _, names):
        names = list(self.versions) if "*.service" in names else names
        self.shown += names
        return [{"Id": name, "NeedDaemonReload": self.needs_reload} for name in names]

    def shown_by(self, call):
        self.shown = []
        call()
        return self.shown


@pytest.fixture
def systemd(monkeypatch):
    fake = Systemd()
    monkeypatch.setattr(units, "versions", lambda: dict(fake.versions))
    monkeypatch.setattr(units, "show", fake.show)
    monkeypatch.setattr(units, "reload_time", lambda: fake.reloaded)
    monkeypatch.setattr(packages, "database_version", lambda: fake.database)
    monkeypatch.setattr(files, "settled_before", lambda: time.time_ns() + 10**12)
    return fake


@pytest.fixture
def cache(systemd, tmp_path):
    (tmp_path / "app.service").write_text("[Service]\n")
    filled = UnitCache([str(tmp_path)])
    assert systemd.shown_by(filled.read) == ALL
    return filled


def test_only_a_unit_that_changed_or_is_still_starting_is_shown_again(systemd, cache):
    assert systemd.shown_by(cache.read) == systemd.shown_by(cache.needs_reload) == []
    systemd.versions["app.service"] = RUNNING._replace(invocation="second")
    systemd.versions["db.service"] = RUNNING._replace(state="activating")
    assert systemd.shown_by(cache.read) == ALL
    assert systemd.shown_by(cache.read) == ["db.service"]


@pytest.mark.parametrize(("what", "value"), [("reloaded", 2), ("database", ["second"])])
def test_all_are_shown_again_after_a_reload_or_a_run_of_rpm(systemd, cache, what, value):
    setattr(systemd, what, value)
    assert systemd.shown_by(cache.read) == ALL
    assert systemd.shown_by(cache.read) == []


def test_a_new_unit_may_want_any_other_and_one_that_went_is_dropped(systemd, cache):
    systemd.versions["new.service"] = RUNNING
    assert systemd.shown_by(cache.read) == [*ALL, "new.service"]
    del systemd.versions["new.service"]
    assert [unit["Id"] for unit in cache.read()] == ALL


def test_a_new_drop_in_is_noticed_whoever_wrote_it(systemd, cache, tmp_path):
    (tmp_path / "app.service.d").mkdir()
    (tmp_path / "app.service.d/more.conf").write_text("[Service]\n")
    systemd.needs_reload = "yes"
    assert cache.needs_reload()


def test_a_unit_file_that_is_too_new_for_its_time_to_tell_is_not_trusted(
    systemd, cache, monkeypatch
):
    monkeypatch.setattr(files, "settled_before", lambda: 0)
    assert systemd.shown_by(cache.needs_reload) == systemd.shown_by(cache.needs_reload) == ALL


def test_a_start_that_may_have_left_no_trace_has_all_shown_again(systemd, cache):
    cache.note_unseen_change()
    assert systemd.shown_by(cache.read) == ALL
