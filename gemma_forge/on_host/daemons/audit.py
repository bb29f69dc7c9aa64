"""auditd: its rules in the order in which they are loaded, and what would stop it at a boot.

The first rule that fits an event counts.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.boot import entries
from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import (
    Line,
    Reader,
    Setting,
    Source,
    last_wins,
    option,
    unplaced,
)
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.loaded_audit import LoadedAudit
from gemma_forge.protocol.rule_spec import ExpectedSetting

_AUDITED = "audited"
_EXCEPTION = "exception"  # the topic of a rule that drops events
_FULL_DISK_BYTES = 50 << 20  # with less room than this, a disk counts as full
_TURNED_OFF = {"audit=0", "audit=off"}
_CONTROL = re.compile(r"(-[befr]|--[a-z_-]+)(?:\s+(\d+))?")
_COMMAND = re.compile(r"^-[-bcDefimqrt]|(?:^|\s)-[aAdwW]")


class _AuditRule(NamedTuple):
    line: Line
    actions: set[str]  # with its list: always, exit
    calls: set[str]
    fields: set[str]  # without its key

    @classmethod
    def of(cls, line: Line) -> _AuditRule:
        argv = line.text.split()
        actions = ",".join([*option(argv, "-a"), *option(argv, "-A")]) or "always,exit"
        fields = {f for f in (*option(argv, "-F"), *option(argv, "-C")) if f[:4] != "key="}
        fields |= {f"path={path}" for path in option(argv, "-w")}
        fields |= {f"perm={kinds}" for kinds in option(argv, "-p")}
        calls = set(",".join(option(argv, "-S")).split(",")) - {"", "all"}
        return cls(line, set(actions.split(",")), calls, fields)

    @property
    def paths(self) -> list[str]:
        named = (field.partition("=") for field in self.fields)
        return [value.rstrip("/") or "/" for name, _, value in named if name in ("path", "dir")]

    def missing_folder(self, source: Source) -> str | None:
        """Return a folder that the rule watches and that does not exist, if there is one.

        The kernel refuses such a rule, and auditctl then loads none of the later ones.
        """
        is_tree = any(field.startswith("dir=") for field in self.fields)
        folders = self.paths if is_tree else map(os.path.dirname, self.paths)
        return next(filter(source.lacks_folder, folders), None)

    @property
    def subjects(self) -> list[str]:
        """Return what the rule is about: its paths, or else its system calls."""
        return self.paths or sorted(self.calls)

    def hides(self, other: _AuditRule, subject: str) -> bool:
        """Tell whether this rule drops every event of a subject that the other would record."""
        if "exclude" in self.actions:
            return self.fields == {"msgtype=SYSCALL"}
        if "never" not in self.actions or not self.actions & {"task", "exit"}:
            return False
        folders = {f for f in self.fields if f.startswith("dir=")}
        is_inside = all(files.is_within(subject, f[4:].rstrip("/") or "/") for f in folders)
        fits_call = not self.calls or subject in self.calls
        return is_inside and fits_call and self.fields - folders <= other.fields


class Audit(Reader):
    program = "audit"
    places = ("/etc/audit/rules.d", "/etc/audit/audit.rules")
    exceptions = (_EXCEPTION,)
    own_values = (_AUDITED,)

    def read(self, source: Source) -> Iterable[Setting]:
        unit = source.text("/usr/lib/systemd/system/auditd.service")
        paths = sorted(source.glob("/etc/audit/rules.d/*.rules"), key=files.as_version)
        is_merged = not re.search(r"^ExecStartPost=.*auditctl", unit, re.MULTILINE)
        lines = list(source.lines(*(paths if is_merged else self.places[1:])))
        return last_wins(_unless_refused(setting, source) for setting in _settings(lines))

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        for setting in _settings(unplaced(lines)):
            # Several rules audit one system call, each with filters of its own. Each of them
            # wants it for every architecture.
            filters = (word for word in setting.scope.split() if not word.startswith("arch="))
            yield ExpectedSetting(
                self.program, setting.name, setting.value, setting.name, scope=" ".join(filters)
            )

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        loaded = LoadedAudit.read()
        if not loaded.controls and _TURNED_OFF.isdisjoint(entries.running_options()):
            return {}  # in a container, the kernel does not answer
        rules = loaded.rules if loaded.controls.get("-e") != "0" else ()
        settings = sorted(_settings(unplaced(rules)), key=lambda one: one.value == _AUDITED)
        known = {setting.name: setting.value for setting in settings} | loaded.controls
        told = (name for name in names if name in known or not name.startswith(("-", _EXCEPTION)))
        return {name: known.get(name, "not audited") for name in told}

    def is_loaded_by(self, line: str, name: str) -> bool:
        return bool(re.search(r"augenrules\s+--load|auditctl\s+-R|auditd\s+restart", line))

    def instance(self) -> str:
        loaded = LoadedAudit.read()
        return hashlib.sha256(repr(loaded).encode()).hexdigest() if loaded.controls else ""


def loading_faults(source: Source) -> list[str]:
    """List the lines at which auditctl would stop loading the rules.

    One kind is a rule that is split over two lines, which still passes the scanner's patterns.
    """
    lines = list(source.lines(*source.glob("/etc/audit/rules.d/*.rules")))
    broken = {line.path for line in lines if not _COMMAND.search(line.text)}
    missing = set(filter(None, (_AuditRule.of(line).missing_folder(source) for line in lines)))
    return [
        *(f"auditctl would fail on a line of {path}" for path in sorted(broken)),
        *(f"auditctl would fail on a rule for {one}, which is missing" for one in sorted(missing)),
    ]


def _unless_refused(setting: Setting, source: Source) -> Setting:
    if setting.name[:1] == "/" and (folder := _AuditRule.of(setting.line).missing_folder(source)):
        return setting._replace(value=f"refused by the kernel, since {folder} is missing")
    return setting


def _settings(lines: Sequence[Line]) -> Iterator[Setting]:
    """Yield a setting for each control line, and for each path or system call of each rule."""
    rules: list[_AuditRule] = []
    for line in lines:
        if control := _CONTROL.fullmatch(line.text):
            yield Setting(control[1], control[2] or "on", line)
        elif re.match(r"-[aAw]\s", line.text):
            rules.insert(0 if line.text[1] == "A" else len(rules), _AuditRule.of(line))
    dropping = [(n, rule) for n, rule in enumerate(rules) if rule.actions & {"never", "exclude"}]
    for place, rule in enumerate(rules):
        scope = f"for {' '.join(sorted(rule.fields))}" if rule.fields else ""
        if rule.actions & {"never", "exclude"}:
            yield Setting.about(_EXCEPTION, rule.subjects, "", rule.line)._replace(scope=scope)
            continue
        earlier = [other for n, other in dropping if n < place or "exit" not in other.actions]
        for subject in rule.subjects:
            hider = next((other for other in earlier if other.hides(rule, subject)), None)
            value = "not audited" if hider else _AUDITED
            yield Setting(subject, value, (hider or rule).line, scope)


def log_file() -> str:
    return _auditd_conf().get("log_file", "/var/log/audit/audit.log")


def _auditd_conf() -> dict[str, str]:
    """Read auditd's own options, each of which is a line `name = value`."""
    return dict(re.findall(r"(?m)^(\w+)\s*=\s*(\S+)", files.text_of("/etc/audit/auditd.conf")))


