"""Requests about kept changes: list them, preview their undo, and undo them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.link import SLOW_SECONDS, Request
from gemma_forge.protocol.messages.changes import ChangeMetadata
from gemma_forge.protocol.screening import Verbatim
from gemma_forge.protocol.undo_obstacles import Effects, HeldFix, Obstacle


@dataclass(frozen=True)
class Kept:
    """A kept change, as the host's store lists it. Fetched scans store it."""

    name: Verbatim  # in the store
    label: ChangeMetadata
    paths: frozenset[Verbatim] = frozenset()  # the files that it edited
    knows_each_fix: bool = True  # the store's format 1 does not say which fix wrote what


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
class Share:
    """The part of one kept change that is to be undone."""

    fixes: tuple[int, ...] | None = None  # their positions in its label; None for the whole change
    format1: Format1Hints | None = None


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

    shares: Mapping[str, Share]  # by the kept change's name
    held: Sequence[HeldFix] = ()
    app_data: Sequence[str] = ()  # as in `ClaimHost`
    content: Sequence[str] = ()


@dataclass(frozen=True)
class UndoResult:
    conflicts: tuple[Verbatim, ...] = ()  # settings edited since; if any, nothing was undone
    left: tuple[Verbatim, ...] = ()  # what is still different from before the fixes


@dataclass(frozen=True)
class UndoFixes(Request[UndoResult]):
    """Undo kept fixes, as the first step of the open change. That is then kept or restored."""

    answer_seconds = SLOW_SECONDS
    changes_host = True

    shares: Mapping[str, Share]  # by the kept change's name
