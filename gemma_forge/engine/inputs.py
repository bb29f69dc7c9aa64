"""What a trial is given: the fixes, what is known of the rules, and its ways to reach a host.

A run builds these from its worklist and its record. The Ansible role builds them from plan.json
and from a scan of its own host.
"""

from __future__ import annotations

import enum
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from gemma_forge.engine.prober import Prober
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload
from gemma_forge.protocol.messages.offenders import Offender, Offenders
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec


@dataclass(frozen=True)
class RuleInfo:
    """What is true of a rule on every host. plan.json stores it."""

    id: str
    spec: RuleSpec = field(default_factory=RuleSpec)
    stig_ids: tuple[str, ...] = ()
    group: str | None = None  # the content's group that holds it, if that is known
    described_paths: tuple[str, ...] = ()  # the paths that its description names
    files: tuple[str, ...] = ()  # the paths that its description or its vendor fix names
    is_of_benchmark: bool = False  # it is a check of DISA's benchmark, not of the content
    fix_needs_reboot: bool = False
    is_slow_to_check: bool = False  # so it is scanned only for a change that is meant to fix it
    asks_systemd: bool = False  # its check looks at units, and not at files


@dataclass(frozen=True)
class KnownRule:
    """A rule, and how it stands on one host just before a change."""

    info: RuleInfo
    result: Result = Result.NOT_SELECTED  # FAIL also while its setting is not in force
    enforcement: Enforcement | None = None  # if the scanner passes it, and a reader can tell
    is_held: bool = False  # a waiver or an undo wants it to stay as it is
    exceptions: tuple[str, ...] = ()  # the accounts and paths that a waiver excepts
    offenders: tuple[Offender, ...] = ()  # listed only if it has exceptions
    kept_script: str = ""  # of an earlier fix for it that the host still has
    kept_files: tuple[str, ...] = ()  # the files which that fix wrote
    undone_by: tuple[str, ...] = ()  # the rules of the latest change that made its fix fail again


@dataclass(frozen=True)
class TrialFix:
    """A fix, with what decides which of its side effects are allowed."""

    fix: Fix
    spec: RuleSpec | None  # what its rules ask for; without it, side effects are not looked for
    accepted: tuple[str, ...] = ()  # places at which a person has accepted a side effect
    is_wanted_anyway: bool = False  # the site names its rules under `fix_anyway`
    is_sandboxed: bool = False  # see `RunFix`


@dataclass(frozen=True)
class TrialInputs:
    """One change to try. It is either a batch of ready fixes or one script of the Worker's."""

    fixes: Sequence[TrialFix]
    rules: Mapping[str, KnownRule]  # the fixes' rules, and all others that the change may affect
    unloaded: Sequence[PendingReload] = ()  # settings of earlier fixes that a daemon has not read
    fix_seconds: float | None = None  # the time limit of one fix; None for its source's default
    holds_harmful_fix: bool = False  # known from an earlier trial, so all probes follow each fix


class ScanFailedError(Exception):
    """The scanner gave no results. The message says why."""


class RuleScanner(Protocol):
    """Scans a few rules on the host of a trial."""

    @property
    def content_files(self) -> Collection[str]:
        """The paths on the host of the content that it scans with."""

    async def scan(self, rule_ids: Sequence[str]) -> Results:
        """Return the rules' results, or raise `ScanFailedError`."""

    async def offenders(self, rule_ids: Sequence[str]) -> Offenders:
        """List what makes these rules fail. A rule whose check cannot tell is left out."""

    async def fails_on_live_state_only(self, rule_id: str) -> bool:
        """Tell whether the rule's files are right, so that a reboot will make it pass."""


@dataclass(frozen=True)
class TrialHost:
    """The host of a trial, and the instruments that look at it."""

    link: Link
    scanner: RuleScanner
    prober: Prober
    # Goes back to the open checkpoint, or raises. Over SSH that may include logging in again.
    restore: Callable[[], Awaitable[None]]


class TrialWork(enum.Enum):
    """The kinds of work that a trial spends its time on."""

    CHECKPOINT = enum.auto()
    FIX = enum.auto()
    MEASUREMENT = enum.auto()
    PROBE = enum.auto()
    RESTORE = enum.auto()


class TrialListener(Protocol):
    """Is told what a trial is doing. It has no say in the outcome."""

    def note(self, text: str) -> None:
        """Take a sentence for the person who follows the work."""

    def timed(self, work: TrialWork) -> AbstractContextManager[object]:
        """Return a context in which the trial does that work."""
