"""The kernel settings that systemd-sysctl makes at each boot, and those in force now."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import (
    DROP_IN_ROOTS,
    Line,
    Reader,
    Setting,
    Source,
    assignments,
    last_wins,
    never_read,
    unplaced,
)
from gemma_forge.on_host.daemons.systemd import COMMENT, files_in_order
from gemma_forge.on_host.system import sysctls
from gemma_forge.protocol.rule_spec import ExpectedSetting


class Sysctl(Reader):
    program = "sysctl"
    places = ("/etc/sysctl.",)

    def read(self, source: Source) -> Iterable[Setting]:
        read = _sysctls(source.lines(*files_in_order(source, "sysctl.d"), comment=COMMENT))
        found = last_wins(read)
        unread = source.unread("/etc/sysctl.conf", *(f"{r}/sysctl.d/*" for r in DROP_IN_ROOTS))
        return [*found, *never_read(_sysctls(source.lines(*unread, comment=COMMENT)))]

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _sysctls(unplaced(lines)) if "." in s.name)
        return [ExpectedSetting(self.program, s.name, s.value, s.name) for s in found]

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        read = {name: sysctls.value(name) for name in names}
        return {name: value for name, value in read.items() if value}

    def is_loaded_by(self, line: str, name: str) -> bool:
        return bool(re.search(rf"\bsysctl\s.*(--system|--load|-p\b|{re.escape(name)}=)", line))


def _boot_faults() -> list[str]:
    """List the files on which systemd-sysctl would fail.

    A line that assigns nothing is an error, unless it begins with a dash.
    """
    source = Source()
    lines = source.lines(*files_in_order(source, "sysctl.d"), comment=COMMENT)
    broken = {line.path for line in lines if "=" not in line.text and line.text[0] != "-"}
    return [f"systemd-sysctl would fail on a line of {path}" for path in sorted(broken)]


def _sysctls(lines: Iterable[Line]) -> Iterator[Setting]:
    for setting in assignments(lines):
        name = setting.name.removeprefix("-")
        is_path = re.match(r"[^.]*/", name)
        yield setting._replace(name=sysctls.swap_separators(name) if is_path else name)


DAEMON = Daemon(
    "systemd-sysctl",
    readers=(Sysctl(),),
    file_formats=(
        FileFormat(
            ("/etc/sysctl.conf", "*/sysctl.d/*"),
            option="{name} = {value}",
            line=r"-?[\w*][\w./*-]*\s*=\s*\S.*",
            load="sysctl -q -p -",
            slash_is_dot=True,
        ),
    ),
    boot_faults=_boot_faults,
)
