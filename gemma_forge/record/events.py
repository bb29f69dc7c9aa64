"""What can happen to a host: one frozen type for each kind of event.

Each field but `actor` and `text` is a key of the stored `data`. A field that a released record may
lack has a default.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.health import Probe
from gemma_forge.protocol.messages.changes import Notice
from gemma_forge.protocol.messages.inspection import Enforcement, RuleLines
from gemma_forge.protocol.messages.offenders import Item, Offenders
from gemma_forge.protocol.messages.session import Asset
from gemma_forge.protocol.messages.twin import JOB_SECONDS
from gemma_forge.protocol.results import Results
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.workloads import Workload
from gemma_forge.record.change import Change, Script
from gemma_forge.record.enums import Activity, Actor, Kind, Mode, RunStatus
from gemma_forge.record.scope import Scope
from gemma_forge.record.verdicts import Verdicts
from gemma_forge.scap.content.names import is_spelled_out
from gemma_forge.scap.products.rhel9.stig_ids import other_names
from gemma_forge.site.answers import Answer
from gemma_forge.site.waivers import Waiver


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in a run. `kind` is the name under which its type is stored."""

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
    """A run has begun or was resumed, with these options. It is the first event of either."""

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
    rehearsal: bool | None = None  # None if it fixes nothing, or if its release had no twin
    planned: Mapping[str, str] = field(
        default_factory=dict
    )  # a saved plan's script digests, by rule
    proposal: str = ""  # the name of the proposal that it applies
    max_minutes: float | None = None
    allow_reboot: bool = False
    dry_run: bool = False  # also for `rehearse`; such a run is never stored

    @property
    def scope(self) -> Scope:
        return Scope(self.rules, self.stig_ids, self.severities, self.excluded, self.drifted)

    def starts_afresh(self, rule_id: str) -> bool:
        """Tell whether the user wants the rule tried again, whatever earlier runs found."""
        return self.retry or is_spelled_out(rule_id, self.rules)


@dataclass(frozen=True, kw_only=True)
class HostIdentified(Event):
    """The run has found out which machine it is on.

    Clones share a host id, so `storage.machines` tells them apart by the other fields.
    """

    kind = Kind.HOST
    host_id: str  # a digest of its machine id and its board's UUID
    host_name: str
    runs_on_host: Sequence[str] = ()  # the runs whose changes the host's own store lists
    cards: Sequence[str] = ()  # digests of its network cards' hardware addresses
    boot: str = ""  # the kernel's id for this boot
    booted: datetime | None = None  # by the controller's clock
    asset: Asset = field(default_factory=Asset)
    seen: datetime | None = (
        None  # when the host was looked at; a fetched scan is older than its run
    )


@dataclass(frozen=True, kw_only=True)
class Retired(Event):
    """A person has taken the host out of the fleet. It is stored with the host's latest run."""

    kind = Kind.RETIRED


@dataclass(frozen=True, kw_only=True)
class WorkStarted(Event):
    """The first scan is done, and the agents or the fixed policy begin."""

    kind = Kind.START
    models: Mapping[str, str]  # by role


@dataclass(frozen=True, kw_only=True)
class WorkStopped(Event):
    """The Architect or the fixed policy has declared the work finished."""

    kind = Kind.STOP


@dataclass(frozen=True, kw_only=True)
class TimeSpent(Event):
    """How long the run has spent on each activity."""

    kind = Kind.TIME
    seconds: Mapping[Activity, float]


