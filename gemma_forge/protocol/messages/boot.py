"""Requests that reboot the host under an open checkpoint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from gemma_forge.protocol.link import SLOW_SECONDS, Request


@dataclass(frozen=True)
class GuardBoot(Request[Optional[str]]):
    """Make the next boot a trial, which returns to the last good entry unless it is confirmed.

    The reply says why the boot cannot be guarded, or is None if the guard is armed.
    """

    answer_seconds = SLOW_SECONDS

    seconds: int  # the trial boot's deadline


@dataclass(frozen=True)
class WhyNoBootGuard(Request[Optional[str]]):
    """Tell why this host's way of booting cannot be guarded. The reply is None if it can."""


@dataclass(frozen=True)
class IsRelabelDue(Request[bool]):
    """Tell whether the next boot relabels all files for SELinux, which may take hours."""


@dataclass(frozen=True)
class RebootHost(Request[None]):
    """Start a reboot. The connection may be lost before the reply arrives."""


@dataclass(frozen=True)
class RebootToGoodEntry(Request[None]):
    """Leave a trial boot: restore the fixes' files, and reboot into the last good entry.

    The checkpoint stays open. `RestoreCheckpoint` must finish the restore after that boot.
    """

    answer_seconds = SLOW_SECONDS
    changes_host = True
