"""What a worker expects to find at a path. Modes are left out, because fixes may change them."""

import glob
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol


class State(Protocol):
    counted_as: ClassVar[str]

    def count(self) -> int: ...

    def fault(self, path: str) -> str | None:
        """How the path differs. An OSError means only that it cannot be read now."""


class Single:
    def count(self) -> int:
        return 1


def read(path: str) -> str | None:
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def exists(path: str) -> bool:
    """Unlike os.path.lexists, it does not take a closed folder for a missing file."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _gaps(found: Sequence[object], wanted: Sequence[object], what: str) -> str | None:
    present = set(found)
    if missing := [item for item in wanted if item not in present]:
        return f"lacks {len(missing)} of its {what}, first {missing[0]!r}"
    return None if list(found) == list(wanted) else f"has {what} twice or out of order"


@dataclass
class Text(Single):
    counted_as: ClassVar[str] = "files"
    text: str

    def fault(self, path: str) -> str | None:
        found = read(path)
        if found is None:
            return "is missing"
        return None if found == self.text else f"holds {found[:60]!r}, not {self.text[:60]!r}"


@dataclass
class Link(Single):
    counted_as: ClassVar[str] = "links"
    target: str

    def fault(self, path: str) -> str | None:
        if not exists(path):
            return "is missing"
        found = Path(path).readlink() if Path(path).is_symlink() else "nothing"
        return None if str(found) == self.target else f"points at {found}, not {self.target}"


class Absent(Single):
    counted_as: ClassVar[str] = "removals"

    def fault(self, path: str) -> str | None:
        return "was removed and is back" if exists(path) else None


@dataclass
class Lines:
    """Lines that the worker appended. The rest of the file is not its business."""

    counted_as: ClassVar[str] = "lines"
    lines: list[str] = field(default_factory=list)

    def count(self) -> int:
        return len(self.lines)

    def fault(self, path: str) -> str | None:
        text, own = read(path), set(self.lines)
        if text is None:
            return "is missing"
        return _gaps([line for line in text.splitlines() if line in own], self.lines, "lines")


@dataclass
class RotatedLog:
    """From its oldest file to its newest, the log runs without a gap to the latest line."""

    counted_as: ClassVar[str] = "log lines"
    latest: int
    at_least: int

    def count(self) -> int:
        return min(self.latest, self.at_least)

    def fault(self, path: str) -> str | None:
        rotated = glob.glob(f"{path}.[0-9]") + glob.glob(f"{path}.[0-9][0-9]")
        rotated.sort(key=lambda name: -int(name.rpartition(".")[2]))
        found = "".join(read(name) or "" for name in [*rotated, path]).splitlines()
        kept = min(self.latest, max(self.at_least, len(found)))
        wanted = [self.line(n) for n in range(self.latest - kept + 1, self.latest + 1)]
        return _gaps(found, wanted, "lines")

    @staticmethod
    def line(number: int) -> str:
        return f"request {number}"


@dataclass
class Rows:
    counted_as: ClassVar[str] = "rows"
    latest: int

    def count(self) -> int:
        return self.latest

    def fault(self, path: str) -> str | None:
        if not exists(path):
            return "is missing"
        try:
            with closing(sqlite3.connect(path)) as database:
                found = [row[0] for row in database.execute("SELECT id FROM orders ORDER BY id")]
        except sqlite3.Error as error:
            return f"cannot be queried: {error}"
        return _gaps(found, range(1, self.latest + 1), "rows")


@dataclass
class Account(Single):
    """Its path is the home folder."""

    counted_as: ClassVar[str] = "accounts"
    name: str

    def fault(self, path: str) -> str | None:
        files = ("/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow")
        if lacking := [file for file in files if f"\n{self.name}:" not in (read(file) or "")]:
            return f"has lost its account in {', '.join(lacking)}"
        if not exists(f"{path}/.bashrc"):
            return "has lost its .bashrc" if exists(path) else "is missing"
        return None
