"""Read the local accounts and groups from /etc/passwd, /etc/shadow and /etc/group.

The parsers read these files as glibc does, because that decides who can log in. Comments and blank
lines are skipped, the last fields of a line may be missing, and the first line for a name counts.
"""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gemma_forge.on_host.system import files

PASSWD = "/etc/passwd"
SHADOW = "/etc/shadow"
GROUP = "/etc/group"
LASTLOG = "/var/log/lastlog"
_KEY_FILES = re.compile(r"(?im)^\s*AuthorizedKeysFile[\s=]+(.+)$")
_USUAL_KEY_FILES = (".ssh/authorized_keys", ".ssh/authorized_keys2")
# One account's record in it: a time, a terminal and a host. On ARM the time has 64 bits.
_LAST_LOGIN = struct.Struct("=q288x" if platform.machine() == "aarch64" else "=I288x")


@dataclass(frozen=True)
class User:
    """One line of /etc/passwd."""

    name: str
    password: str = field(repr=False)  # nearly always "x", which refers to /etc/shadow
    uid: int
    gid: int
    home: str
    shell: str


@dataclass(frozen=True)
class ShadowEntry:
    """One line of /etc/shadow. A date is a number of days since 1970. None is an empty field."""

    name: str
    password: str = field(repr=False)  # the hash, which must reach no log
    last_change: int | None  # 0 forces a new password at the next login
    min_days: int | None
    max_days: int | None
    warn_days: int | None
    inactive_days: int | None
    expires: int | None


@dataclass(frozen=True)
class Group:
    """One line of /etc/group."""

    name: str
    gid: int
    members: tuple[str, ...]  # without the users whose primary group this is


def users() -> dict[str, User]:
    return parse_passwd(files.text_of(PASSWD))


def shadow() -> dict[str, ShadowEntry]:
    return parse_shadow(files.text_of(SHADOW))


def last_login(uid: int) -> int:
    """Return when the account last logged in, in seconds since 1970, or 0 if it never has."""
    with contextlib.suppress(OSError, struct.error), open(LASTLOG, "rb") as file:
        file.seek(uid * _LAST_LOGIN.size)
        return int(_LAST_LOGIN.unpack(file.read(_LAST_LOGIN.size))[0])
    return 0


def key_file_patterns() -> list[str]:
    """List sshd's `AuthorizedKeysFile` settings, and its default."""
    paths = ["/etc/ssh/sshd_config", *glob.glob("/etc/ssh/sshd_config.d/*.conf")]
    named = (value for path in paths for value in _KEY_FILES.findall(files.text_of(path)))
    return [*(word.strip('"') for value in named for word in value.split()), *_USUAL_KEY_FILES]


def key_files(patterns: Iterable[str], name: str, uid: int, home: str) -> list[str]:
    """Return the files that exist, of those that sshd's `AuthorizedKeysFile` gives an account."""
    tokens = {"%h": home, "%u": name, "%U": str(uid), "%%": "%"}
    paths = (re.sub("%.", lambda token: tokens.get(token[0], ""), one) for one in patterns)
    return list(filter(os.path.isfile, dict.fromkeys(os.path.join(home, path) for path in paths)))


def parse_passwd(text: str) -> dict[str, User]:
    """Return the users by name, in the order of the file."""
    found: dict[str, User] = {}
    for name, password, uid, gid, _, home, shell in _rows(text, least=4, width=7):
        if uid.isdecimal() and gid.isdecimal():
            found.setdefault(name, User(name, password, int(uid), int(gid), home, shell))
    return found


def parse_shadow(text: str) -> dict[str, ShadowEntry]:
    """Return the entries by the name of their user."""
    found: dict[str, ShadowEntry] = {}
    for name, password, *days, _ in _rows(text, least=5, width=9):
        numbers = [int(value) if value.isdecimal() else None for value in days]
        found.setdefault(name, ShadowEntry(name, password, *numbers))
    return found


def parse_group(text: str) -> list[Group]:
    """Return every line, since a large group may be split over several lines of one name."""
    found = []
    for name, _, gid, listed in _rows(text, least=3, width=4):
        if gid.isdecimal():
            members = (member.strip() for member in listed.split(","))
            found.append(Group(name, int(gid), tuple(filter(None, members))))
    return found


def _rows(text: str, *, least: int, width: int) -> Iterator[list[str]]:
    """Yield each line that has at least `least` fields, padded with empty ones to `width`."""
    for line in text.split("\n"):
        fields = line.lstrip().split(":", width - 1)
        if len(fields) >= least and not fields[0].startswith("#"):
            yield fields + [""] * (width - len(fields))
