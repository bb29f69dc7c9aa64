"""What the host tells of an undo before it is carried out."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from gemma_forge.protocol.screening import Verbatim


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

    change: Verbatim
    rule_id: Verbatim
    script: Verbatim
    touched: Sequence[Verbatim]  # its files under /etc, as the record lists them


class Obstacle(NamedTuple):
    """Something that keeps one fix from being taken back whole."""

    change: Verbatim
    script: Verbatim  # its digest; empty where the change does not say which fix it was
    kind: Kind
    subject: Verbatim  # a path, or the name of a package or module
    detail: Sequence[Verbatim] = ()


class Effects(NamedTuple):
    """What taking one fix back would change."""

    change: Verbatim
    script: Verbatim
    files: Sequence[Verbatim]
    removes: Sequence[Verbatim]  # packages
    installs: Sequence[Verbatim]
    runtime: Sequence[Verbatim]  # units, sysctls, mounts and the firewall
    rebuilds: Sequence[Verbatim]  # what a manager makes anew, such as the SELinux policy
