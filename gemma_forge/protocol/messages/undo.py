"""Requests about kept changes: list them, preview their undo, and undo them."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gemma_forge.protocol.link import SLOW_SECONDS, Request
from gemma_forge.protocol.messages.changes import ChangeMetadata
from gemma_forge.protocol.screening import Verbatim


@dataclass(frozen=True)
class Kept:
    """A kept change, as the host lists it for the controller: without its steps and its delta.

    Fetched scans store it, so its field names must stay.
    """

    name: Verbatim  # in the store
    label: ChangeMetadata
    paths: frozenset[Verbatim] = frozenset()  # the files that it edited
    knows_each_fix: bool = True  # the store's format 1 does not say which fix wrote what


@dataclass(frozen=True)
class ListTakenBack(Request[tuple[Verbatim, ...]]):
    """List the rules whose fixes a person has undone on the host, from whichever controller."""


@dataclass(frozen=True)
class ListKept(Request[tuple[Kept, ...]]):
    """List the kept changes, oldest first."""

    answer_seconds = SLOW_SECONDS


@dataclass(frozen=True)
class Format1Hints:
    """What the record knows of a change in the store's format 1, which lacks who wrote what."""

    touched: tuple[str, ...] | None = None  # the files under /etc of all its fixes
    paths: tuple[str, ...] | None = None  # those of the fixes that are undone
    staying_paths: tuple[str, ...] | None = None  # or those of the others: all else is undone


@dataclass(frozen=True)
class UndoSelection:
    """The part of one kept change that is to be undone."""

    fixes: tuple[int, ...] | None = None  # their positions in its label; None for the whole change
    format1: Format1Hints | None = None


class ObstacleKind(str, enum.Enum):
    """Why a fix cannot be undone. Each comment ends with what the obstacle's `detail` holds."""

    LINES = "lines"  # the fix's own lines were edited: a copy of the file as the fix left it
    MADE = "made"  # a file that the fix made was changed: nothing
    FILE = "file"  # a file cannot be merged: a copy from before the fix, if there is one
    ACCESS = "access"  # a file's owner or mode was changed: both as they were before the fix
    NEEDED = "needed"  # the fix's package is required by others: those packages
    MODULE = "module"  # the fix's SELinux module was replaced: its priority
    BROUGHT = "brought"  # the fix's package brought a file that is in conflict: nothing
    USED = "used"  # held fixes need the fix's package: their rules


class Obstacle(NamedTuple):
    """Something that keeps one fix from being undone completely."""

    change: Verbatim  # the kept change's name
    # The digest of the fix's script, not its text. Empty if the change does not say which fix.
    script: Verbatim
    kind: ObstacleKind
    subject: Verbatim  # a path, or the name of a package or module
    detail: Sequence[Verbatim] = ()


class Effects(NamedTuple):
    """What undoing one fix would change."""

    change: Verbatim
    script: Verbatim  # a digest, as in `Obstacle`
    files: Sequence[Verbatim]
    removes: Sequence[Verbatim]  # packages
    installs: Sequence[Verbatim]
    runtime: Sequence[Verbatim]  # units, sysctls, mounts and the firewall
    rebuilds: Sequence[Verbatim]  # what a program generates again, such as the SELinux policy


class HeldFix(NamedTuple):
    """A fix that was to be undone, and stays in place because of a conflict."""

    change: str
    rule_id: str
    script: str  # its text
    touched: Sequence[str]  # its files under /etc, as the record lists them


@dataclass(frozen=True)
class UndoPreview:
    """What an undo would do, and what is in its way."""

    obstacles: Sequence[Obstacle] = ()
    effects: Sequence[Effects] = ()
    # By path or package: why it stays although its fix is undone.
    leftovers: Mapping[Verbatim, str] = field(default_factory=dict)
    # By the name of what may be someone else's work: what becomes of it.
    in_doubt: Mapping[Verbatim, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PreviewUndo(Request[UndoPreview]):
    """Tell what `UndoFixes` would do. It changes nothing, and needs no claim."""

    answer_seconds = SLOW_SECONDS

    selections: Mapping[str, UndoSelection]  # by the kept change's name
    held: Sequence[HeldFix] = ()
    app_data: Sequence[str] = ()  # as in `ClaimHost`
    content: Sequence[str] = ()


@dataclass(frozen=True)
class UndoResult:
    """How an undo ended. It is complete if there is no conflict and nothing is left."""

    conflicts: tuple[Verbatim, ...] = ()  # each obstacle's subject; if any, nothing was undone
    left: tuple[Verbatim, ...] = ()  # what is still different from before the fixes
    # For each rebuild that `left` names: the error that its program printed.
    errors: Mapping[Verbatim, str] = field(default_factory=dict)


@dataclass(frozen=True)
class UndoFixes(Request[UndoResult]):
    """Undo kept fixes, as the first step of the open change. That is then kept or restored."""

    answer_seconds = SLOW_SECONDS
    changes_host = True

    selections: Mapping[str, UndoSelection]  # by the kept change's name
