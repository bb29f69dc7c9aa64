"""systemd and its own daemons: system.conf, logind.conf, journald.conf and coredump.conf."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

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
from gemma_forge.on_host.system import commands, current_boot
from gemma_forge.protocol.rule_spec import ExpectedSetting

# A line of a script after which the service manager has read its files again.
RELOADS_MANAGER = r"(?i)systemctl.*\s(daemon-re(load|exec)|enable|disable|(un)?mask)\b"
COMMENT = "[#;]"


def files_in_order(source: Source, name: str) -> list[str]:
    """List the files of a configuration in the order in which systemd reads them.

    `systemd-analyze cat-config` prints a heading above each file. A comment can look like one, so a
    heading counts only if the file's text follows it.
    """
    shown = source.ask("systemd-analyze", "cat-config", name)
    headings = re.finditer(r"^# (/\S+)(?: -> .*)?\n", shown, re.MULTILINE)
    found = (h[1] for h in headings if shown.startswith(source.text(h[1]).rstrip(), h.end()))
    return list(dict.fromkeys(path for path in found if source.text(path)))


class SystemdConf(Reader):
    running_name = "until it is reloaded, systemd"

    def __init__(self, name: str, section: str, unit: str = "") -> None:
        self.program = "systemd" if name == "system" else f"systemd-{name}"
        self.places = (f"/etc/systemd/{name}.conf",)
        self.unit = unit
        if unit:
            self.rereads_on_reload = True  # if its version can reload at all
            self.load_command = ("systemctl", "try-reload-or-restart", unit)
        elif name == "system":
            self.load_command = ("systemctl", "daemon-reload")
        self._name, self._section = f"systemd/{name}.conf", f"[{section}]"
        self.file_format = FileFormat((f"*/{self._name}*",), "{name}={value}", section=section)

    def read(self, source: Source) -> Iterable[Setting]:
        everywhere = [f"{root}/{self._name}{d}" for root in DROP_IN_ROOTS for d in ("", ".d/*")]
        lines = source.lines(*files_in_order(source, self._name), comment=COMMENT)
        section, inside, outside = Line(), list[Line](), list[Line]()
        for line in lines:
            section = line if line.text[0] == "[" else section
            is_inside = (section.path, section.text) == (line.path, self._section)
            (inside if is_inside else outside).append(line)
        outside += source.lines(*source.unread(*everywhere), comment=COMMENT)
        return [*last_wins(assignments(inside)), *never_read(assignments(outside))]

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        return [
            ExpectedSetting(self.program, s.name, s.value, s.name)
            for s in assignments(unplaced(lines))
        ]

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        """Ask the service manager for the options that it shows as properties of the same name."""
        asked = ",".join(sorted(set(names))) if self.program == "systemd" else ""
        shown = commands.run(["systemctl", "show", "-p", asked]).stdout if asked else ""
        return {s.name: s.value for s in assignments(unplaced(shown.splitlines()))}

    def is_loaded_by(self, line: str, name: str) -> bool:
        if self.program == "systemd":
            return bool(re.search(RELOADS_MANAGER, line))
        return super().is_loaded_by(line, name)

    def instance(self) -> str:
        if self.program != "systemd":
            return super().instance()
        loaded = commands.run(["systemctl", "show", "-P", "UnitsLoadTimestampMonotonic"])
        return f"{current_boot.boot_id()} {loaded.stdout.strip()}"


_READERS = (
    SystemdConf("system", "Manager"),
    SystemdConf("logind", "Login", "systemd-logind.service"),
    SystemdConf("journald", "Journal", "systemd-journald.service"),
    SystemdConf("coredump", "Coredump"),
)
DAEMON = Daemon("systemd", _READERS, tuple(reader.file_format for reader in _READERS))
