"""The kernel's arguments: those of the entry that GRUB boots next, and those in use."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gemma_forge.on_host.boot import entries
from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.daemons.common.reader import (
    Line,
    NoAnswerError,
    Reader,
    Setting,
    Source,
    last_wins,
)
from gemma_forge.protocol.rule_spec import ExpectedSetting


class KernelArguments(Reader):
    program = "the next boot"
    places = (f"{entries.BOOT}/loader/entries",)
    knows_every_line = False

    def read(self, source: Source) -> Iterable[Setting]:
        source.glob(f"{entries.BOOT}/grub2/grub*")
        try:
            entry = entries.read(entries.next_path() or "")
        except ValueError:
            raise NoAnswerError from None
        lines = [line for line in source.lines(entry.file) if line.text.startswith("options")]
        if not lines:
            raise NoAnswerError
        return last_wins(_settings(entry.options, lines[-1]))

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        words = [line for line in lines if re.fullmatch(r"[a-z][\w.]*=[\w.,-]+", line)]
        return [
            ExpectedSetting(self.program, s.name, s.value, s.name) for s in _settings(words, Line())
        ]

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        running = {s.name: s.value for s in _settings(entries.running_options(), Line())}
        return {name: running.get(name, "not set") for name in names}


def _settings(words: Iterable[str], line: Line) -> list[Setting]:
    """Make a setting of each argument. One that is repeated counts with its last value."""
    return [Setting(*word.partition("=")[::2], line) for word in words]


DAEMON = Daemon("kernel", readers=(KernelArguments(),))
