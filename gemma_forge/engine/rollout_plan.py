"""plan.json: a host's kept changes, as the Ansible role repeats them on other hosts.

`export/rollout.py` writes a `RolloutPlan` with the wire's codec, and the role reads it back. So the
names of the fields are the file's keys, and a step's `type` is the name of its class. A change of
these needs a new `FORMAT`, and a reader for the old one in `on_host/store/legacy_plan.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.engine.inputs import RuleInfo
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.inspection import PendingReload
from gemma_forge.protocol.messages.twin import JOB_SECONDS
from gemma_forge.protocol.rule_spec import ExpectedSetting, RuleSpec

FORMAT = 2
# The file beside plan.json that has the site's checks, if there are any. A command may hold a
# secret, and plan.json is there to be read and passed around.
CHECKS_FILE = "checks.json"


@dataclass(frozen=True)
class ContentChoice:
    """What to scan with."""

    content: str  # the datastream's path on the host, or its name among the role's files
    profile: str
    tailoring: str = ""  # the file, in base64


@dataclass(frozen=True)
class PlannedFix:
    """One script that the first host has kept."""

    rules: tuple[str, ...]
    source: FixSource
    script: tuple[str, ...]  # line by line, so that a person can read it in the file
    spec: RuleSpec | None = None  # what its rules ask for; the first release did not record that
    accepted: tuple[str, ...] = ()  # places at which a person has accepted a side effect
    touched: tuple[str, ...] = ()  # the files that it wrote on the first host


@dataclass(frozen=True)
class ChangeStep:
    """A kept change, to be tried on each host where one of its rules fails."""

    run_id: str
    change: int  # its number in that run
    what: str  # for a person who reads the file
    fixes: tuple[PlannedFix, ...]
    pending_reboot: tuple[str, ...] = ()  # rules that pass only after a reboot or a restart
    stay_open: tuple[str, ...] = ()  # rules that fail on the first host although it has their fix
    accepted_regressions: tuple[str, ...] = ()  # the run kept it although these began to fail

    @property
    def rule_ids(self) -> list[str]:
        return [rule_id for fix in self.fixes for rule_id in fix.rules]


@dataclass(frozen=True)
class RebootStep:
    """A point at which the run rebooted the first host."""

    run_id: str


@dataclass(frozen=True)
class PlannedWaiver:
    """A waiver of one rule. Each host decides whether it holds there."""

    last_day: str  # as YYYY-MM-DD
    hosts: tuple[str, ...] = ()  # none means all
    exceptions: tuple[str, ...] = ()  # accounts and paths; none means the whole rule


@dataclass(frozen=True)
class PlannedBenchmark:
    """DISA's benchmark, which the role brings along."""

    setup: ContentChoice
    skips_platform: bool  # its check that the system is RHEL itself has been removed
    full_ids: Mapping[str, str]  # DISA's ids of the plan's rules, by our ids


@dataclass(frozen=True)
class PlannedScan:
    """What the scan playbook needs to see each host as the first one was last seen."""

    setup: ContentChoice
    tailored: str = ""  # what the tailoring does, in words
    expected: Mapping[str, Sequence[ExpectedSetting]] = field(default_factory=dict)  # by rule
    unloaded: Sequence[PendingReload] = ()  # for the first host's fixes of an older release
    words_by_place: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the lines to read
    reviews: Mapping[str, str] = field(default_factory=dict)  # commands, by STIG ID


@dataclass(frozen=True)
class RolloutPlan:
    """The whole of plan.json."""

    format: int
    steps: tuple[ChangeStep | RebootStep, ...]
    setups: Mapping[str, ContentChoice]  # what each run of the steps scanned with, by its id
    rule_prefix: str  # it turns our id of a rule into the content's
    rules: tuple[RuleInfo, ...]
    # False for format 1, which names only the fixes' rules and not what the run accepted.
    watches_other_rules: bool = True
    waivers: Mapping[str, tuple[PlannedWaiver, ...]] = field(default_factory=dict)  # by rule
    marking: str = ""  # the site file's
    units_down: tuple[str, ...] = ()  # they fail on the first host too, so a reboot may break them
    open_ports: tuple[str, ...] | None = None  # from the site file, if it lists them
    fix_anyway: tuple[str, ...] = ()  # the rules that the site file names under that key
    has_checks: bool = False  # they are in `CHECKS_FILE`
    never_run: tuple[str, ...] = ()  # the site file's jobs and units that a twin leaves alone
    job_seconds: float = JOB_SECONDS  # the site file's time limit of one job on a twin
    benchmark: PlannedBenchmark | None = None
    scan: PlannedScan | None = None  # the first release had no scan playbook
