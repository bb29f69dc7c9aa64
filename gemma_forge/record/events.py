"""What can happen to a host: one frozen type for each kind of event.

Each field but `actor` and `text` is a key of the stored `data`. A field that a released record may
lack has a default.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from gemma_forge.protocol.health import Probe
from gemma_forge.protocol.messages.changes import Notice
from gemma_forge.protocol.messages.inspection import Enforcement, RuleLines
from gemma_forge.protocol.results import Results
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record.change import Change, Script
from gemma_forge.record.enums import Activity, Actor, Kind, Mode, Status
from gemma_forge.record.scope import Scope
from gemma_forge.site.answers import Answer
from gemma_forge.site.waivers import Waiver


@dataclass(frozen=True, kw_only=True)
class Event:
    kind: ClassVar[Kind]
    actor: Actor = Actor.HARNESS
    text: str = ""  # for people to read; no code looks inside it


@dataclass(frozen=True)
class Recorded:
    """An event, with its place in the record."""

    id: int
    run_id: str
    time: datetime
    event: Event


# A run's beginning and end


@dataclass(frozen=True, kw_only=True)
class OptionsGiven(Event):
    """The first event of a run, and of each resumption."""

    kind = Kind.OPTIONS
    mode: Mode
    target: str = ""
    rules: Sequence[str] = ()
    stig_ids: Sequence[str] = ()
    severities: Sequence[str] = ()
    excluded: Sequence[str] = ()
    vendor_fixes: bool = True
    retry: bool = False
    approve: bool = False
    tries: int | None = None
    drifted: bool = False
    planned: Mapping[str, str] = field(default_factory=dict)  # by rule, its script's digest

    @property
    def scope(self) -> Scope:
        return Scope(self.rules, self.stig_ids, self.severities, self.excluded, self.drifted)


@dataclass(frozen=True, kw_only=True)
class HostIdentified(Event):
    """Which machine the run is on. `machines` tells clones apart by the fields after its name."""

    kind = Kind.HOST
    host_id: str  # a digest of its machine id and its board's UUID
    host_name: str
    runs_on_host: Sequence[str] = ()  # whose changes the host's own store lists
    cards: Sequence[str] = ()  # digests of its network cards' hardware addresses
    boot: str = ""  # the kernel's id for this boot
    booted: datetime | None = None  # by the controller's clock
    seen: datetime | None = None  # for a fetched scan, that is before its run


@dataclass(frozen=True, kw_only=True)
class Retired(Event):
    """A person has taken the host out of the fleet. It is stored with the host's latest run."""

    kind = Kind.RETIRED


@dataclass(frozen=True, kw_only=True)
class WorkStarted(Event):
    kind = Kind.START
    models: Mapping[str, str]  # by role


@dataclass(frozen=True, kw_only=True)
class WorkStopped(Event):
    kind = Kind.STOP


@dataclass(frozen=True, kw_only=True)
class TimeSpent(Event):
    kind = Kind.TIME
    seconds: Mapping[Activity, float]


@dataclass(frozen=True, kw_only=True)
class RunEnded(Event):
    kind = Kind.END
    status: Status
    error: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class OpenRequirement:
    severity: str
    title: str


@dataclass(frozen=True, kw_only=True)
class Standing(Event):
    """The host at a run's end, so that `status` need not read each host's whole history."""

    kind = Kind.STANDING
    scanned: datetime | None = None
    is_changed_since: bool = False
    open: Mapping[str, OpenRequirement] = field(default_factory=dict)  # by STIG ID
    failing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # their STIG IDs, by rule
    drifted: Sequence[str] = ()  # rules
    waivers: Mapping[str, Waiver] = field(default_factory=dict)  # by rule


@dataclass(frozen=True, kw_only=True)
class Note(Event):
    kind = Kind.NOTE
    warning: str | None = None  # the text without its label, if it is a warning
    change: int | None = None


# What is known of the host


@dataclass(frozen=True)
class RuleFacts:
    """What the content says of a rule. From description to demand, only for the profile's."""

    title: str = ""
    severity: str = "unknown"
    stig_ids: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()  # of NIST SP 800-53
    description: str = ""
    values: Mapping[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # that its description or its vendor fix names
    demand: RuleSpec = field(default_factory=RuleSpec)
    rule_numbers: tuple[str, ...] = ()  # DISA's
    check_digest: str = ""


@dataclass(frozen=True, kw_only=True)
class Surveyed(Event):
    """What the next scan is made with, and the fixes that the host's own store lists."""

    kind = Kind.RULES
    rules: Mapping[str, RuleFacts]
    other_runs: Mapping[str, Sequence[str]] | None = None  # rule ids, by run
    host_name: str = ""
    boot: str = ""
    content: str = ""
    content_version: str = ""
    profile: str = ""
    tailoring: str = ""  # in base64
    identity: str = ""  # a digest of all that it scans with, and of the site file
    same_rules: bool = False  # as in the host's last such event, and so not stored again


@dataclass(frozen=True, kw_only=True)
class SiteRead(Event):
    """With no file, only `tailoring` may be set."""

    kind = Kind.SITE
    path: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)  # by key
    origins: Mapping[str, str] = field(default_factory=dict)  # by value, if not the profile
    answers: Sequence[Answer] = ()
    tailoring: str = ""  # what FORGE_TAILORING does


@dataclass(frozen=True, kw_only=True)
class EvidenceCollected(Event):
    """For the requirements that a person reviews: each command, with its output."""

    kind = Kind.EVIDENCE
    by_stig_id: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class WaiversRead(Event):
    kind = Kind.WAIVERS
    rules: Mapping[str, Waiver]
    expired: Mapping[str, Waiver] = field(default_factory=dict)


