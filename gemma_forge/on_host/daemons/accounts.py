"""Local accounts and groups. No hash leaves this module."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from gemma_forge.on_host.daemons.reader import Line, Reader, Setting, Source

NO_LOGIN = ("/nologin", "/false")


class Account(NamedTuple):
    name: str
    uid: str
    home: str
    shell: str
    password: str  # "none", "locked", or "set" and a mark that changes with it
    ageing: str
    groups: list[str]

    @property
    def has_password(self) -> bool:
        return self.password != "locked"


def local_accounts(source: Source) -> list[Account]:
    shadow = {row[0]: row for row in _rows(source, "/etc/shadow", 9)}
    groups = _rows(source, "/etc/group", 4)
    found = []
    for name, word, uid, gid, _, home, shell in _rows(source, "/etc/passwd", 7):
        secret = shadow.get(name, [name, word])
        own = [g[0] for g in groups if g[2] == gid or name in g[3].split(",")]
        ageing = ":".join(secret[3:8])
        found.append(Account(name, uid, home, shell, _password(secret[1]), ageing, own))
    return found


def _rows(source: Source, path: str, width: int) -> list[list[str]]:
    return [row for line in source.text(path).splitlines() if len(row := line.split(":")) == width]


def _password(hashed: str) -> str:
    if hashed[:1] in ("!", "*", "x", ""):
        return "locked" if hashed else "none"
    return f"set ({hashlib.sha256(hashed.encode(errors='replace')).hexdigest()[:4]})"


class Accounts(Reader):
    program = "accounts"
    places = (
        "/etc/passwd",
        "/etc/shadow",
        "/etc/group",
        "/etc/gshadow",
        "/etc/subuid",
        "/etc/subgid",
    )

    def read(self, source: Source) -> Iterable[Setting]:
        source.paths.update(self.places)
        passwd, shadow, group = map(Line, self.places[:3])
        for row in _rows(source, group.path, 4):
            yield Setting(f"group {row[0]}", f"gid {row[2]}", group)
        for account in local_accounts(source):
            scope = f"of {account.name}"
            yield Setting(f"account {account.name}", f"uid {account.uid}", passwd, grants=True)
            yield Setting("home", account.home, passwd, scope)
            yield Setting("ageing", account.ageing, shadow, scope)
            if not account.shell.endswith(NO_LOGIN):
                yield Setting("login shell", account.shell, passwd, scope, grants=True)
            if account.has_password:
                yield Setting("password", account.password, shadow, scope, grants=True)
            for name in account.groups:
                yield Setting(f"membership in {name}", "", group, scope, grants=True)
