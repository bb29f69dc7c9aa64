"""What the record knows of one run. Only `replay` modifies it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from gemma_forge.protocol.messages.changes import Notice
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.workloads import Workload
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Activity, Mode, RunStatus
from gemma_forge.record.events import Instructions, OptionsGiven
from gemma_forge.record.outcome import Outcome
from gemma_forge.record.timing import Timing


@dataclass(frozen=True)
class Findings:
    """How many rules fail: on the whole host, and among those that the run has selected."""

    on_host: int
    selected: int


@dataclass(frozen=True)
class ScanSetup:
    """The content, profile and tailoring that a run scans with."""

    content: str = ""
    content_version: str = ""
    profile: str = ""
    tailoring: str = ""  # in base64
    identity: str = ""  # a digest of all this, and of the site file


@dataclass(frozen=True)
class Moment:
    """A point on the curve of the host's findings."""

    seconds: float
    findings: int
    revert: str | None = None  # the event's text, if the point is a revert
    reboot: str | None = None  # the same for a reboot


@dataclass
class RunState:
    """One run: its options, results and changes, and what it has cost."""

    id: str
    started: datetime
    options: OptionsGiven
    latest: datetime  # the time of its last event
    status: RunStatus = RunStatus.RUNNING
    error: str | None = None
    setup: ScanSetup = ScanSetup()

    selected: frozenset[str] = frozenset()
    first_scan: Results = field(default_factory=dict)  # the scanner's own, in force or not
    first_results: Results = field(default_factory=dict)
    last_results: Results = field(default_factory=dict)
    before: Findings | None = None
    after: Findings | None = None
    changes: dict[int, Change] = field(default_factory=dict)
    # By a change's number, the rules whose fixes were kept, and taken back after a reboot.
    lost_at_reboot: dict[int, set[str]] = field(default_factory=dict)
    deferred: dict[str, str] = field(default_factory=dict)  # by rule, the reason
    stuck: set[str] = field(default_factory=set)  # of those, the ones that an interlock deferred
    blocked: set[str] = field(default_factory=set)  # the rules whose fix it was not to try
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # of its findings, at its end
    workloads: Sequence[Workload] = ()  # of its first rehearsal; one with a fault is uncovered
    has_arf: bool = False
    warnings: list[str] = field(default_factory=list)
    copies: list[Notice] = field(default_factory=list)

    models: dict[str, str] = field(default_factory=dict)  # by role
    instructions: Mapping[str, Instructions] = field(default_factory=dict)
    model_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    clock: float = 0.0  # seconds, without the pauses before it was resumed
    reported_seconds: float | None = None  # as its summary says, which leaves out its set-up
    phases: Counter[Activity] = field(default_factory=Counter)
    course: list[Moment] = field(default_factory=list)  # the curve of findings over time
    timing: Timing = field(default_factory=Timing)

    @property
    def is_undo(self) -> bool:
        return self.options.mode is Mode.UNDO

    @property
    def was_refused(self) -> bool:
        """Tell whether the run failed before its first scan."""
        return self.status is RunStatus.FAILED and not self.first_results

    @property
    def seconds(self) -> float:
        return self.reported_seconds or round(self.clock, 1)

    @property
    def open_change(self) -> Change | None:
        last = next(reversed(self.changes.values()), None)
        return last if last and last.state is State.OPEN else None

    @property
    def settled_changes(self) -> list[Change]:
        """List the changes that have their verdict."""
        return [change for change in self.changes.values() if change.state is not State.OPEN]

    @property
    def started_units(self) -> set[str]:
        """Return the units that the run's kept changes have started."""
        found = (c.evidence.differences for c in self.changes.values() if c.state is State.KEPT)
        return {unit for differences in found if differences for unit in differences.started}

    @property
    def check_errors(self) -> int:
        """Count the rules that the run's last scan could not check."""
        return sum(result.is_check_error for result in self.last_results.values())

    @property
    def last_findings(self) -> set[str]:
        """Return the rules that failed in the run's last scan."""
        return {rule_id for rule_id, result in self.last_results.items() if result is Result.FAIL}
