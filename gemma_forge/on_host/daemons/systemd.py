"""systemd and its daemons, and the kernel settings that it makes at each boot."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gemma_forge.on_host.daemons.reader import (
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
from gemma_forge.on_host.system import commands, current_boot, sysctls
from gemma_forge.protocol.rule_spec import ExpectedSetting

_COMMENT = "[#;]"


def _files_in_order(source: Source, name: str) -> list[str]:
    """As systemd lists them. A comment may look like its heading, so the text must follow it."""
    shown = source.ask("systemd-analyze", "cat-config", name)
    headings = re.finditer(r"^# (/\S+)(?: -> .*)?\n", shown, re.MULTILINE)
    found = (h[1] for h in headings if shown.startswith(source.text(h[1]).rstrip(), h.end()))
    return list(dict.fromkeys(path for path in found if source.text(path)))


class SystemdConf(Reader):
    def __init__(self, name: str, section: str, unit: str = "") -> None:
        self.program = "systemd" if name == "system" else f"systemd-{name}"
        self.places = (f"/etc/systemd/{name}.conf",)
        self.unit = unit
        self._name, self._section = f"systemd/{name}.conf", f"[{section}]"

    def read(self, source: Source) -> Iterable[Setting]:
        everywhere = [f"{root}/{self._name}{d}" for root in DROP_IN_ROOTS for d in ("", ".d/*")]
        lines = source.lines(*_files_in_order(source, self._name), comment=_COMMENT)
        section, inside, outside = Line(), list[Line](), list[Line]()
        for line in lines:
            section = line if line.text[0] == "[" else section
            is_inside = (section.path, section.text) == (line.path, self._section)
            (inside if is_inside else outside).append(line)
        outside += source.lines(*source.unread(*everywhere), comment=_COMMENT)
        return [*last_wins(assignments(inside)), *never_read(assignments(outside))]

    def wanted(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        return [
            ExpectedSetting(self.program, s.name, s.value, s.name)
            for s in assignments(unplaced(lines))
        ]

    def instance(self) -> str:
        if self.program != "systemd":
            return super().instance()
        loaded = commands.run(["systemctl", "show", "-P", "UnitsLoadTimestampMonotonic"])
        return f"{current_boot.boot_id()} {loaded.stdout.strip()}"


class Sysctl(Reader):
    program = "sysctl"
    places = ("/etc/sysctl.",)

    def read(self, source: Source) -> Iterable[Setting]:
        read = _sysctls(source.lines(*_files_in_order(source, "sysctl.d"), comment=_COMMENT))
        found = last_wins(read)
        unread = source.unread("/etc/sysctl.conf", *(f"{r}/sysctl.d/*" for r in DROP_IN_ROOTS))
        return [*found, *never_read(_sysctls(source.lines(*unread, comment=_COMMENT)))]

    def wanted(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _sysctls(unplaced(lines)) if "." in s.name)
        return [ExpectedSetting(self.program, s.name, s.value, s.name) for s in found]

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        read = {name: sysctls.value(name) for name in names}
        return {name: value for name, value in read.items() if value}


def broken_sysctl_files() -> list[str]:
    """A line that assigns nothing is an error, unless it begins with a dash."""
    source = Source()
    lines = source.lines(*_files_in_order(source, "sysctl.d"), comment=_COMMENT)
    return sorted({line.path for line in lines if "=" not in line.text and line.text[0] != "-"})


def _sysctls(lines: Iterable[Line]) -> Iterator[Setting]:
    for setting in assignments(lines):
        name = setting.name.removeprefix("-")
        is_path = re.match(r"[^.]*/", name)
        yield setting._replace(name=sysctls.swap_separators(name) if is_path else name)
