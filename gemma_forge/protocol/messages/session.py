"""Requests that begin a session: claim the host, learn which one it is, and run plain commands."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.link import QUICK_SECONDS, SLOW_SECONDS, Request
from gemma_forge.protocol.screening import Name, Verbatim

_LONGEST_UPTIME = 1e10


class Access(str, enum.Enum):
    """Who holds the claim on the host."""

    MINE = "mine"
    BUSY = "busy"  # another run that is alive
    SETTLING = "settling"  # a run that has gone silent, the watchdog, or a shutdown


@dataclass(frozen=True)
class ClaimAnswer:
    """Whether the claim was granted, and in what state the last holder left the host."""

    access: Access
    boot: Verbatim  # the kernel's id for this boot
    change_open: bool = False
    unrestored: bool = False  # a restore has failed, or this release cannot carry it out
    watched: bool = False  # the watchdog is running
    restoring: bool = False  # the open change is partly restored
    trial_boot: bool = False  # the boot guard can still go back from this boot


@dataclass(frozen=True)
class ClaimHost(Request[ClaimAnswer]):
    """Try to become the only process that may change the host. Waits for a boot to finish."""

    answer_seconds = 600
    changes_host = True

    lease: float  # seconds of silence after which the watchdog restores an open change
    app_data: Sequence[str] = ()  # folders that a restore leaves alone
    content: Sequence[str] = ()  # the scanner's content files, which a restore covers


@dataclass(frozen=True)
class HasOpenChange(Request[bool]):
    """Tell whether any change is open, whoever is to settle it. Needs no claim."""


@dataclass(frozen=True)
class HasUnrestoredChange(Request[bool]):
    """Tell whether a change is open that only a person can settle. Needs no claim."""


@dataclass(frozen=True)
class Asset:
    """What a checklist says of a host beside its name. The record and fetched scans store it."""

    full_name: Name = ""  # with its domain, if it has one
    addresses: tuple[Name, ...] = ()
    hardware_addresses: tuple[Name, ...] = ()


@dataclass(frozen=True)
class Identity:
    """Which machine a host is. Fetched scans store it."""

    host_id: Verbatim
    host_name: Verbatim
    # A scan that an older role has fetched lacks the rest.
    cards: tuple[Verbatim, ...] = ()  # digests of the network cards' hardware addresses
    boot: Verbatim = ""
    uptime: float | None = None  # seconds
    asset: Asset = Asset()

    def __post_init__(self) -> None:
        if self.uptime is not None and not 0 <= self.uptime < _LONGEST_UPTIME:
            raise ValueError(f"an uptime of {self.uptime} s is impossible")


@dataclass(frozen=True)
class ReadIdentity(Request[Identity]):
    """Tell which machine this is."""


@dataclass(frozen=True)
class Capacity:
    """The host's processor cores and free memory."""

    cores: int
    spare_bytes: int  # of memory


@dataclass(frozen=True)
class ReadCapacity(Request[Capacity]):
    """Tell how much room the host has for scanners that run side by side."""


@dataclass(frozen=True)
class Readiness:
    """Whether the host has the disk space and the kernel support for a checkpoint."""

    needed_bytes: int  # of disk, for a checkpoint
    free_bytes: int
    fault: str | None  # why a fix's writes could not be traced


@dataclass(frozen=True)
class CheckReadiness(Request[Readiness]):
    """Tell whether a checkpoint could be taken, and a fix's writes could be traced."""

    answer_seconds = SLOW_SECONDS

    app_data: Sequence[str] = ()


@dataclass(frozen=True)
class TryPassword(Request[bool]):
    """Tell whether PAM accepts this password for the account that started the helper."""

    password: str = field(repr=False)


@dataclass(frozen=True)
class Printed:
    """A command's exit status, and the end of what it printed."""

    status: int
    stdout: str = ""
    stderr: str = ""

    @property
    def output(self) -> str:
        return "\n".join(filter(None, (self.stdout.strip(), self.stderr.strip())))


@dataclass(frozen=True)
class Completed(Printed):
    """A finished command, with the files that it was asked to bring back, by name."""

    files: Mapping[Verbatim, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class RunCommands(Request[tuple[Completed, ...]]):
    """Run commands side by side as root, each in a scratch folder of its own. Nothing is traced.

    The next request, or the end of the connection, cancels them.
    """

    argvs: Sequence[Sequence[str]]
    seconds: float
    inputs: Mapping[str, bytes] = field(default_factory=dict)  # files to put in each folder
    outputs: Sequence[str] = ()  # globs for the files to bring back

    def time_limit(self) -> float:
        return self.seconds + QUICK_SECONDS
