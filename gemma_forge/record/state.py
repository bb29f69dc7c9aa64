"""What the record knows of one host. Every run and every output reads this.

The state follows from the host's events alone. `replay` builds it, and nothing else modifies it.
"""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from gemma_forge.protocol.addresses import host_in
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.messages.inspection import PendingReload, RuleLines
from gemma_forge.protocol.messages.offenders import Item
from gemma_forge.protocol.messages.session import Asset
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record import events
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Standard
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import Findings, RunState, ScanSetup
from gemma_forge.scap.content import tailoring
from gemma_forge.site.waivers import Waiver


@dataclass(frozen=True)
class LastScan:
    """The latest scan of the whole profile: the run that made it, and when."""

    run: RunState
    time: datetime


@dataclass(frozen=True)
class LastInspection:
    """The latest scan with DISA's benchmark. A later scan may have been made without it."""

    scan: events.BenchmarkScan
    beside: LastScan  # the scan of the profile that was made with it
    failed_alone: frozenset[str]  # its rules that failed where no rule of the content did


@dataclass(frozen=True)
class LastProbes:
    """What the probes said last, and when."""

    health: Health
    time: datetime


@dataclass(frozen=True)
class Reboot:
    """A reboot that a run made between its kept changes."""

    run_id: str


@dataclass(frozen=True)
class Addition:
    """When an item appeared in the inventory, other than by a run."""

    since: datetime  # the time of the scan before
    reported_by: str = ""  # the first `drift` or import that has named it


@dataclass
class HostState:
    """A host's identity, rules and runs, after all of its events so far."""

    host_id: str = ""
    host_name: str = ""
    names: set[str] = field(default_factory=set)  # every name that the host has had
    cards: Sequence[str] = ()  # digests of its network cards' hardware addresses
    assets: list[Asset] = field(default_factory=list)  # its addresses over time, the latest last
    boot: str = ""  # its latest boot id
    rules: dict[str, RuleState] = field(default_factory=dict)
    known_rules: Sequence[str] = ()  # the rules that the latest content describes
    runs: dict[str, RunState] = field(default_factory=dict)  # oldest first
    steps: list[Change | Reboot] = field(default_factory=list)  # kept changes and reboots, in order
    # By run, the rules whose fixes the host's store lists although the record lacks that run.
    unrecorded_fixes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    last_scan: LastScan | None = None
    last_inspection: LastInspection | None = None
    files: Mapping[str, RuleLines] | None = None  # the lines that rules concern, at the last scan
    unscanned: RunState | None = None  # the run that has changed the host since that scan
    last_probes: LastProbes | None = None
    units_down: Sequence[str] = ()
    unrestored: Change | None = None  # its restore failed, and no run has scanned the host since
    site: events.SiteRead = field(default_factory=events.SiteRead)  # of the latest run
    review_evidence: Mapping[str, str] = field(default_factory=dict)  # by STIG ID
    kept_since_scan: list[Change] = field(default_factory=list)
    waiver_file: Sequence[Waiver] = ()  # its entries, also those for other hosts
    inventory: Sequence[Item] | None = None  # at the last scan that read it
    additions: dict[Item, Addition] = field(default_factory=dict)  # until gone or accepted

    @property
    def asset(self) -> Asset:
        return self.assets[-1] if self.assets else Asset()

    @property
    def all_names(self) -> set[str]:
        """Return the names and addresses by which a waiver may mean this host."""
        targets = (host_in(run.options.target) for run in list(self.runs.values())[-1:])
        return {self.host_name, self.asset.full_name, *self.asset.addresses, *targets} - {""}

    @property
    def standard(self) -> Standard:
        """Tell by the last scan's profile whose requirements the host is counted by."""
        setup = self.last_scan.run.setup if self.last_scan else ScanSetup()
        base = tailoring.base_profile(base64.b64decode(setup.tailoring), setup.profile)
        return Standard.of_profile(base)

    @property
    def harm(self) -> str:
        """Say why the host needs a person: its last probes failed, or a restore did."""
        if self.last_probes and self.last_probes.health.failed:
            return self.last_probes.health.harm or ""
        return "A change could not be restored whole." if self.unrestored else ""

    def names_by_rule(self) -> dict[str, tuple[str, ...]]:
        return {rule.id: rule.facts.other_names for rule in self.rules.values()}

    def results(self) -> Results:
        """Return the result of each rule of the last scan. A setting that is not in force fails."""
        return {i: r.result for i, r in self.rules.items() if r.result is not Result.NOT_SELECTED}

    def scanner_results(self) -> Results:
        """Return the scanner's own results, whether or not the settings are in force."""
        return {rule_id: self.rules[rule_id].scanner_result for rule_id in self.results()}

    def check_errors(self) -> dict[str, ErrorCause]:
        """Return the rules that the scanner could not check, each with the cause."""
        return {rule.id: cause for rule in self.rules.values() if (cause := rule.check_error)}

    def benchmark_results(self) -> Results:
        """Return every result of DISA's benchmark, or none if the last scan was without it."""
        last = self.last_inspection
        return last.scan.results if last and last.beside is self.last_scan else {}

    def spec_of(self, change: Change, rule_ids: Sequence[str]) -> RuleSpec:
        """Return what the change's fix of these rules is meant to change on the host.

        A built-in fix writes out the site's decisions, so it may rewrite the files that hold them.
        """
        spec = RuleSpec.of_all(self.rules[rule_id].facts.demand for rule_id in rule_ids)
        if change.source_of(rule_ids[0]) is FixSource.BUILT_IN:
            return spec.with_decided_files()
        return spec

    def wanted_keys(self) -> dict[str, list[str]]:
        """Map each key that the site file lacks to the open rules that wait for it."""
        found: dict[str, list[str]] = {}
        for rule in (r for r in self.rules.values() if r.result is Result.FAIL and not r.waiver):
            if (key := rule.selection.wants_key) and key not in self.site.facts:
                found.setdefault(key, []).append(rule.id)
        return found

    def unloaded(self) -> list[PendingReload]:
        """List the settings that kept fixes wrote, and that a running daemon had yet to read."""
        fixes = ((c, fix) for c in self.changes() for fix in self.fixes_in_place(c))
        return [one for change, fix in fixes for one in change.unloaded(fix.rule_ids)]

    def findings(self, run: RunState) -> Findings:
        """Count the failing rules, on the whole host and in the run's selection."""
        failing = [rule.id for rule in self.rules.values() if rule.result is Result.FAIL]
        return Findings(len(failing), len(run.selected.intersection(failing)))

    def fixes_in_place(self, change: Change) -> list[KeptFix]:
        """List the fixes of a change that the host still has."""
        fixes = change.kept_fixes() if change.state is State.KEPT else ()
        return [f for f in fixes if all(change.key not in self.rules[r].undone for r in f.rule_ids)]

    def proposal_named(self, name: str) -> Change | None:
        return next((c for c in self.changes() if c.proposal and c.name == name), None)

    def changes(self) -> Iterator[Change]:
        """Return the changes of all runs, oldest first."""
        return (change for run in self.runs.values() for change in run.changes.values())
