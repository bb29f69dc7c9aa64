"""Describe what a rule asks for, as far as the SCAP content and the site file tell.

The helper judges a fix's side effects by this, in a run and in a rollout alike. The record and
plan.json store these types, so their fields keep their names.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

HOMES = "~"  # among a rule's paths: every home folder
Comparison = tuple[str, str]  # one of OVAL's operations, and the value to compare with
Bounds = tuple[tuple[Comparison, ...], ...]  # one comparison of each inner tuple must hold

_BEFORE_A_NAME = re.compile(r"^((export|readonly|typeset|declare|set|setenv|sudo)\s+(-\w+\s+)*)+")
_ORDERS = {
    "less than": operator.lt,
    "less than or equal": operator.le,
    "greater than": operator.gt,
    "greater than or equal": operator.ge,
}


@dataclass(frozen=True)
class ExpectedSetting:
    """One setting that a rule expects a program to have.

    `expectations.py` tells what the fields mean for mounts, file modes and the like.
    """

    program: str
    name: str
    value: str | None  # None: there must be no such setting
    word: str  # what the rule's check calls it
    bounds: Bounds = ()  # which other values the check accepts
    is_required: bool = False  # the site file asks for it, so its absence is a failure
    scope: str = ""  # where it must hold, if other rules expect the same name elsewhere

    def accepts(self, value: str) -> bool:
        """Tell whether the rule is satisfied when the setting has this value."""
        if self.value is None:
            return False
        if value.lower() == self.value.lower():
            return True
        return bool(self.bounds) and is_within(value, self.bounds)


@dataclass(frozen=True)
class RuleSpec:
    """The settings, files and words that one rule is about."""

    wanted: tuple[ExpectedSetting, ...] = ()
    paths: tuple[str, ...] = ()  # prefixes of the paths that it is about
    whole_files: tuple[str, ...] = ()  # those of the files whose whole text it prescribes
    words: tuple[str, ...] = ()  # the names in its id, its examples and its check
    sets_access: bool = False  # it is about modes or owners
    removes: bool = False  # it is about removing a service, a package or a file
    # From the site file:
    inputs: tuple[tuple[str, str], ...] = ()  # the variables of its fix that the site has set
    placeholder: str | None = None  # what its check compares with until the site gives a value
    decided: tuple[str, ...] = ()  # files whose lines its built-in fix may replace
    host_names: tuple[str, ...] = ()
    # From the check: patterns for the whole paths of files that must not exist.
    forbidden_files: tuple[str, ...] = ()

    def forbids_file(self, path: str) -> bool:
        """Tell whether the rule fails for as long as this file exists."""
        return any(re.fullmatch(pattern, path, re.DOTALL) for pattern in self.forbidden_files)

    def with_decided_files(self) -> RuleSpec:
        """Return the spec of a built-in fix, which may rewrite the files that the site decides."""
        return replace(self, whole_files=self.whole_files + self.decided)

    @classmethod
    def of_all(cls, specs: Iterable[RuleSpec]) -> RuleSpec:
        """Join the specs of the rules that one script serves."""
        whole = cls()
        for one in specs:
            whole = cls(
                whole.wanted + one.wanted,
                whole.paths + one.paths,
                whole.whole_files + one.whole_files,
                whole.words + one.words,
                whole.sets_access or one.sets_access,
                whole.removes or one.removes,
                decided=whole.decided + one.decided,
                host_names=one.host_names,
                forbidden_files=whole.forbidden_files + one.forbidden_files,
            )
        return whole


def words_in(text: str) -> list[str]:
    """Split text into names, in lower case. A dot or a dash inside a name belongs to it."""
    return re.findall(r"\w+(?:[.-]\w+)*", text.lower())


def first_name_in(line: str) -> str:
    """Return the name that a line sets or runs: its first word after `export` and the like."""
    names = words_in(_BEFORE_A_NAME.sub("", line))
    return names[0] if names else ""


def is_within(value: str, bounds: Bounds) -> bool:
    """Tell whether a value satisfies the bounds."""
    return all(any(_holds(value, *comparison) for comparison in clause) for clause in bounds)


def _holds(value: str, operation: str, other: str) -> bool:
    """Compare a value with another by one of OVAL's operations, or by `masks` for a umask."""
    try:
        if operation in _ORDERS:
            return bool(_ORDERS[operation](float(value.removesuffix("%")), float(other)))
        if operation == "masks":
            return int(value, 8) & int(other, 8) == int(other, 8)
        if operation == "pattern match":
            return bool(re.search(re.sub(r"\(\?-?i\)", "", other), value, re.IGNORECASE))
    except (ValueError, re.error):
        return False
    return (value.lower() == other.lower()) != ("not" in operation)
