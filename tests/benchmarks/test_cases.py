"""The commands in docs/internals/performance.md name cases that `make bench` can run."""

import re
from pathlib import Path

import pytest

from benchmarks import cases

PAGE = Path(__file__).parents[2] / "docs/internals/performance.md"


def named_for(part):
    [flags] = re.findall(rf'--only {part}( --case [^"]*)"', PAGE.read_text())
    return re.findall(r"--case ([\w-]+)", flags)


def test_the_pages_cases_with_local_settings_exist():
    names = named_for("lived-in")
    assert list(cases.load(cases.WITH_LOCAL_SETTINGS, names)) == names


def test_each_of_the_pages_cases_to_mend_has_a_proper_fix():
    names = named_for("mending")
    chosen = cases.load(cases.WITH_WORK, names)
    assert [name for name, case in chosen.items() if "proper" in case] == names


def test_an_unknown_case_ends_the_bench_and_is_named():
    with pytest.raises(SystemExit, match=r"no case typo in .*local_settings\.toml"):
        cases.load(cases.WITH_LOCAL_SETTINGS, ["sshd-no-include", "typo"])