def _disk_space_faults() -> Iterator[str]:
    """Yield the limits on free space with which auditd would halt the host or not start."""
    as_written = _auditd_conf()
    settings = {name: value.lower() for name, value in as_written.items()}
    folder = os.path.dirname(as_written.get("log_file", "/var/log/audit/audit.log"))
    if not os.path.isdir(folder):
        return
    disk, limits = shutil.disk_usage(folder), {"disk_full": _FULL_DISK_BYTES / 1.5}
    for name in ("space_left", "admin_space_left"):
        if limit := re.fullmatch(r"(\d+)(%?)", settings.get(name, "")):
            limits[name] = int(limit[1]) * (disk.total / 100 if limit[2] else 1 << 20)
    for name, size in limits.items():
        if settings.get(f"{name}_action") in ("single", "halt") and disk.free < 1.5 * size:
            yield f"auditd would soon stop the host: {folder} is near its {name}"
    # If either is a percentage, auditd only logs that their order is wrong.
    first, last = settings.get("space_left", ""), settings.get("admin_space_left", "")
    if first.isdecimal() and last.isdecimal() and int(last) >= int(first):
        yield "auditd would not start, since its admin_space_left is not below its space_left"


DAEMON = Daemon(
    "auditd",
    readers=(Audit(),),
    file_formats=(
        FileFormat(
            ("/etc/audit/rules.d/*", "/etc/audit/audit.rules"),
            option="{name} {value}",
            lists="-[aAw].*",
            before=r"^[ \t]*-e[ \t]+2",  # that line locks the rules
            line=r"(?!.*arch=[A-Z])(-[aAw] \S+( -[SFCkp] \S+)+|-[befr] \d+|-[Dci]|--[\w-]+( \d+)?)",
            mode="600",
        ),
        FileFormat(
            ("/etc/audit/auditd.conf", "/etc/audit/plugins.d/*"),
            option="{name} = {value}",
            line=r"\w+ = \S.*",
            mode="640",
        ),
    ),
    boot_faults=lambda: [*loading_faults(Source()), *_disk_space_faults()],
    # On RHEL its unit refuses to be stopped or restarted by systemctl. systemd sends the signals,
    # since SELinux may not let `auditctl --signal` do so.
    own_commands={
        verb: ("systemctl", "kill", "--kill-who=main", f"--signal={signal}", "auditd.service")
        for verb, signal in (("stop", "TERM"), ("try-restart", "HUP"), ("reload", "HUP"))
    },
)