@dataclass(frozen=True, kw_only=True)
class RunEnded(Event):
    """The run has ended. This is stored in the run's row of the table `runs`."""

    kind = Kind.END
    status: RunStatus
    error: str | None = None
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Standing(Event):
    """How the host stands at a run's end. It saves `status` from reading its whole history."""

    kind = Kind.STANDING
    scanned: datetime | None = None
    is_changed_since: bool = False
    verdicts: Verdicts | None = None  # None if it was never scanned, or by an older release
    answers: Sequence[Answer] = ()
    host_names: Sequence[str] = ()
    marking: str = ""
    failing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # other names, by rule
    added: Sequence[Item] = ()  # to the inventory, and not accepted
    drifted: Sequence[str] = ()  # rules
    check_errors: Mapping[str, str] | None = None  # by rule, why the scanner could not check it
    waivers: Mapping[str, Waiver] = field(default_factory=dict)  # by rule
    exceptions: Sequence[Waiver] = ()  # the failing rules' waivers with exceptions, not joined
    units_down: Sequence[str] | None = None  # at the last probes; None by an older release
    harm: str = ""  # why the host needs a person, if it does
    pending_reboot: Sequence[str] = ()  # rules


@dataclass(frozen=True, kw_only=True)
class Note(Event):
    """A remark or a warning for people."""

    kind = Kind.NOTE
    warning: str | None = None  # the text without its label, if it is a warning
    change: int | None = None
    begins: Activity | None = None  # the long step that it announces


# What is known of the host


@dataclass(frozen=True)
class RuleFacts:
    """What the content says of a rule.

    The fields from `description` to `demand` are filled only for the rules of the profile.
    """

    title: str = ""
    severity: str = "unknown"
    stig_ids: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()  # of NIST SP 800-53
    description: str = ""
    values: Mapping[str, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # that its description or its vendor fix names
    demand: RuleSpec = field(default_factory=RuleSpec)  # the rule's spec, under its stored key
    rule_numbers: tuple[str, ...] = ()  # DISA's numbers for the rule
    check_digest: str = ""
    cis_numbers: tuple[str, ...] = ()
    # The site's part of each value that we complete from the host, such as with system accounts.
    site_parts: Mapping[str, str] = field(default_factory=dict)

    @property
    def other_names(self) -> tuple[str, ...]:
        """Return the STIG IDs and V-numbers by which people may name the rule."""
        return other_names(self.stig_ids, self.rule_numbers)


@dataclass(frozen=True, kw_only=True)
class Surveyed(Event):
    """The setup and the rules of the next scan, and the fixes that the host's store lists."""

    kind = Kind.RULES
    rules: Mapping[str, RuleFacts]
    taken_back: Sequence[str] = ()  # the rules on the host's own list of undone fixes
    other_runs: Mapping[str, Sequence[str]] | None = None  # by run, the rules fixed on the host
    host_name: str = ""
    boot: str = ""
    content: str = ""
    content_version: str = ""
    profile: str = ""
    tailoring: str = ""  # in base64
    identity: str = ""  # a digest of all that it scans with, and of the site file
    same_rules: bool = False  # the rules are those of the last survey, so `rules` is left empty


@dataclass(frozen=True, kw_only=True)
class SiteRead(Event):
    """The site file has been read. If there is none, only `tailoring` may be set."""

    kind = Kind.SITE
    path: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)  # by key
    origins: Mapping[str, str] = field(default_factory=dict)  # who set a value, if not the profile
    answers: Sequence[Answer] = ()
    tailoring: str = ""  # a description of what FORGE_TAILORING changes
    fix_anyway: Sequence[str] = ()  # the ids of the rules that the file names under that key
    checks: Sequence[str] = ()  # only their names, since a command may hold a secret
    never_run: Sequence[str] = ()
    job_seconds: float = JOB_SECONDS
    marking: str = ""


@dataclass(frozen=True, kw_only=True)
class EvidenceCollected(Event):
    """Commands were run for the requirements that a person reviews, and gave this output."""

    kind = Kind.EVIDENCE
    by_stig_id: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class WaiversRead(Event):
    """The waiver file has been read. The first two fields have this host's waivers, by rule."""

    kind = Kind.WAIVERS
    rules: Mapping[str, Waiver]
    expired: Mapping[str, Waiver] = field(default_factory=dict)
    listed: Sequence[Waiver] | None = None  # all of the file, for the role; older releases lack it


