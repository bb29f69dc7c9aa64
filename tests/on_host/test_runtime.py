"""The state beside files, without some changes and with what others have set since."""

import pytest

from gemma_forge.on_host.attribution import fix_effects, runtime
from gemma_forge.on_host.attribution.runtime import Runtime, TargetState
from gemma_forge.on_host.store import kept_changes
from gemma_forge.on_host.system import firewall
from gemma_forge.on_host.system.units import Unit


def host(packages="", zones=None, units=None, **sysctls):
    tables = {firewall.ZONES: "\n".join(zones)} if zones else {}
    units = {
        name: Unit(state, "", 1, False, [], name != "admin disables", False, False, False)
        for name, state in (units or {}).items()
    }
    return Runtime({name: name for name in packages}, units, sysctls, {}, tables, {}, False)


def delta(before, ended, now=None, *, acted=True):
    """The fixes have either ordered all that changed until they `ended`, or nothing."""
    moves, named = ([runtime.between(before, ended)], {"*"}) if acted else ([], set())
    return fix_effects.shown(before, ended, now or ended, moves, named)


def without(now, *deltas):
    return TargetState(now, deltas).whole(now)


def test_changes_to_one_value_are_taken_back_newest_first():
    states = [host(s="0"), host(s="1"), host(s="2")]
    first, second = delta(*states[:2]), delta(*states[1:])
    assert without(states[2], first, second) == states[0]
    assert without(states[2], second) == states[1]
    assert without(states[2], first) == states[2]


def test_what_someone_set_installed_or_opened_since_the_fix_stays():
    before = host("a", ["ssh", "telnet"], own="0", theirs="0", both="0")
    ended = host("ab", ["http", "ssh"], own="1", theirs="0", both="1")
    now = host("abc", ["7000", "http", "ssh"], own="1", theirs="1", both="2")
    goal = without(now, delta(before, ended, now))
    assert (list(goal.packages), goal.sysctls) == (
        ["a", "c"],
        {"own": "0", "theirs": "1", "both": "2"},
    )
    assert goal.firewall[firewall.ZONES].split() == ["7000", "ssh", "telnet"]


def test_units_that_someone_starts_or_disables_later_stay_so():
    names = ("fix stops", "fix starts", "admin disables", "admin starts", "obeys late")
    before, ended, now = (
        host(units=dict(zip(names, states.split(), strict=True)))
        for states in (
            "active inactive active inactive active",
            "inactive active active inactive active",
            "inactive active inactive active inactive",
        )
    )
    found = without(now, delta(before, ended, now)).differences(now)
    assert (found["started"], found["stopped"]) == (["fix starts"], ["fix stops", "obeys late"])


def test_a_fix_that_only_wrote_files_started_installed_and_set_nothing():
    before, ended = host("a", s="0"), host("ab", units={"backup": "active"}, s="1")
    assert without(ended, delta(before, ended, acted=False)) == ended


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_changes, "_INDEX", f"{tmp_path}/kept.json")
    (tmp_path / "kept.json").write_text('{"format": 3}')
    with pytest.raises(OSError, match="newer release"):
        kept_changes.names()
