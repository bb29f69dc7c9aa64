"""PAM: which modules a login really passes, and the options of pwquality, faillock and limits."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import (
    MOST_DEPTH,
    Line,
    Reader,
    Setting,
    Source,
    last_wins,
    unplaced,
)
from gemma_forge.on_host.system import files
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.rule_spec import ExpectedSetting

_FOLDER = "/etc/pam.d"
_ENTRY = re.compile(r"-?(\w+)\s+(\[.*?\]|\w+)\s+(\S+)\s*([^#]*)")
# Each service, and the shared file that is meant to serve it.
_SERVICES = {"sshd": "password-auth", "login": "system-auth", "passwd": "system-auth", "su": "su"}
_ENDS_THE_STACK = ("pam_unix.so", "pam_permit.so")
_USED = "used"
_CHECKED_FILES = ("sshd", "sudo", "login", "su", "passwd", "crond", "system-auth", "password-auth")
_SOUND_LINE = re.compile(
    r"(?P<optional>-)?(auth|account|password|session)\s+"
    r"(?P<control>required|requisite|sufficient|optional|include|substack|\[[^\]]*\])\s+"
    r"(?P<module>\S+)",
    re.IGNORECASE,
)


class _StackEntry(NamedTuple):
    kind: str
    control: str
    module: str
    arguments: list[str]
    line: Line
    is_in_substack: bool = False  # then a success ends only that


def _stack(source: Source, name: str, kind: str = "", depth: int = 0) -> Iterator[_StackEntry]:
    """Yield the modules of a PAM file in their order, following its includes."""
    for line in source.lines(os.path.join(_FOLDER, name)):
        found = _ENTRY.match(line.text)
        if not found or kind not in ("", found[1].lower()):
            continue
        if found[2] not in ("include", "substack"):
            yield _StackEntry(
                found[1].lower(), found[2], os.path.basename(found[3]), found[4].split(), line
            )
        elif depth < MOST_DEPTH:
            for entry in _stack(source, found[3], found[1].lower(), depth + 1):
                yield entry._replace(is_in_substack=entry.is_in_substack or found[2] == "substack")


def _kind_for(service: str) -> str:
    """Return the one kind of line that matters for a service, or nothing if all do."""
    return "password" if service == "passwd" else ""


def _stacks(source: Source) -> dict[str, list[_StackEntry]]:
    """Return the stack of each installed service that people log in through."""
    installed = (name for name in _SERVICES if source.exists(f"{_FOLDER}/{name}"))
    return {n: list(_stack(source, n, _kind_for(n))) for n in installed}


class Pam(Reader):
    """Reads which modules each service really passes."""

    program = "PAM"
    places = (_FOLDER,)
    knows_every_line = False
    forbiddable = ("nullok",)

    def read(self, source: Source) -> Iterable[Setting]:
        for service, stack in _stacks(source).items():
            meant = list(_stack(source, _SERVICES[service], _kind_for(service)))
            for entry in {entry.module: entry for entry in reversed(meant)}.values():
                yield _use_of(entry, service, stack)
            for entry in (entry for entry in stack if "nullok" in entry.arguments):
                yield Setting("nullok", "", entry.line, f"for {service}", grants=True)

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        modules = dict.fromkeys(re.findall(r"\bpam_\w+\.so", " ".join(lines)))
        services = [name for name, shared in _SERVICES.items() if f"{_FOLDER}/{shared}" in paths]
        return [
            ExpectedSetting(self.program, f"{m} in {s}", _USED, m)
            for m in modules
            for s in services
        ]


def _use_of(meant: _StackEntry, service: str, stack: Sequence[_StackEntry]) -> Setting:
    """Tell whether a service reaches a module that its shared file has for it."""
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
    """Reads the options of one module. Its arguments in a stack override its own files."""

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

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _options(unplaced(lines)) if s.value != "on" or "_" in s.name)
        return [ExpectedSetting(self.program, s.name, s.value, s.name) for s in found]


def _options(lines: Iterable[Line]) -> Iterator[Setting]:
    for line in lines:
        if found := re.fullmatch(r"(\w+)(?:(?:\s*=\s*|\s+)([^#]*?))?\s*(#.*)?", line.text):
            yield Setting(found[1], found[2] or "on", line)


class Limits(Reader):
    program = "pam_limits"
    places = ("/etc/security/limits.",)
    exceptions = ("soft",)  # one line may set both the hard limit and the soft one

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

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        found = (s for s in _limits(unplaced(lines)) if not s.scope)
        return [ExpectedSetting(self.program, s.name, s.value, s.name.split()[1]) for s in found]


def _limits(lines: Iterable[Line]) -> Iterator[Setting]:
    """Yield the limits of these lines. A line for an account or a group has that as its scope."""
    for line in lines:
        if found := re.match(r"(\S+)\s+(hard|soft|-)\s+(\w+)\s+([\w-]+)", line.text):
            scope = "" if found[1] == "*" else f"for {found[1]}"
            for kind in ("hard", "soft") if found[2] == "-" else [found[2]]:
                yield Setting(f"{kind} {found[3]}", found[4], line, scope, topic=kind)


def stack_faults(folder: str, service: str) -> Iterator[str | Fault]:
    """Yield what is wrong with a PAM file.

    The probes that log in would not notice: a key skips the `auth` lines, and no probe changes a
    password.
    """
    lines = files.text_of(f"{folder}/{service}").replace("\\\n", " ").splitlines()
    refused = False
    for line in filter(None, (line.split("#")[0].strip() for line in lines)):
        if line.startswith("@include"):
            continue
        if not (parsed := _SOUND_LINE.match(line)):
            yield Fault(f"PAM cannot read a line of {service}", quote=line)
            continue
        module = parsed["module"]
        if parsed["control"] in ("include", "substack"):
            present = os.path.exists(os.path.join(folder, module))
        else:
            places = ("/usr/lib64/security", "/usr/lib/*/security")
            present = any(glob.glob(os.path.join(place, module)) for place in places)
        if not (present or parsed["optional"] or parsed["control"] == "optional"):
            yield f"PAM's {service} needs {module}, which is missing"
        if line.startswith(("auth", "-auth")):
            if refused and module in ("pam_sss.so", "pam_krb5.so", "pam_winbind.so"):
                yield f"PAM's {service} refuses directory users before it reaches {module}"
            refused |= module == "pam_deny.so" or "authfail" in line.split()


DAEMON = Daemon(
    "PAM",
    readers=(
        Pam(),
        Limits(),
        PamOptions("faillock", "/etc/security/faillock.conf"),
        PamOptions(
            "pwquality", "/etc/security/pwquality.conf.d/*.conf", "/etc/security/pwquality.conf"
        ),
    ),
    file_formats=(
        FileFormat(
            (f"{_FOLDER}/*",),
            lists="-?(auth|account|password|session)",
            inline=True,
            is_ordered=True,
            line=r"-?(auth|account|password|session)\s+(\w+|\[.*\])\s+\S+.*|@include \S+",
        ),
        FileFormat(
            ("/etc/security/limits.conf", "/etc/security/limits.d/*"),
            option="{name} {value}",
            lists=r"\S+",
            line=r"\S+\s+(hard|soft|-)\s+\w+\s+\S+",
        ),
        FileFormat(("/etc/security/*.conf",), option="{name} = {value}"),
    ),
    login_faults=lambda: [f for name in _CHECKED_FILES for f in stack_faults(_FOLDER, name)],
)