@dataclass(frozen=True)
class BenchmarkScan:
    results: Results
    name: str
    skips_platform: bool = False


@dataclass(frozen=True, kw_only=True)
class Scanned(Event):
    """A scan of the whole profile."""

    kind = Kind.SCAN
    results: Results  # the scanner's own
    arf: bool = False
    enforcement: Mapping[str, Enforcement] = field(default_factory=dict)  # of rules that it passes
    benchmark: BenchmarkScan | None = None  # `results` has those of its rules that count alone
    files: Mapping[str, RuleLines | None] | None = None  # those that differ from the last scan's
    made: datetime | None = None  # if that was before it was recorded
    assumed: tuple[str, ...] = ()  # rules whose results are those of the scan before


@dataclass(frozen=True, kw_only=True)
class Probed(Event):
    kind = Kind.HEALTH
    probes: tuple[Probe, ...]
    units_down: tuple[str, ...] | None = None  # every failed unit, also those that were forgiven


@dataclass(frozen=True, kw_only=True)
class Recalled(Event):
    """What earlier runs have shown, and counts in this one."""

    kind = Kind.MEMORY
    failures: Mapping[str, Sequence[tuple[str, int]]] = field(default_factory=dict)  # changes' keys
    given_up: Mapping[str, str] = field(default_factory=dict)  # with the reason
    pending_reboot: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class ObstaclesFound(Event):
    """By rule."""

    kind = Kind.OBSTACLES
    blocked: Mapping[str, str] = field(default_factory=dict)  # why its fix could lock us out
    lacks: Mapping[str, str] = field(default_factory=dict)  # an open rule that it builds on
    needs_person: Mapping[str, str] = field(default_factory=dict)  # why no script can close it
    wants_key: Mapping[str, str] = field(default_factory=dict)  # of the site file


@dataclass(frozen=True, kw_only=True)
class CopiesNamed(Event):
    """A restore met what may be someone else's work."""

    kind = Kind.COPY
    copies: Sequence[Notice]


# The conversation with the models


@dataclass(frozen=True)
class Instructions:
    text: str
    source: str  # the file's path, or "default"


@dataclass(frozen=True, kw_only=True)
class InstructionsLoaded(Event):
    kind = Kind.INSTRUCTIONS
    roles: Mapping[str, Instructions]


@dataclass(frozen=True, kw_only=True)
class ModelAsked(Event):
    """Stored as the body alone. Bodies are most of a record, so they are read only on request."""

    kind = Kind.MODEL_REQUEST
    body: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModelReplied(Event):
    kind = Kind.MODEL_REPLY
    reasoning: str
    calls: Sequence[Mapping[str, Any]]  # each with its id, name and arguments
    error: str | None  # why the reply was not used
    prompt_tokens: int
    cached_tokens: int | None
    completion_tokens: int
    reasoning_tokens: int | None = None
    found_in: str | None = None
    cut_off: bool = False
    finish_reason: str | None = None
    raw_text: str | None = None  # what the model wrote, before the server parsed it


@dataclass(frozen=True, kw_only=True)
class ToolCalled(Event):
    kind = Kind.TOOL_CALL
    arguments: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ToolAnswered(Event):
    kind = Kind.TOOL_RESULT
    result: str


@dataclass(frozen=True, kw_only=True)
class ToolRefused(Event):
    kind = Kind.REFUSAL
    result: str


# Decisions and changes


@dataclass(frozen=True, kw_only=True)
class Selected(Event):
    kind = Kind.SELECT
    rules: Sequence[str]
    plan: str


@dataclass(frozen=True, kw_only=True)
class Deferred(Event):
    kind = Kind.DEFER
    rules: Sequence[str]
    reason: str


@dataclass(frozen=True, kw_only=True)
class PersonAnswered(Event):
    kind = Kind.APPROVAL
    change: int | None = None  # the one that a "no" ended
    approved: Sequence[str] = ()  # rules; a "yes" lifts their refusals of earlier runs


@dataclass(frozen=True, kw_only=True)
class Applied(Event):
    kind = Kind.APPLY
    change: int | None = None
    script: Script | None = None


@dataclass(frozen=True, kw_only=True)
class Checked(Event):
    kind = Kind.CHECK
    change: int | None = None


@dataclass(frozen=True, kw_only=True)
class ChangeKept(Event):
    kind = Kind.KEEP
    change: int
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ChangeReverted(Event):
    kind = Kind.REVERT
    change: int | None = None
    changes: Sequence[int] = ()  # kept ones, after a reboot that failed
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ChangeSaved(Event):
    """A change with its evidence and its state. The record keeps only the latest of each."""

    kind = Kind.CHANGE
    change: Change


@dataclass(frozen=True, kw_only=True)
class Rebooting(Event):
    kind = Kind.REBOOT


@dataclass(frozen=True, kw_only=True)
class Booted(Event):
    kind = Kind.BOOT
    boot: str


@dataclass(frozen=True, kw_only=True)
class HarmTraced(Event):
    """These rules' kept fix did harm at the reboot, and was taken back alone."""

    kind = Kind.TRACED
    change: int
    rules: Sequence[str]
    fault: str
    is_cause: bool = True  # False: the search for the cause ended before it was applied again


@dataclass(frozen=True, kw_only=True)
class Undone(Event):
    """An `undo` took back the fixes that `run` had kept for these rules."""

    kind = Kind.UNDO
    run: str
    rules: Sequence[str]


def warning(words: str) -> Note:
    return Note(text=f"Warning: {words}", warning=words)
