"""Local accounts and groups, as settings. No password hash leaves this module."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.daemons.common.reader import Line, Reader, Setting, Source
from gemma_forge.on_host.system import accounts

NO_LOGIN = ("/nologin", "/false")
ACCOUNT, MEMBERSHIP = "account", "membership in"  # topics of settings
NO_PASSWORD = "none"


class LocalAccount(NamedTuple):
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


def local_accounts(source: Source) -> list[LocalAccount]:
    """List the accounts of /etc/passwd, with what /etc/shadow and /etc/group say of them."""
    shadow = accounts.parse_shadow(source.text(accounts.SHADOW))
    groups = accounts.parse_group(source.text(accounts.GROUP))
    found = []
    for name, user in accounts.parse_passwd(source.text(accounts.PASSWD)).items():
        entry = shadow.get(name)
        password = _password(entry.password if entry else user.password)
        own = [group.name for group in groups if group.gid == user.gid or name in group.members]
        ageing = _ageing(entry) if entry else ""
        found.append(
            LocalAccount(name, str(user.uid), user.home, user.shell, password, ageing, own)
        )
    return found


def _ageing(entry: accounts.ShadowEntry) -> str:
    """Return the limits on the age of the password and the account, as /etc/shadow writes them."""
    days = (entry.min_days, entry.max_days, entry.warn_days, entry.inactive_days, entry.expires)
    return ":".join("" if number is None else str(number) for number in days)


def _password(hashed: str) -> str:
    """Describe a password without its hash."""
    if hashed[:1] in ("!", "*", "x", ""):
        return "locked" if hashed else NO_PASSWORD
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
        for row in accounts.parse_group(source.text(group.path)):
            yield Setting(f"group {row.name}", f"gid {row.gid}", group)
        for account in local_accounts(source):
            scope = f"of {account.name}"
            itself = Setting.about(ACCOUNT, [account.name], f"uid {account.uid}", passwd)
            yield itself._replace(grants=True)
            yield Setting("home", account.home, passwd, scope)
            yield Setting("ageing", account.ageing, shadow, scope)
            if not account.shell.endswith(NO_LOGIN):
                yield Setting("login shell", account.shell, passwd, scope, grants=True)
            if account.has_password:
                yield Setting("password", account.password, shadow, scope, grants=True)
            for name in account.groups:
                yield Setting.about(MEMBERSHIP, [name], "", group)._replace(
                    scope=scope, grants=True
                )


DAEMON = Daemon("accounts", readers=(Accounts(),))
