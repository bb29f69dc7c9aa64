"""PAM: which modules a login really passes, and the options of pwquality, faillock and limits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.daemons.reader import (
    MOST_DEPTH,
    Line,
    Reader,
    Setting,
    Source,
    last_wins,
    unplaced,
)
from gemma_forge.protocol.rule_spec import ExpectedSetting

_FOLDER = "/etc/pam.d"
_ENTRY = re.compile(r"-?(\w+)\s+(\[.*?\]|\w+)\s+(\S+)\s*([^#]*)")
# Each service, and the shared file that is meant to serve it.
_SERVICES = {"sshd": "password-auth", "login": "system-auth", "passwd": "system-auth", "su": "su"}
_ENDS_THE_STACK = ("pam_unix.so", "pam_permit.so")
_USED = "used"


class _Entry(NamedTuple):
    kind: str
    control: str
    module: str
    arguments: list[str]
    line: Line
    is_in_substack: bool = False  # then a success ends only that


def _stack(source: Source, name: str, kind: str = "", depth: int = 0) -> Iterator[_Entry]:
    for line in source.lines(os.path.join(_FOLDER, name)):
        found = _ENTRY.match(line.text)
        if not found or kind not in ("", found[1].lower()):
            continue
        if found[2] not in ("include", "substack"):
            yield _Entry(
                found[1].lower(), found[2], os.path.basename(found[3]), found[4].split(), line
            )
        elif depth < MOST_DEPTH:
            for entry in _stack(source, found[3], found[1].lower(), depth + 1):
                yield entry._replace(is_in_substack=entry.is_in_substack or found[2] == "substack")


def _stacks(source: Source) -> dict[str, list[_Entry]]:
    installed = (name for name in _SERVICES if source.exists(f"{_FOLDER}/{name}"))
    return {n: list(_stack(source, n, "password" if n == "passwd" else "")) for n in installed}


class Pam(Reader):
    program = "PAM"
    places = (_FOLDER,)
    knows_every_line = False
    forbiddable = ("nullok",)

    def read(self, source: Source) -> Iterable[Setting]:
        for service, stack in _stacks(source).items():
            meant = list(_stack(source, _SERVICES[service], "password" * (service == "passwd")))
            for entry in {entry.module: entry for entry in reversed(meant)}.values():
                yield _use_of(entry, service, stack)
            for entry in (entry for entry in stack if "nullok" in entry.arguments):
                yield Setting("nullok", "", entry.line, f"for {service}", grants=True)

    def wanted(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        modules = dict.fromkeys(re.findall(r"\bpam_\w+\.so", " ".join(lines)))
        services = [name for name, shared in _SERVICES.items() if f"{_FOLDER}/{shared}" in paths]
        return [
            ExpectedSetting(self.program, f"{m} in {s}", _USED, m)
            for m in modules
            for s in services
        ]


def _use_of(meant: _Entry, service: str, stack: Sequence[_Entry]) -> Setting:
    name = f"{meant.module} in {service}"
    for entry in (entry for entry in stack if entry.kind == meant.kind):
        if entry.module == meant.module:
            return Setting(name, _USED, entry.line)
        ends = entry.control == "sufficient" and entry.module in _ENDS_THE_STACK
        ends &= not entry.is_in_substack or entry.line.path == meant.line.path
        if ends and meant.module not in ("pam_deny.so", "pam_sss.so"):
            return Setting(name, "skipped after a success", entry.line)
    return Setting(name, "missing", Line(f"{_FOLDER}/{service}"))


class PamOptions(Reader):
    """A module's arguments beat its files."""

    def __init__(self, program: str, *patterns: str) -> None:
        self.program = program
        self.places = (f"/etc/security/{program}.conf",)
        self._patterns = patterns

    def read(self, source: Source) -> Iterable[Setting]:
        stacks = _stacks(source)
        source.paths.clear()  # the lines of PAM's files are not all known here
        paths = [path for pattern in self._patterns for path in source.glob(pattern)]
        found = list(_options(source.lines(*paths)))
        for service, stack in stacks.items():
            for entry in (entry for entry in stack if entry.module == f"pam_{self.program}.so"):
                for word in entry.arguments:
                    name, _, value = word.partition("=")
                    found.append(Setting(name, value or "on", entry.line, f"for {service}"))
                    if name == "conf":
                        own = _options(source.lines(value))
                        found += [setting._replace(scope=f"for {service}") for setting in own]
        return last_wins(found)

    def wanted(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _options(unplaced(lines)) if s.value != "on" or "_" in s.name)
        return [ExpectedSetting(self.program, s.name, s.value, s.name) for s in found]


def _options(lines: Iterable[Line]) -> Iterator[Setting]:
    for line in lines:
        if found := re.fullmatch(r"(\w+)(?:(?:\s*=\s*|\s+)([^#]*?))?\s*(#.*)?", line.text):
            yield Setting(found[1], found[2] or "on", line)


class Limits(Reader):
    program = "pam_limits"
    places = ("/etc/security/limits.",)

    def read(self, source: Source) -> Iterable[Setting]:
        stacks = _stacks(source)
        source.paths.clear()
        paths = ["/etc/security/limits.conf", *source.glob("/etc/security/limits.d/*.conf")]
        found = last_wins(_limits(source.lines(*paths)))
        for service in (name for name in ("sshd", "login") if name in stacks):
            if not any(entry.module == "pam_limits.so" for entry in stacks[service]):
                line, scope = Line(f"{_FOLDER}/{service}"), f"for {service}"
                found += [Setting(s.name, "not applied", line, scope) for s in found if not s.scope]
        return found

    def wanted(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _limits(unplaced(lines)) if not s.scope)
        return [ExpectedSetting(self.program, s.name, s.value, s.name.split()[1]) for s in found]


def _limits(lines: Iterable[Line]) -> Iterator[Setting]:
    """A line for an account or a group beats the one for everybody."""
    for line in lines:
        if found := re.match(r"(\S+)\s+(hard|soft|-)\s+(\w+)\s+([\w-]+)", line.text):
            scope = "" if found[1] == "*" else f"for {found[1]}"
            for kind in ("hard", "soft") if found[2] == "-" else [found[2]]:
                yield Setting(f"{kind} {found[3]}", found[4], line, scope)
