"""sudo: its defaults, and what each account and group may run, from sudo's own parser."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.daemons.accounts import LocalAccount, local_accounts
from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import (
    MOST_DEPTH,
    Line,
    NoAnswerError,
    Reader,
    Setting,
    Source,
    last_wins,
    never_read,
    unplaced,
)
from gemma_forge.protocol.rule_spec import ExpectedSetting

_MAIN = "/etc/sudoers"
_COMMENT = r"#(?!include|\d)"
_BUILT_IN = {"targetpw": "off", "rootpw": "off", "runaspw": "off", "timestamp_timeout": "5"}
_EVERYTHING = "run ALL as ALL"
_JSON_STRING = r'"(?:\\.|[^"\\])*"'
_JSON_TOKEN = re.compile(
    rf"(?P<pair>{_JSON_STRING}\s*:\s*{_JSON_STRING})|{_JSON_STRING}"
    r'|(?P<empty_array>\[\s*\](?=\s*"))|(?P<bracket>[][{}])'
)

Json = dict[str, Any]


class Right(NamedTuple):
    """One command that an account or a group may run as one target account."""

    who: str
    command: str
    target: str
    needs_password: bool
    line: Line

    @property
    def name(self) -> str:
        return f"run {self.command} as {self.target}"


class Sudo(Reader):
    program = "sudo"
    places = (_MAIN,)
    forbiddable = ("NOPASSWD", "!authenticate")

    def read(self, source: Source) -> Iterable[Setting]:
        lines = list(_walk(source, _MAIN, 0))
        policy = read_policy(source)
        defaults = [Setting(name, value) for name, value in _BUILT_IN.items()]
        defaults = last_wins([*defaults, *_defaults(policy, lines)])
        rights = list(_rights(policy, lines))
        asks = not any(setting.key == ("!authenticate", "") for setting in defaults)
        free = (r for r in rights if not r.needs_password)
        return [
            *defaults,
            *(
                Setting("NOPASSWD", "", r.line, f"for {r.who} to {r.name}", grants=True)
                for r in free
            ),
            *_by_holder(rights, local_accounts(source), asks_for_passwords=asks),
            *never_read(_written_defaults(source.lines(*source.unread(f"{_MAIN}.d/*")))),
        ]

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        for setting in _written_defaults(unplaced(lines)):
            yield ExpectedSetting(self.program, setting.name, setting.value, setting.name)


def rights(source: Source) -> list[Right]:
    """List all rights of the policy. Raise NoAnswerError if sudo's parser gives none."""
    return list(_rights(read_policy(source), list(_walk(source, _MAIN, 0))))


def read_policy(source: Source) -> Json:
    """Return the whole policy as sudo's parser gives it. Raise NoAnswerError if it gives none."""
    printed = source.ask("cvtsudoers", "-f", "json", "-e", _MAIN)
    try:
        # Not strict, because sudo leaves most control characters in a string unescaped.
        policy: Json = json.loads(_as_valid_json(printed), strict=False)
    except ValueError as error:
        raise NoAnswerError from error
    return policy


def _as_valid_json(printed: str) -> str:
    """Mend the invalid JSON that cvtsudoers prints before sudo 1.9.16.

    For a line with ROLE= and TYPE=, and in some releases CWD= or CHROOT=, it puts `"name": "value"`
    directly into an array. Some releases also leave out the comma after an empty array.
    """
    open_brackets: list[str] = []

    def mended(token: re.Match[str]) -> str:
        if token["empty_array"]:
            return "[],"
        if token["bracket"] in ("[", "{"):
            open_brackets.append(token[0])
        elif token["bracket"]:
            del open_brackets[-1:]
        elif token["pair"] and open_brackets[-1:] == ["["]:
            return f"{{{token[0]}}}"
        return token[0]

    return _JSON_TOKEN.sub(mended, printed)


def _walk(source: Source, path: str, depth: int) -> Iterator[Line]:
    """Yield the lines of a sudoers file and of those that it includes.

    In a folder, sudo skips names that hold a dot or end in a tilde.
    """
    for line in source.lines(path, comment=_COMMENT):
        if not (include := re.fullmatch(r'[#@]include(dir)?\s+"?(.+?)"?', line.text)):
            yield line
        elif depth < MOST_DEPTH:
            named = os.path.join(os.path.dirname(path), include[2])
            listed = (p for p in source.glob(f"{named}/*") if not re.search(r"\.[^/]*$|~$", p))
            for included in listed if include[1] else [named]:
                yield from _walk(source, included, depth + 1)


