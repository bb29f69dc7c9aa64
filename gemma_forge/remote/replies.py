"""What the target's helper answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from gemma_forge.on_host.inspection.in_force import PendingReload
from gemma_forge.protocol.fix import FixSource
from gemma_forge.remote.diffs import FileDiff


@dataclass(frozen=True)
class SideEffect:
    text: str  # goes on from "the fix"
    is_forbidden: bool
    where: str = ""


@dataclass(frozen=True)
class Completed:
    status: int
    stdout: str
    stderr: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    touched: tuple[str, ...] = ()  # files under /etc, for a fix
    diffs: tuple[FileDiff, ...] = ()  # a fix's own edits
    side_effects: tuple[SideEffect, ...] = ()
    unloaded: tuple[PendingReload, ...] = ()  # settings that a daemon has yet to read

    @property
    def output(self) -> str:
        return "\n".join(filter(None, (self.stdout.strip(), self.stderr.strip())))


@dataclass(frozen=True)
class RuleLines:
    """Of one file, what rules have a bearing on."""

    access: str  # mode, owner and group, or where a link leads
    lines: tuple[str, ...] = ()
    # Lines of a private file were withheld. Saved plans hold a digest of the repr.
    is_partial: bool = field(default=False, repr=False)

    @classmethod
    def of(cls, reply: Mapping[str, Any], redact: Callable[[str], str]) -> "RuleLines":
        lines = tuple(redact("\n".join(reply["lines"])).splitlines())
        return cls(reply["access"], lines, reply.get("is_partial", False))


class SiteFacts(BaseModel, frozen=True):
    name_servers: list[str] = []
    time_servers: list[str] = []
    log_servers: list[str] = []
    root_mail: list[str] = []
    accounts: list[str] = []
    system_accounts: list[str] = []  # that packages declare in sysusers.d
    listeners: dict[str, str] = {}  # programs, by port


class Capacity(BaseModel, frozen=True):
    cores: int
    spare_bytes: int


class Readiness(BaseModel, frozen=True):
    needed_bytes: int  # for a checkpoint
    free_bytes: int
    fault: str | None  # why what a fix writes could not be followed


@dataclass(frozen=True)
class Notice:
    """A path on which a restore met what may be someone else's work."""

    path: str
    reason: str
    copy: str | None  # on the host: the version that is no longer in place
    left: bool  # the fix's edit, or a part of it, is still there


class Differences(BaseModel, frozen=True):
    """What the open change's fixes did."""

    files: tuple[str, ...] = ()
    installed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    started: tuple[str, ...] = ()
    stopped: tuple[str, ...] = ()
    sysctls: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    firewall: tuple[str, ...] = ()
    network: tuple[str, ...] = ()

    @property
    def may_cut_off(self) -> bool:
        return bool(self.firewall or self.network)


class FutureFaults(BaseModel, frozen=True):
    """What would go wrong later, by probe, and a digest of how each service starts."""

    faults: dict[str, list[str]] = {}
    starts: dict[str, str] = {}
    proved: list[str] = []  # services that a fix has started in that way


@dataclass(frozen=True)
class KeptFix:
    """A fix of a kept change, as the host's store has it."""

    change: int
    rule_ids: tuple[str, ...]
    script: str
    unloaded: tuple[PendingReload, ...] = ()  # its settings that a daemon had yet to read
    # It is the same fix whether or not its source was stored with it.
    source: FixSource = field(default=FixSource.UNKNOWN, compare=False)


class ChangeMetadata(BaseModel, frozen=True):
    """Stored on the host with a kept change, so that any controller can take it back."""

    run_id: str
    boot: str
    fixes: tuple[KeptFix, ...] = ()  # none for a reboot


class Kept(BaseModel, frozen=True):
    name: str
    label: ChangeMetadata
    paths: frozenset[str]
    knows_each_fix: bool = True  # format 1 does not say which fix of a batch wrote what


@dataclass(frozen=True)
class Share:
    """What an undo takes back of one kept change."""

    fixes: tuple[int, ...] | None = None  # their places in its label; None: all of it
    # For format 1, from the record: the files under /etc of all its fixes, and of these alone.
    touched: tuple[str, ...] | None = None
    paths: tuple[str, ...] | None = None
    staying_paths: tuple[str, ...] | None = None  # or those of the other fixes: all else goes


class ClaimAnswer(BaseModel, frozen=True):
    access: Literal["mine", "busy", "settling"]
    change_open: bool
    unrestored: bool
    watched: bool
    boot: str
    restoring: bool = False  # the open change is partly taken back
    trial_boot: bool = False  # the boot guard can still go back from this boot


@dataclass(frozen=True)
class FoundLine:
    path: str
    number: int
    text: str
    is_private: bool = False  # not everyone may read its file