@dataclass(frozen=True)
class BenchmarkScan:
    """The results of DISA's benchmark, from a scan beside that of the profile."""

    results: Results
    name: str
    skips_platform: bool = False


@dataclass(frozen=True, kw_only=True)
class InventoryRead(Event):
    """The host's inventory was read, and differs so from the last one. In the first, all is new."""

    kind = Kind.INVENTORY
    new: Sequence[Item] = ()
    gone: Sequence[Item] = ()


@dataclass(frozen=True, kw_only=True)
class AdditionsAccepted(Event):
    """A person has accepted all that was added to the inventory, so that it is drift no longer."""

    kind = Kind.ACCEPTED


@dataclass(frozen=True, kw_only=True)
class Scanned(Event):
    """The whole profile has been scanned."""

    kind = Kind.SCAN
    results: Results  # the scanner's own, whether or not the settings are in force
    arf: bool = False  # the scan's ARF file is saved beside the record
    enforcement: Mapping[str, Enforcement] = field(default_factory=dict)  # of rules that it passes
    # A rule of the benchmark is in `results` too if it counts as a finding of its own.
    benchmark: BenchmarkScan | None = None
    files: Mapping[str, RuleLines | None] | None = None  # those that differ from the last scan's
    made: datetime | None = None  # when the scan was made, if that was before it was recorded
    assumed: tuple[str, ...] = ()  # rules whose results are those of the scan before
    # By rule, why its check ended in an error. None if nobody looked, so known causes stay.
    error_causes: Mapping[str, ErrorCause] | None = None
    offenders: Offenders | None = None  # of the rules that have exceptions; None if nobody looked


@dataclass(frozen=True, kw_only=True)
class Probed(Event):
    """The probes were asked outside a change, such as at a run's start or after a reboot."""

    kind = Kind.HEALTH
    probes: tuple[Probe, ...]
    units_down: tuple[str, ...] | None = None  # every failed unit, also those that were forgiven


@dataclass(frozen=True, kw_only=True)
class Recalled(Event):
    """What earlier runs found out, as far as it still holds in this one."""

    kind = Kind.MEMORY
    # By rule, the keys of the changes that failed for it.
    failures: Mapping[str, Sequence[tuple[str, int]]] = field(default_factory=dict)
    given_up: Mapping[str, str] = field(default_factory=dict)  # by rule, the reason
    pending_reboot: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class ObstaclesFound(Event):
    """Reasons were found why some rules cannot be fixed. Each field is by rule."""

    kind = Kind.OBSTACLES
    blocked: Mapping[str, str] = field(default_factory=dict)  # why its fix may not be tried
    in_use: Mapping[str, str] = field(default_factory=dict)  # of those, what its fix would end
    lacks: Mapping[str, str] = field(default_factory=dict)  # an open rule that it builds on
    needs_person: Mapping[str, str] = field(default_factory=dict)  # why no script can close it
    wants_key: Mapping[str, str] = field(default_factory=dict)  # the site file's key that it needs
    left_out: Mapping[str, str] = field(default_factory=dict)  # why a saved plan lacks its fix


@dataclass(frozen=True)
class LeftOutFix:
    """A fix that a rehearsal has kept from the host."""

    rules: Sequence[str]
    digest: str  # of its script
    reason: str
    broken: Sequence[Workload] = ()
    is_ready: bool = True  # False for a script of the Worker's
    overreach: str | None = None  # what a model's script did that it may not
    has_failed: bool = False  # it ended with an error, so the twin has not shown what it would do


