"""modprobe: the first `install` line of a module counts, and a `softdep` line beats it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import (
    Line,
    Reader,
    Setting,
    Source,
    never_read,
    unplaced,
)
from gemma_forge.on_host.system import files
from gemma_forge.protocol.rule_spec import ExpectedSetting

_DISABLED = "disabled"
_SOFTDEP = "softdep"


class Modprobe(Reader):
    program = "modprobe"
    places = ("/etc/modprobe.",)
    exceptions = (_SOFTDEP,)
    own_values = (_DISABLED,)

    def read(self, source: Source) -> Iterable[Setting]:
        written = list(_settings(source.lines(*source.drop_ins("modprobe.d"))))
        found = {setting.key: setting for setting in reversed(written)}
        for softdep in (s for s in written if s.topic == _SOFTDEP):
            name = f"install {softdep.subjects[0]}"
            if (name, "") in found:
                found[name, ""] = Setting(name, "ignored, because of a softdep", softdep.line)
        unread = source.unread("/etc/modprobe.conf", "/etc/modprobe.d/*")
        return [*found.values(), *never_read(_settings(source.lines(*unread)))]

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        for setting in _settings(unplaced(lines)):
            if setting.value == _DISABLED:
                yield ExpectedSetting(
                    self.program, setting.name, _DISABLED, setting.line.text.split()[1]
                )

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        loaded = re.findall(r"^\S+", files.text_of("/proc/modules"), re.MULTILINE)
        return {name: "loaded" for name in names if name.split()[-1] in loaded}

    def is_loaded_by(self, line: str, name: str) -> bool:
        is_removal = re.search(r"\b(rmmod|modprobe\s+(-r|--remove))\s", line)
        return bool(is_removal) and name.split()[-1] in line.replace("-", "_")


def _settings(lines: Iterable[Line]) -> Iterator[Setting]:
    for line in lines:
        if found := re.match(r"(\w+)\s+(\S+)\s*(.*)", line.text):
            verb, module, rest = found[1], found[2].replace("-", "_"), found[3]
            if verb == "install" and re.fullmatch(r"\S*/(true|false)\s*(#.*)?", rest):
                rest = _DISABLED
            if verb == "options":  # each such line adds to the others
                yield Setting.about(verb, [module, rest], "", line)
            else:
                yield Setting.about(verb, [module], rest, line)


DAEMON = Daemon(
    "modprobe",
    readers=(Modprobe(),),
    file_formats=(
        FileFormat(
            ("*/modprobe.d/*",),
            option="{name} {value}",
            lists=r"\w+",
            line=r"blacklist \S+|(install|remove|options|alias|softdep) \S+ \S.*",
        ),
    ),
)