def _written_defaults(lines: Iterable[Line]) -> Iterator[Setting]:
    for line in lines:
        if found := re.fullmatch(r"Defaults\s+(!?)(\w+)(?:\s*=\s*([\w.-]+))?", line.text):
            yield Setting(found[2], found[3] or ("off" if found[1] else "on"), line)


def _line_with(lines: Sequence[Line], *patterns: str) -> Line:
    """Guess which line made a setting, since sudo's parser does not tell.

    An earlier pattern weighs more than all later ones. Among equal lines the last wins.
    """
    return max(
        reversed(lines),
        key=lambda line: [bool(re.search(pattern, line.text)) for pattern in patterns],
        default=Line(_MAIN),
    )


def _names(members: Iterable[Json]) -> list[str]:
    """Spell users, groups or commands as sudoers does."""
    signs = {"usergroup": "%", "usergid": "%#", "userid": "#", "netgroup": "+"}
    found = []
    for member in members:
        kind, name = next((k, v) for k, v in member.items() if k != "negated" and "sha" not in k)
        negation = "!" if member.get("negated") else ""
        found.append(f"{negation}{signs.get(kind, '')}{name}")
    return found


def _defaults(policy: Json, lines: Sequence[Line]) -> Iterator[Setting]:
    for entry in policy.get("Defaults", ()):
        bound = _names(entry.get("Binding", ()))
        scope = f"for {', '.join(bound)}" if bound else ""
        for options in entry["Options"]:
            name, value = next((k, v) for k, v in options.items() if k != "operation")
            binding = r"^Defaults[:@>!]" if bound else r"^Defaults\s"
            line = _line_with(lines, rf"^Defaults.*\b{name}\b", binding)
            if isinstance(value, list):
                yield from (
                    Setting(f"{name} {v}", options["operation"], line, scope) for v in value
                )
            elif name == "authenticate":
                if not value:
                    yield Setting(f"!{name}", "", line, scope, grants=True)
            else:
                yield Setting(name, {True: "on", False: "off"}.get(value, value), line, scope)


def _rights(policy: Json, lines: Sequence[Line]) -> Iterator[Right]:
    rules = [line for line in lines if not re.match(r"Defaults|\w+_Alias\s", line.text)]
    for entry in policy.get("User_Specs", ()):
        for spec in entry["Cmnd_Specs"]:
            is_free = {"authenticate": False} in spec.get("Options", ())
            targets = _names(spec.get("runasusers", ())) or ["root"]
            for who in _names(entry["User_List"]):
                for command in _names(spec["Commands"]):
                    tag = "NOPASSWD" if is_free else "^(?!.*NOPASSWD)"
                    named = rf"^[^=]*(?<![\w%]){re.escape(who)}\b"
                    line = _line_with(rules, named, tag, re.escape(command))
                    yield from (Right(who, command, t, not is_free, line) for t in targets)


def _by_holder(
    rights: Sequence[Right], accounts: Sequence[LocalAccount], *, asks_for_passwords: bool
) -> Iterator[Setting]:
    """Yield what each account and group may run.

    A right that asks for a password is of no use to an account that has none.
    """
    holders = {right.who: ({right.who}, True) for right in rights}
    for account in accounts:
        names = {account.name, f"#{account.uid}", "ALL", *(f"%{g}" for g in account.groups)}
        can_answer = account.has_password or account.uid == "0" or not asks_for_passwords
        holders[account.name] = (names, can_answer)
    for holder, (names, can_answer) in holders.items():
        own = {right.name: right for right in rights if right.who in names}
        usable = {n for n, right in own.items() if can_answer or not right.needs_password}
        for name, right in own.items():
            if name == _EVERYTHING or _EVERYTHING not in usable:
                value = "allowed" if name in usable else f"useless, since {holder} has no password"
                scope, is_usable = f"for {holder}", name in usable
                yield Setting(name, value, right.line, scope, grants=True, is_usable=is_usable)


DAEMON = Daemon(
    "sudo",
    readers=(Sudo(),),
    file_formats=(
        FileFormat(
            (_MAIN, f"{_MAIN}.d/*"),
            option="Defaults {name}={value}",
            lists="Defaults|%.*",
            inline=True,
            check="visudo -cf",
            mode="440",
        ),
    ),
    config_test=("visudo", "-c", "-f", _MAIN),  # with -f, visudo judges as sudo does
)
