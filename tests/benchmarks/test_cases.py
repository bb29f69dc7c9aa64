"""The commands in docs/internals/performance.md name cases that `make bench` can run."""

import re
from pathlib import Path

import pytest

from benchmarks import cases

PAGE = Path(__file__).parents[2] / "docs/internals/performance.md"


def test_each_of_the_pages_cases_to_mend_has_a_proper_fix():
    [flags] = re.findall(r'--only mending( --case [^"]*)"', PAGE.read_text())
    names = re.findall(r"--case ([\w-]+)", flags)
    chosen = cases.load(cases.WITH_WORK, names)
    assert [name for name, case in chosen.items() if "proper" in case] == names


def test_an_unknown_case_ends_the_bench_and_is_named():
    with pytest.raises(SystemExit, match=r"no case typo in .*local_settings\.toml"):
        cases.load(cases.WITH_LOCAL_SETTINGS, ["sshd-no-include", "typo"])
