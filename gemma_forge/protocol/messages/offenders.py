"""Requests for what drift and narrow waivers are about: a rule's offenders, and the inventory."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.link import Request
from gemma_forge.protocol.screening import Name, Verbatim

_DISK_WALK_SECONDS = 3600


@dataclass(frozen=True)
class Offender:
    """An account or a file that makes a rule fail. The record and fetched scans store it.

    A file in an account's home, and an account's line in sudoers, have both fields. Whatever else
    makes a rule fail, such as a missing line, has neither.
    """

    account: Name = ""
    path: Name = ""

    def is_excepted_by(self, exceptions: Collection[str]) -> bool:
        """Tell whether an exception names its account, its path or a folder above that."""
        return any(
            name in (self.account, self.path) or self.path.startswith(f"{name}/")
            for name in exceptions
        )

    def __str__(self) -> str:
        if self.account and self.path:
            return f"{self.path} (of {self.account})"
        return self.path or self.account or "something other than an account or a file"


Offenders = Mapping[Verbatim, tuple[Offender, ...]]  # by rule


def are_all_excepted(offenders: Collection[Offender] | None, exceptions: Collection[str]) -> bool:
    """Tell whether a rule fails, and only for offenders that a waiver excepts."""
    return bool(offenders) and all(one.is_excepted_by(exceptions) for one in offenders or ())


def excepted_among(offenders: Iterable[Offender], exceptions: Collection[str]) -> list[Offender]:
    return [one for one in offenders if one.is_excepted_by(exceptions)]


@dataclass(frozen=True)
class ListOffenders(Request[Offenders]):
    """Run a scan, and list the offenders of each rule that it passes or fails, by short id.

    The command must write `results.xml` and the OVAL results. Those quote files such as
    /etc/shadow, so they stay on the host.
    """

    answer_seconds = _DISK_WALK_SECONDS

    argv: Sequence[str]
    inputs: Mapping[str, bytes] = field(default_factory=dict)  # files that the command reads


class ItemKind(str, enum.Enum):
    ACCOUNT = "account"
    SUDO_RIGHT = "sudo right"
    KEY = "SSH key"
    LISTENING_PORT = "listening port"
    OPENED_PORT = "firewall opening"
    SETUID_FILE = "setuid or setgid file"


@dataclass(frozen=True)
class Item:
    """One way into the host, or to more rights on it. The record and fetched scans store it."""

    kind: ItemKind
    name: Name
    detail: Name = field(default="", compare=False)  # it may change while the item stays the same

    def __str__(self) -> str:
        return f"{self.kind.value} {self.name}" + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class ReadInventory(Request[tuple[Item, ...]]):
    """List the host's accounts, sudo rights, keys, ports and setuid files."""

    answer_seconds = _DISK_WALK_SECONDS
