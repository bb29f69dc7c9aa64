"""Requests that make a change: take a checkpoint, run fixes, look at them, then keep or restore."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import QUICK_SECONDS, SLOW_SECONDS, Request
from gemma_forge.protocol.messages.inspection import PendingReload
from gemma_forge.protocol.messages.session import Printed
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.screening import Name, Verbatim

PACKAGED_FIX_SECONDS = 600  # building the AIDE database is the slowest
SCRIPT_SECONDS = 120


@dataclass(frozen=True)
class TakeCheckpoint(Request[None]):
    """Open a change, and arm the watchdog that restores it if the claim's lease runs out."""

    answer_seconds = SLOW_SECONDS

    # Before a reboot: the kept changes that it puts on trial. A restore removes those too.
    reboot_after: Sequence[str] = ()


@dataclass(frozen=True)
class FileVersion:
    """One side of a `ChangedFile`."""

    access: Verbatim  # mode, owner and group
    text: str | None  # None if it is not to be shown


@dataclass(frozen=True)
class ChangedFile:
    """A file before and after a fix. The controller makes the diff, after it has redacted both."""

    path: Verbatim
    old: FileVersion | None  # None if there was no such file
    new: FileVersion | None
    is_private: bool = False  # not everyone may read it, before the fix or after


@dataclass(frozen=True)
class SideEffect:
    """Something that a fix did beyond what its rule asks for. The record stores it."""

    text: str  # completes a sentence that begins with "the fix"
    is_forbidden: bool  # the fix cannot be kept unless a person accepts this
    # A path, a line's place or a name, without any of a file's text. A rollout's plan.json
    # accepts a side effect by this text, so it is only ever compared as a whole.
    where: str = ""
    places: tuple[Place, ...] = ()  # the lines that `text` names
    ends_use: bool = False  # it takes away what the host is using. `text` then quotes no file.
    takes_sites_lines: bool = False  # it names lines or a file of the site's that had to give way


@dataclass(frozen=True)
class FixResult(Printed):
    """How one fix's script ended, and what it did."""

    touched: tuple[Verbatim, ...] = ()  # the files under /etc that it wrote
    changed_files: tuple[ChangedFile, ...] = ()
    side_effects: tuple[SideEffect, ...] = ()
    unloaded: tuple[PendingReload, ...] = ()  # settings that a daemon has yet to read
    has_run: bool = True  # False if the script plainly ends something that the host uses
    moves_packages: bool = False  # it installed or removed one, whose files are among its own


@dataclass(frozen=True)
class RunFix(Request[FixResult]):
    """Run a fix's script under the open checkpoint, and trace what it writes."""

    changes_host = True

    script: str
    source: FixSource
    spec: RuleSpec | None = None  # side effects are looked for only if this is given
    seconds: float | None = None  # None for the default of its source
    # Files to put beside the script, by name. The controller's `Host.ask` fills this in.
    secret_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Judge the fix against the host's evidence of use. A script that plainly ends a use is not run.
    guards_uses: bool = False
    # End the script when it tries what no restore could take back; see `tracing/sandbox.py`.
    is_sandboxed: bool = False
    hides_secrets: bool = False  # in place of that: it cannot read jobs and files with secrets

    @property
    def script_seconds(self) -> float:
        """How long the script may run."""
        return self.seconds or (PACKAGED_FIX_SECONDS if self.source.is_packaged else SCRIPT_SECONDS)

    def time_limit(self) -> float:
        return self.script_seconds + 3 * QUICK_SECONDS


@dataclass(frozen=True)
class Differences:
    """What the open change's fixes did, by name. The record stores it."""

    files: tuple[Verbatim, ...] = ()
    installed: tuple[Verbatim, ...] = ()
    removed: tuple[Verbatim, ...] = ()
    started: tuple[Verbatim, ...] = ()
    stopped: tuple[Verbatim, ...] = ()
    sysctls: tuple[Verbatim, ...] = ()
    mounts: tuple[Verbatim, ...] = ()
    firewall: tuple[Verbatim, ...] = ()
    network: tuple[Verbatim, ...] = ()

    def __iter__(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield each kind of difference, such as `installed`, with its names."""
        return iter(vars(self).items())

    @property
    def may_cut_off(self) -> bool:
        """Whether the change may have cut the host's app off from the network."""
        return bool(self.firewall or self.network)


@dataclass(frozen=True)
class ReadDifferences(Request[Differences]):
    """List what the fixes did. Whatever changes after this counts as someone else's work."""

    answer_seconds = SLOW_SECONDS


@dataclass(frozen=True)
class ReadChangedFiles(Request[tuple[ChangedFile, ...]]):
    """Return these files as they were at the checkpoint and as they are now."""

    paths: Sequence[str]


@dataclass(frozen=True)
class ReadProposedFiles(Request[tuple[ChangedFile, ...]]):
    """Return both versions of the files that the open change wrote, for a person who must judge it.

    They may lie anywhere. Of a private one, only public words and those of the script are left.
    """

    script: str
    first: Sequence[str] = ()  # paths that must be among them, if there are too many for all


@dataclass(frozen=True)
class RestoreFixes(Request[bool]):
    """Restore what some fixes of the open change wrote, and leave the other fixes in place.

    The reply is False if they cannot be separated. Then only `RestoreCheckpoint` removes them.
    """

    answer_seconds = SLOW_SECONDS
    changes_host = True

    scripts: Sequence[str]


@dataclass(frozen=True)
class RestoreCheckpoint(Request[tuple[Verbatim, ...]]):
    """Go back to the checkpoint, if one is open, and verify that.

    The reply names what is still different. Unless it is empty, the checkpoint stays open.
    """

    answer_seconds = SLOW_SECONDS
    changes_host = True


@dataclass(frozen=True)
class KeptFix:
    """One fix of a kept change. The host's store and fetched scans store it."""

    change: int
    rule_ids: tuple[Verbatim, ...]
    script: Verbatim
    unloaded: tuple[PendingReload, ...] = ()  # its settings that a daemon had yet to read
    # Older releases did not store the source, so it takes no part in comparisons.
    source: FixSource = field(default=FixSource.UNKNOWN, compare=False)


@dataclass(frozen=True)
class ChangeMetadata:
    """The label that the host stores with a kept change, so that any controller can undo it."""

    run_id: Verbatim
    boot: Verbatim
    fixes: tuple[KeptFix, ...] = ()  # none for a reboot


@dataclass(frozen=True)
class KeepChange(Request[None]):
    """Close the checkpoint. The fixes that the labels list can be undone later."""

    answer_seconds = SLOW_SECONDS

    # Only an undo that applies other fixes again has more than one.
    labels: Sequence[ChangeMetadata] = ()
    undone: Sequence[str] = ()  # for an undo, its rules; the Ansible role then leaves them alone


@dataclass(frozen=True)
class Notice:
    """A path on which a restore met what may be someone else's work. Both sides store it."""

    path: Name
    reason: str
    copy: Name | None  # where the host keeps the version that is no longer in place
    left: bool  # the fix's edit, or a part of it, is still there


@dataclass(frozen=True)
class ListNotices(Request[tuple[Notice, ...]]):
    """List the notices that no controller has reported yet."""


@dataclass(frozen=True)
class ForgetNotices(Request[None]):
    """Delete the notices, once the controller has recorded them."""
