"""What a rule asks for, as far as its content tells. A run and a rollout judge by the same one."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

HOMES = "~"  # among a rule's paths: every home folder
Comparison = tuple[str, str]  # one of OVAL's operations, and the value to compare with
Bounds = tuple[tuple[Comparison, ...], ...]  # one comparison of each inner tuple must hold

_ORDERS = {
    "less than": operator.lt,
    "less than or equal": operator.le,
    "greater than": operator.gt,
    "greater than or equal": operator.ge,
}


@dataclass(frozen=True)
class ExpectedSetting:
    program: str
    name: str
    value: str | None  # None: there must be no such setting
    word: str  # by which the rule's check knows it
    bounds: Bounds = ()  # on the other values that the check accepts
    is_required: bool = False  # the site file asks for it, so its absence says something

    def accepts(self, value: str) -> bool:
        if self.value is None or value.lower() == self.value.lower():
            return self.value is not None
        return bool(self.bounds) and is_within(value, self.bounds)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> ExpectedSetting:
        bounds = tuple(tuple(map(tuple, clause)) for clause in saved["bounds"])
        return cls(**{**saved, "bounds": bounds})


@dataclass(frozen=True)
class RuleSpec:
    wanted: tuple[ExpectedSetting, ...] = ()
    paths: tuple[str, ...] = ()  # how the paths begin that it has a bearing on
    whole_files: tuple[str, ...] = ()  # those of them whose whole text it lays down
    words: tuple[str, ...] = ()  # the names in its id, its examples and its check
    sets_access: bool = False  # it is about modes or owners
    removes: bool = False  # it is about being rid of a service, a package or a file
    # From the site file:
    inputs: tuple[tuple[str, str], ...] = ()  # the variables of its fix that the site has set
    placeholder: str | None = None  # what its check compares with, for want of the site's value
    decided: tuple[str, ...] = ()  # files whose lines its built-in fix may replace
    host_names: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> RuleSpec:
        plain = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        return cls(**{**plain, "wanted": tuple(map(ExpectedSetting.from_json, saved["wanted"]))})  # type: ignore[arg-type]

    @classmethod
    def of_all(cls, demands: Iterable[RuleSpec]) -> RuleSpec:
        whole = cls()
        for one in demands:
            whole = cls(
                whole.wanted + one.wanted,
                whole.paths + one.paths,
                whole.whole_files + one.whole_files,
                whole.words + one.words,
                whole.sets_access or one.sets_access,
                whole.removes or one.removes,
                decided=whole.decided + one.decided,
                host_names=one.host_names,
            )
        return whole


def words_in(text: str) -> list[str]:
    """Names, in lower case. A dot or a dash inside one belongs to it."""
    return re.findall(r"\w+(?:[.-]\w+)*", text.lower())


def is_within(value: str, bounds: Bounds) -> bool:
    return all(any(_holds(value, *comparison) for comparison in clause) for clause in bounds)


def _holds(value: str, operation: str, other: str) -> bool:
    try:
        if operation in _ORDERS:
            return bool(_ORDERS[operation](float(value), float(other)))
        if operation == "masks":
            return int(value, 8) & int(other, 8) == int(other, 8)
        if operation == "pattern match":
            return bool(re.search(re.sub(r"\(\?-?i\)", "", other), value, re.IGNORECASE))
    except (ValueError, re.error):
        return False
    return (value.lower() == other.lower()) != ("not" in operation)
