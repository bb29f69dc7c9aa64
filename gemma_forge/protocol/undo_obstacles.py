"""What the host tells of an undo before it is carried out."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple


class Kind(str, enum.Enum):
    LINES = "lines"  # the fix's own lines were edited; the detail is a copy as the fix left it
    MADE = "made"  # a file that the fix made was changed
    FILE = "file"  # it cannot be merged; the detail is a copy from before the fix, if there is one
    ACCESS = "access"  # the detail is the owner, the group and the mode from before the fix
    NEEDED = "needed"  # a package; the detail is the packages that require it
    MODULE = "module"  # an SELinux module was replaced; the detail is its priority
    BROUGHT = "brought"  # the fix's package brought a file that is in conflict
    USED = "used"  # a package; the detail is the held rules whose fixes need it


class HeldFix(NamedTuple):
    """A fix that was to go, and stays whole because of a conflict."""

    change: str
    rule_id: str
    script: str
    touched: Sequence[str]  # its files under /etc, as the record lists them


class Obstacle(NamedTuple):
    """Something that keeps one fix from being taken back whole."""

    change: str
    script: str  # its digest; empty where the change does not say which fix it was
    kind: Kind
    subject: str  # a path, or the name of a package or module
    detail: Sequence[str] = ()


class Effects(NamedTuple):
    """What taking one fix back would change."""

    change: str
    script: str
    files: Sequence[str]
    removes: Sequence[str]  # packages
    installs: Sequence[str]
    runtime: Sequence[str]  # units, sysctls, mounts and the firewall
    rebuilds: Sequence[str]  # what a manager makes anew, such as the SELinux policy
