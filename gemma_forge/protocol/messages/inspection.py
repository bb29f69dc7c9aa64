"""Requests that read the host's settings and files. None of them changes anything."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gemma_forge.protocol.link import QUICK_SECONDS, SLOW_SECONDS, Request
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.rule_spec import ExpectedSetting
from gemma_forge.protocol.screening import Lines, Name, Verbatim
from gemma_forge.protocol.workloads import Origin

MOST_FOUND_LINES = 2000

# A setting that a running daemon has yet to read: the program, the setting's name, and an id of
# the process that lacks it. The record and the host's store keep these.
PendingReload = tuple[Verbatim, Verbatim, Verbatim]


class SettingStatus(str, enum.Enum):
    """Whether a program uses a rule's setting. The worst comes first."""

    OVERRIDDEN = "overridden"
    NEEDS_RESTART = "needs restart"
    IN_FORCE = "in force"


@dataclass(frozen=True)
class Enforcement:
    """The status of one rule's setting, and why. The record and fetched scans store it."""

    force: SettingStatus
    reason: str
    # If it is overridden: the lines that `reason` names, first the one that wins. Older releases
    # did not store them, so they take no part in comparisons.
    places: tuple[Place, ...] = field(default=(), compare=False, repr=False)

    def rank(self) -> int:
        """Return a number that is lowest for the worst status."""
        return list(SettingStatus).index(self.force)


@dataclass(frozen=True)
class CheckEnforcement(Request[Mapping[Verbatim, Enforcement]]):
    """Tell by rule whether its program uses its settings. A rule that is unclear is left out."""

    answer_seconds = SLOW_SECONDS

    expected: Mapping[str, Sequence[ExpectedSetting]]  # by rule
    unloaded: Sequence[PendingReload] = ()


@dataclass(frozen=True)
class RuleLines:
    """What matters to the rules in one file. The record and fetched scans store it.

    Saved plans hold a digest of its repr, so the class's name and its repr must not change.
    """

    access: Verbatim  # mode, owner and group, or where a link leads
    lines: Lines = ()
    is_partial: bool = field(default=False, repr=False)  # lines of a private file were withheld


@dataclass(frozen=True)
class ReadRuleLines(Request[Mapping[Verbatim, RuleLines]]):
    """Return by path the lines of settings files that contain one of the rules' words."""

    answer_seconds = SLOW_SECONDS

    words_by_place: Mapping[str, Sequence[str]]  # a place is how a path begins


@dataclass(frozen=True)
class FindUnreadableLines(Request[Mapping[Verbatim, tuple[Place, ...]]]):
    """Return by path the lines that are not UTF-8, and so keep the scanner from reading a file."""

    paths: Sequence[str]


@dataclass(frozen=True)
class SiteFacts:
    """What the host has today for each thing that a site file decides."""

    name_servers: Sequence[Name] = ()
    time_servers: Sequence[Name] = ()
    log_servers: Sequence[Name] = ()
    root_mail: Sequence[Name] = ()
    accounts: Sequence[Name] = ()
    system_accounts: Sequence[Name] = ()  # those that packages declare in sysusers.d
    listeners: Mapping[Name, Name] = field(default_factory=dict)  # programs, by port


@dataclass(frozen=True)
class ReadSiteFacts(Request[SiteFacts]):
    """Read what `init` proposes for the site file."""

    answer_seconds = 3 * QUICK_SECONDS


@dataclass(frozen=True)
class ListUnpackagedFiles(Request[tuple[Name, ...]]):
    """List the code that services and jobs need and that no package has installed."""

    answer_seconds = SLOW_SECONDS

    app_units: Sequence[str] = ()


@dataclass(frozen=True)
class FindUnreachable(Request[tuple[Name, ...]]):
    """Try to reach servers from the host. The reply names each that fails, with the reason."""

    answer_seconds = 3 * QUICK_SECONDS

    servers: Sequence[tuple[str, int, str]]  # each is a host, a port, and `tcp` or `ntp`


Topic = Literal["file", "unit", "package", "journal", "ports"]


@dataclass(frozen=True)
class FileText:
    """A text file's lines, without its prose comments."""

    path: Verbatim
    lines: Lines
    is_private: bool = False  # not everyone may read it, so the Worker sees only its rules' lines


@dataclass(frozen=True)
class Inspected:
    """What an inspection found. The controller words it for the Worker."""

    output: str  # what the command printed; for a text file, its line in `ls -l`
    file: FileText | None = None
    reachable: str = ""  # for the ports: the same, without those that only this host can reach


@dataclass(frozen=True)
class Inspect(Request[Inspected]):
    """Show a file, a folder, a unit, a package, the end of a unit's journal, or the open ports."""

    topic: Topic
    name: str


@dataclass(frozen=True)
class FoundLine:
    """One line that a search found."""

    path: str
    number: int
    text: str
    is_private: bool = False  # not everyone may read its file

    @property
    def place(self) -> Place:
        return Place(self.path, self.number)


@dataclass(frozen=True)
class Search(Request[tuple[FoundLine, ...]]):
    """Find the lines that contain the words, in a file or under a folder, in any case.

    Comments, empty lines and files of secrets are skipped. At most `MOST_FOUND_LINES` come back.
    """

    path: str
    words: str


@dataclass(frozen=True)
class WorkloadSource:
    """What a workload runs, and as whom. In a private line, only the public words are left."""

    accounts: tuple[Name, ...] = ()
    lines: tuple[FoundLine, ...] = ()


@dataclass(frozen=True)
class ReadWorkloadSource(Request[WorkloadSource]):
    """Read a workload's cron line or unit, and the site's own scripts that it calls."""

    origin: Origin