@dataclass(frozen=True, kw_only=True)
class Rehearsed(Event):
    """Fixes were tried on a twin of the host."""

    kind = Kind.REHEARSAL
    workloads: Sequence[Workload]  # one with a fault is uncovered
    passed: Mapping[str, Sequence[str]]  # by rule, the digests of the scripts that did no harm
    left_out: Sequence[LeftOutFix]
    not_rehearsed: Mapping[str, str]  # by rule, why the twin could not show what its fix does
    uses_shown: Sequence[str] = ()  # blocked rules whose evidence of use the twin has too


@dataclass(frozen=True, kw_only=True)
class CopiesNamed(Event):
    """A restore met what may be someone else's work, and saved a copy or left it in place."""

    kind = Kind.COPY
    copies: Sequence[Notice]


# The conversation with the models


@dataclass(frozen=True)
class Instructions:
    """One role's system prompt, and where it was read from."""

    text: str
    source: str  # the file's path, or "default"


@dataclass(frozen=True, kw_only=True)
class InstructionsLoaded(Event):
    """The instructions that each role is given in this run."""

    kind = Kind.INSTRUCTIONS
    roles: Mapping[str, Instructions]


@dataclass(frozen=True, kw_only=True)
class ModelAsked(Event):
    """A request was sent to a model.

    The row's `data` is the request's body. Bodies make up most of a record, so they are left empty
    here and read only by `StoredRun.request`.
    """

    kind = Kind.MODEL_REQUEST
    body: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModelReplied(Event):
    """A model has answered. A request that is tried again has a reply for each try."""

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
class MoveForced(Event):
    """An agent's next call is the only one that makes sense, and is made without its model."""

    kind = Kind.FORCED_MOVE
    role: Actor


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
    """Rules were handed to the Worker, with a plan."""

    kind = Kind.SELECT
    rules: Sequence[str]
    plan: str


@dataclass(frozen=True, kw_only=True)
class Deferred(Event):
    """Rules were given up for this run."""

    kind = Kind.DEFER
    rules: Sequence[str]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Escalated(Event):
    """Rules that the agents gave up are open again, for a larger model and with a new budget."""

    kind = Kind.ESCALATION
    rules: Sequence[str]
    model: str


@dataclass(frozen=True, kw_only=True)
class PersonAnswered(Event):
    """A person has answered a question of --approve."""

    kind = Kind.APPROVAL
    change: int | None = None  # the change that a "no" ended
    approved: Sequence[str] = ()  # rules; a "yes" lifts their refusals of earlier runs


@dataclass(frozen=True, kw_only=True)
class Applied(Event):
    """A change's fixes are about to run."""

    kind = Kind.APPLY
    change: int | None = None
    script: Script | None = None
    watchdog_seconds: int | None = None  # of silence, after which the host restores the change


@dataclass(frozen=True, kw_only=True)
class Checked(Event):
    """The scanner and the probes were asked about an open change."""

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
    changes: Sequence[int] = ()  # kept changes that went after a failed reboot
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ChangeSaved(Event):
    """A new version of a change, with its evidence and state. The record keeps only the latest."""

    kind = Kind.CHANGE
    change: Change


@dataclass(frozen=True, kw_only=True)
class Rebooting(Event):
    """The run is about to reboot the host."""

    kind = Kind.REBOOT


@dataclass(frozen=True, kw_only=True)
class Booted(Event):
    """The host is up, with this boot id."""

    kind = Kind.BOOT
    boot: str


@dataclass(frozen=True, kw_only=True)
class HarmTraced(Event):
    """One fix of a kept change was removed after a failed reboot. Its other fixes stay."""

    kind = Kind.TRACED
    change: int
    rules: Sequence[str]
    fault: str
    is_cause: bool = True  # False: the search for the cause ended before it was applied again


@dataclass(frozen=True, kw_only=True)
class Undone(Event):
    """A person has undone the fixes that `run` had kept for these rules."""

    kind = Kind.UNDO
    run: str
    rules: Sequence[str]


def warning(words: str) -> Note:
    return Note(text=f"Warning: {words}", warning=words)
