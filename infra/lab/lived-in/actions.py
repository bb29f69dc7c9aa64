"""What workers do. An action may be cut short at any point, so each can be done again."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar

from states import Absent, Account, Lines, Link, RotatedLog, Rows, State, Text, exists, read

Expected = dict[str, State]


@dataclass
class Action:
    path: str
    # Whether doing it would wipe out the signs of an earlier loss at its paths.
    overwrites: ClassVar[bool] = True

    def paths(self) -> list[str]:
        return [self.path]

    def do(self, again: bool) -> None:
        raise NotImplementedError

    def expect(self, expected: Expected) -> None:
        """Bring `expected` to what holds after this action."""
        raise NotImplementedError


def _run(*command: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise OSError(f"{command[0]} failed: {result.stderr.strip()}")


@dataclass
class Write(Action):
    """In place."""

    text: str

    def do(self, again: bool) -> None:
        self._write(self.path)

    def _write(self, path: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self.text)
        if self.text.startswith("#!"):
            os.chmod(path, 0o755)

    def expect(self, expected: Expected) -> None:
        expected[self.path] = Text(self.text)


class Replace(Write):
    """By renaming a new file over it."""

    def do(self, again: bool) -> None:
        self._write(f"{self.path}.new")
        os.replace(f"{self.path}.new", self.path)


@dataclass
class Point(Action):
    target: str

    def do(self, again: bool) -> None:
        new = Path(f"{self.path}.new")
        new.unlink(missing_ok=True)
        new.symlink_to(self.target)
        new.replace(self.path)

    def expect(self, expected: Expected) -> None:
        expected[self.path] = Link(self.target)


class Remove(Action):
    def do(self, again: bool) -> None:
        Path(self.path).unlink(missing_ok=True)

    def expect(self, expected: Expected) -> None:
        expected[self.path] = Absent()


@dataclass
class RemoveFolder(Action):
    """`name` is the one file in it."""

    name: str

    def paths(self) -> list[str]:
        return [f"{self.path}/{self.name}", self.path]

    def do(self, again: bool) -> None:
        if exists(self.path):
            shutil.rmtree(self.path)

    def expect(self, expected: Expected) -> None:
        del expected[f"{self.path}/{self.name}"]
        expected[self.path] = Absent()


@dataclass
class RenameFolder(RemoveFolder):
    new: str

    def do(self, again: bool) -> None:
        if exists(self.path) and not exists(self.new):
            os.rename(self.path, self.new)

    def expect(self, expected: Expected) -> None:
        expected[f"{self.new}/{self.name}"] = expected[f"{self.path}/{self.name}"]
        super().expect(expected)


def _open_to_append(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


_held_open = cache(_open_to_append)


@dataclass
class Append(Action):
    line: str
    overwrites = False

    def do(self, again: bool) -> None:
        if again and self.line in (read(self.path) or "").splitlines():
            return
        self._append()

    def _append(self) -> None:
        descriptor = _open_to_append(self.path)
        try:
            self._write_line(descriptor)
        finally:
            os.close(descriptor)

    def _write_line(self, descriptor: int) -> None:
        data = f"{self.line}\n".encode()
        if (written := os.write(descriptor, data)) < len(data):
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)

    def expect(self, expected: Expected) -> None:
        state = expected.setdefault(self.path, Lines())
        assert isinstance(state, Lines)
        state.lines.append(self.line)


class AppendToOpenFile(Append):
    """The file is opened once. If it is replaced, later lines go nowhere, as a real app's would."""

    def _append(self) -> None:
        self._write_line(_held_open(self.path))


@dataclass
class Log(Action):
    number: int
    at_least: int
    overwrites = False

    def do(self, again: bool) -> None:
        Append(self.path, RotatedLog.line(self.number)).do(again)

    def expect(self, expected: Expected) -> None:
        expected[self.path] = RotatedLog(self.number, self.at_least)


@dataclass
class Rotate(Action):
    configuration: str

    def do(self, again: bool) -> None:
        _run("/usr/sbin/logrotate", "--force", "--state", "/dev/null", self.configuration)

    def expect(self, expected: Expected) -> None:
        """The lines stay the same."""


@dataclass
class Insert(Action):
    number: int
    overwrites = False

    def do(self, again: bool) -> None:
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")  # the guest's crashes spare the page cache
            database.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)")
            database.execute("INSERT OR IGNORE INTO orders VALUES (?)", (self.number,))

    def expect(self, expected: Expected) -> None:
        expected[self.path] = Rows(self.number)


@dataclass
class AddAccount(Action):
    name: str

    def do(self, again: bool) -> None:
        if not again or Account(self.name).fault(self.path):
            _run("/usr/sbin/useradd", "-m", "-s", "/bin/bash", "-d", self.path, self.name)

    def expect(self, expected: Expected) -> None:
        expected[self.path] = Account(self.name)
