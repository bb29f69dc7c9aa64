"""chronyd: the last line of a directive counts, and each source has options of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import (
    MOST_DEPTH,
    Line,
    Reader,
    Setting,
    Source,
    last_wins,
    option,
    unplaced,
)
from gemma_forge.protocol.rule_spec import ExpectedSetting

SOURCE = "source"  # the topic of a time server
_COMMENT = "[#%!;]"
_SOURCES = ("server", "pool", "peer")
_REPEATED = "allow deny cmdallow cmddeny refclock broadcast hwtimestamp bindaddress bindcmdaddress"
_DEFAULTS = {"port": "123", "cmdport": "323"}
_DEFAULT_MAXPOLL = "10"


class Chrony(Reader):
    program = "chronyd"
    places = ("/etc/chrony.",)
    unit = "chronyd.service"
    load_command = ("systemctl", "try-restart", unit)

    def read(self, source: Source) -> Iterable[Setting]:
        main = [*option(source.options_of(self.unit), "-f"), "/etc/chrony.conf"][0]
        defaults = [Setting(name, value) for name, value in _DEFAULTS.items()]
        found = last_wins([*defaults, *_settings(_walk(source, main, 0))])
        unread = source.lines(
            *source.unread("/etc/chrony.conf", "/etc/chrony.d/*"), comment=_COMMENT
        )
        return [*found, *(setting._replace(is_read=False) for setting in _settings(unread))]

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _settings(unplaced(lines)) if s.value.isdigit() and not s.scope)
        return [ExpectedSetting(self.program, s.name, s.value, s.name) for s in found]


def _walk(source: Source, path: str, depth: int) -> Iterator[Line]:
    """Yield a file's lines, each followed by the lines that it includes."""
    for line in source.lines(path, comment=_COMMENT):
        yield line
        name, *arguments = line.text.split()
        if suffix := {"confdir": "conf", "sourcedir": "sources"}.get(name.lower()):
            found = [
                p for folder in reversed(arguments) for p in source.glob(f"{folder}/*.{suffix}")
            ]
            paths = [p for _, p in sorted({os.path.basename(p): p for p in found}.items())]
        else:
            paths = source.glob(" ".join(arguments)) if name.lower() == "include" else []
        for included in paths if depth < MOST_DEPTH else ():
            yield from _walk(source, included, depth + 1)


def _settings(lines: Iterable[Line]) -> Iterator[Setting]:
    for line in lines:
        name, *arguments = line.text.split()
        name, value = name.lower(), " ".join(arguments)
        if name in _SOURCES and arguments:
            maxpoll = re.findall(r"\bmaxpoll\s+(\S+)", value)
            others = re.sub(r"\s*\bmaxpoll\s+\S+", "", " ".join(arguments[1:]))
            yield Setting.about(SOURCE, arguments[:1], f"{name} {others}".strip(), line)
            poll = maxpoll[-1] if maxpoll else _DEFAULT_MAXPOLL
            yield Setting("maxpoll", poll, line, f"for {arguments[0]}", is_implied=not maxpoll)
        elif name in (*_REPEATED.split(), "include", "confdir", "sourcedir"):
            yield Setting(f"{name} {value}".strip(), "", line, grants=name.endswith("allow"))
        else:
            yield Setting(name, value, line)


DAEMON = Daemon(
    "chronyd",
    readers=(Chrony(),),
    file_formats=(
        FileFormat(
            ("/etc/chrony*",),
            option="{name} {value}",
            lists="server|pool|peer|allow|deny|include|confdir|sourcedir",
            check="chronyd -p -f",
        ),
    ),
)
