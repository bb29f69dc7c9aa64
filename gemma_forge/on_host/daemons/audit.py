"""Audit rules, in the order in which they are loaded. The first rule that fits an event counts."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.boot import entries
from gemma_forge.on_host.daemons.reader import (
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
_TURNED_OFF = {"audit=0", "audit=off"}
_CONTROL = re.compile(r"(-[befr]|--[a-z_-]+)(?:\s+(\d+))?")
_COMMAND = re.compile(r"^-[-bcDefimqrt]|(?:^|\s)-[aAdwW]")


class _Rule(NamedTuple):
    line: Line
    actions: set[str]  # with its list: always, exit
    calls: set[str]
    fields: set[str]  # without its key

    @classmethod
    def of(cls, line: Line) -> _Rule:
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
        """The kernel refuses a rule on it, and auditctl then loads none of the later ones."""
        is_tree = any(field.startswith("dir=") for field in self.fields)
        folders = self.paths if is_tree else map(os.path.dirname, self.paths)
        return next(filter(source.lacks_folder, folders), None)

    @property
    def subjects(self) -> list[str]:
        return self.paths or sorted(self.calls)

    def hides(self, other: _Rule, subject: str) -> bool:
        """Whether this rule drops every event of that subject which the other would record."""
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

    def read(self, source: Source) -> Iterable[Setting]:
        unit = source.text("/usr/lib/systemd/system/auditd.service")
        paths = sorted(source.glob("/etc/audit/rules.d/*.rules"), key=files.as_version)
        is_merged = not re.search(r"^ExecStartPost=.*auditctl", unit, re.MULTILINE)
        lines = list(source.lines(*(paths if is_merged else self.places[1:])))
        return last_wins(_unless_refused(setting, source) for setting in _settings(lines))

    def wanted(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        for setting in _settings(unplaced(lines)):
            yield ExpectedSetting(self.program, setting.name, setting.value, setting.name)

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        loaded = LoadedAudit.read()
        if not loaded.controls and _TURNED_OFF.isdisjoint(entries.running_options()):
            return {}  # a container is not told
        rules = loaded.rules if loaded.controls.get("-e") != "0" else ()
        settings = sorted(_settings(unplaced(rules)), key=lambda one: one.value == _AUDITED)
        known = {setting.name: setting.value for setting in settings} | loaded.controls
        told = (name for name in names if name in known or not name.startswith(("-", "exception")))
        return {name: known.get(name, "not audited") for name in told}

    def instance(self) -> str:
        loaded = LoadedAudit.read()
        return hashlib.sha256(repr(loaded).encode()).hexdigest() if loaded.controls else ""


def loading_faults(source: Source) -> list[str]:
    """What auditctl would stop at. A rule that is split over lines passes the checks' patterns."""
    lines = list(source.lines(*source.glob("/etc/audit/rules.d/*.rules")))
    broken = {line.path for line in lines if not _COMMAND.search(line.text)}
    missing = set(filter(None, (_Rule.of(line).missing_folder(source) for line in lines)))
    return [
        *(f"auditctl would fail on a line of {path}" for path in sorted(broken)),
        *(f"auditctl would fail on a rule for {one}, which is missing" for one in sorted(missing)),
    ]


def _unless_refused(setting: Setting, source: Source) -> Setting:
    if setting.name[:1] == "/" and (folder := _Rule.of(setting.line).missing_folder(source)):
        return setting._replace(value=f"refused by the kernel, since {folder} is missing")
    return setting


def _settings(lines: Sequence[Line]) -> Iterator[Setting]:
    rules: list[_Rule] = []
    for line in lines:
        if control := _CONTROL.fullmatch(line.text):
            yield Setting(control[1], control[2] or "on", line)
        elif re.match(r"-[aAw]\s", line.text):
            rules.insert(0 if line.text[1] == "A" else len(rules), _Rule.of(line))
    dropping = [(n, rule) for n, rule in enumerate(rules) if rule.actions & {"never", "exclude"}]
    for place, rule in enumerate(rules):
        scope = f"for {' '.join(sorted(rule.fields))}" if rule.fields else ""
        if rule.actions & {"never", "exclude"}:
            yield Setting(f"exception {' '.join(rule.subjects)}".strip(), "", rule.line, scope)
            continue
        earlier = [other for n, other in dropping if n < place or "exit" not in other.actions]
        for subject in rule.subjects:
            hider = next((other for other in earlier if other.hides(rule, subject)), None)
            value = "not audited" if hider else _AUDITED
            yield Setting(subject, value, (hider or rule).line, scope)
