"""A host's state, as a pure function of its events. Every run and every output reads this."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from gemma_forge.on_host.inspection.in_force import Enforcement, PendingReload
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record import drift, enforcement, events, fix_attribution
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Actor, Status
from gemma_forge.record.events import Recorded
from gemma_forge.record.outcome import verdict_on
from gemma_forge.record.rule import EarlierReason, RuleState, Selection
from gemma_forge.record.run import Findings, Moment, RunState, ScanSetup
from gemma_forge.remote.replies import KeptFix, RuleLines

_GONE = "the host no longer has its fix"


def host_state(recorded: Iterable[Recorded]) -> "HostState":
    """From all of one host's events, oldest first."""
    state = HostState()
    for one in recorded:
        state.apply(one)
    return state


@dataclass(frozen=True)
class LastScan:
    run: RunState
    time: datetime


@dataclass(frozen=True)
class LastInspection:
    """The latest scan with DISA's benchmark, which a later scan may have been made without."""

    scan: events.BenchmarkScan
    beside: LastScan
    failed_alone: frozenset[str]  # its rules that failed where no rule of the content did


@dataclass(frozen=True)
class LastProbes:
    health: Health
    time: datetime


@dataclass(frozen=True)
class Reboot:
    run_id: str


@dataclass
class HostState:
    """A live run goes on applying its own events, so it sees what a later reader will see."""

    host_id: str = ""
    host_name: str = ""
    names: set[str] = field(default_factory=set)  # all that it has had
    cards: Sequence[str] = ()
    boot: str = ""
    rules: dict[str, RuleState] = field(default_factory=dict)
    known_rules: Sequence[str] = ()  # those that the latest content has facts on
    runs: dict[str, RunState] = field(default_factory=dict)  # oldest first
    steps: list[Change | Reboot] = field(default_factory=list)  # kept changes and reboots, in order
    unrecorded_fixes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # rules, by run
    last_scan: LastScan | None = None
    last_inspection: LastInspection | None = None
    files: Mapping[str, RuleLines] | None = None  # at the last scan
    unscanned: RunState | None = None  # the run that has changed the host since that scan
    last_probes: LastProbes | None = None
    units_down: Sequence[str] = ()
    unrestored: Change | None = None
    site: events.SiteRead = field(default_factory=events.SiteRead)  # of the latest run
    review_evidence: Mapping[str, str] = field(default_factory=dict)  # by STIG ID
    _survey: events.Surveyed | None = None  # it takes effect with the next scan
    _is_first_scan: bool = False  # the next one, of a run or a resumption
    _assumed: Sequence[str] = ()  # rules that the last scan did not look at
    _kept_since_scan: list[Change] = field(default_factory=list)

    def results(self) -> Results:
        """Of the profile that was scanned last."""
        return {i: r.result for i, r in self.rules.items() if r.result is not Result.NOT_SELECTED}

    def scanner_results(self) -> Results:
        return {rule_id: self.rules[rule_id].scanner_result for rule_id in self.results()}

    def benchmark_results(self) -> Results:
        """All of them, if the last scan had the benchmark."""
        last = self.last_inspection
        return last.scan.results if last and last.beside is self.last_scan else {}

    def demand_of(self, change: Change, rule_ids: Sequence[str]) -> RuleSpec:
        """For the change's fix of these rules."""
        demand = RuleSpec.of_all(self.rules[rule_id].facts.demand for rule_id in rule_ids)
        if change.source_of(rule_ids[0]) is FixSource.BUILT_IN:
            return replace(demand, whole_files=demand.whole_files + demand.decided)
        return demand

    def wanted_keys(self) -> dict[str, list[str]]:
        """By the key that the site file lacks, the open rules that wait for it."""
        found: dict[str, list[str]] = {}
        for rule in (r for r in self.rules.values() if r.result is Result.FAIL and not r.waiver):
            if (key := rule.selection.wants_key) and key not in self.site.facts:
                found.setdefault(key, []).append(rule.id)
        return found

    def unloaded(self) -> list[PendingReload]:
        """The settings of kept fixes that a daemon had yet to read, each with that instance."""
        fixes = ((c, fix) for c in self.changes() for fix in self.fixes_in_place(c))
        return [one for change, fix in fixes for one in change.unloaded(fix.rule_ids)]

    def findings(self, run: RunState) -> Findings:
        failing = [rule.id for rule in self.rules.values() if rule.result is Result.FAIL]
        return Findings(len(failing), len(run.selected.intersection(failing)))

    def fixes_in_place(self, change: Change) -> list[KeptFix]:
        """The fixes of a change that the host still has."""
        fixes = change.kept_fixes() if change.state is State.KEPT else ()
        return [f for f in fixes if all(change.key not in self.rules[r].undone for r in f.rule_ids)]

    def changes(self) -> Iterator[Change]:
        return (change for run in self.runs.values() for change in run.changes.values())

    def apply(self, recorded: Recorded) -> None:
        event = recorded.event
        if isinstance(event, events.OptionsGiven):
            self._begin(recorded, event)
        run = self.runs[recorded.run_id]
        run.clock += max((recorded.time - run.latest).total_seconds(), 0)
        run.latest = recorded.time
        self._apply_to_host(run, event)
        self._apply_to_rules(run, event)
        _apply_to_run(run, event)
        if isinstance(event, _ON_THE_CURVE) and run.before:
            self._follow_course(run, event)

    def _begin(self, recorded: Recorded, options: events.OptionsGiven) -> None:
        new = RunState(recorded.run_id, recorded.time, options, recorded.time)
        run = self.runs.setdefault(recorded.run_id, new)
        run.options, run.latest = options, recorded.time
        run.status, run.error, run.reported_seconds = Status.RUNNING, None, None
        self._is_first_scan, self._assumed = not run.is_undo, ()
        if run.is_undo and self.last_scan:
            run.setup = self.last_scan.run.setup
            run.before = run.after = self.findings(run)

    def _apply_to_host(self, run: RunState, event: events.Event) -> None:
        match event:
            case events.HostIdentified():
                self.host_id, self.host_name = event.host_id, event.host_name
                self.names.add(event.host_name)
                self.cards = event.cards
            case events.Surveyed():
                self._survey = event
            case events.SiteRead():
                self.site = event
            case events.EvidenceCollected():
                self.review_evidence = event.by_stig_id
            case events.Probed():
                self.last_probes = LastProbes(Health(event.probes), run.latest)
                self.units_down = self.units_down if event.units_down is None else event.units_down
            case events.Applied() | events.Undone() | events.HarmTraced():
                self.unscanned = run
            case events.Rebooting():
                self.unscanned = run
                self.steps += [Reboot(run.id)] * (self.steps[-1:] != [Reboot(run.id)])
            case events.Booted():
                self._boot(event.boot)

    def _apply_to_rules(self, run: RunState, event: events.Event) -> None:
        match event:
            case events.Scanned():
                self._take_scan(run, event)
            case events.WaiversRead():
                self._take_waivers(event)
            case events.Recalled():
                self._recall(run, event)
            case events.ObstaclesFound():
                for name in ("blocked", "lacks", "needs_person", "wants_key"):
                    for rule_id, obstacle in getattr(event, name).items():
                        setattr(self._rule(rule_id).selection, name, obstacle)
            case events.Deferred():
                for rule_id in event.rules:
                    self._rule(rule_id).selection.deferred = run.deferred[rule_id] = event.reason
                if event.actor is Actor.INTERLOCK:
                    run.stuck.update(event.rules)
            case events.PersonAnswered():
                for rule in map(self._rule, event.approved):
                    rule.lifted |= {c.key for c in rule.refusals if c.run_id != run.id}
            case events.ChangeSaved():
                self._take_change(run, event.change)
            case events.Undone():
                self._take_undo(run, event)
            case events.HarmTraced():
                self._take_traced_harm(run.changes[event.change], event)
            case events.RunEnded():
                rules = (self.rules[rule_id] for rule_id in run.selected)
                run.outcomes = {
                    r.id: verdict_on(r).outcome for r in rules if r.selection.was_finding
                }

    def _rule(self, rule_id: str) -> RuleState:
        if rule_id not in self.rules:
            self.rules[rule_id] = RuleState(rule_id)
        return self.rules[rule_id]

    def _boot(self, boot: str) -> None:
        """What was kept before this boot no longer waits for one."""
        self.boot = boot or self.boot
        for rule in self.rules.values():
            if rule.selection.pending_reboot and (kept := rule.kept_by) and boot:
                rule.selection.pending_reboot = kept.boot == boot

    # Scans

    def _take_scan(self, run: RunState, scan: events.Scanned) -> None:
        survey, self._survey = self._survey, None
        is_first, self._is_first_scan = self._is_first_scan, False
        results = enforcement.overlaid(scan.results, scan.enforcement)
        # A rule that the run's first scan left out shows its drift only now.
        compared = results if is_first else {r: results[r] for r in self._assumed if r in results}
        baseline, self._assumed = self._baseline() if compared else None, scan.assumed
        if baseline and not is_first:
            baseline = replace(baseline, files=None)  # the run has written to them since
        if survey:
            self._take_survey(run, survey, scan.results)
        if scan.files is not None:
            files = {**(self.files or {}), **scan.files}
            self.files = {path: file for path, file in files.items() if file}
        if baseline:
            self._compare(baseline, run, compared, scan.enforcement)
        if is_first:
            self.unrestored, self._kept_since_scan = None, []
        if is_first and run.options.mode.remediates:
            later = dict.fromkeys(
                scan.benchmark.results if scan.benchmark else (), Result.NOT_SELECTED
            )
            self._select(run, {**later, **results})
        absent = dict.fromkeys(self.results().keys() - scan.results.keys(), Result.NOT_SELECTED)
        kept = (
            [s for s in self.steps if isinstance(s, Change)]
            if run.is_undo
            else self._kept_since_scan
        )
        self._observe(run, {**absent, **results}, scan.enforcement, kept)
        for rule in self.rules.values():
            is_known = rule.remains_of and rule.remains_of.partly_remains
            if rule.result is Result.FAIL or (is_first and not is_known):
                rule.remains_of = None
        for rule_id, result in () if self.last_scan else results.items():
            self.rules[rule_id].failed_at_first = result is Result.FAIL
        run.first_results = run.first_results or results
        run.first_scan = run.first_scan or scan.results
        run.last_results, run.has_arf = results, scan.arf
        run.before = run.before or self.findings(run)
        self.last_scan, self.unscanned = LastScan(run, scan.made or run.latest), None
        self._kept_since_scan = []
        if scan.benchmark:
            alone = frozenset(r for r in scan.benchmark.results if results.get(r) is Result.FAIL)
            self.last_inspection = LastInspection(scan.benchmark, self.last_scan, alone)

    def _baseline(self) -> drift.Baseline | None:
        if not (last := self.last_scan):
            return None
        results = {**self.benchmark_results(), **self.results()}
        facts = {rule_id: self.rules[rule_id].facts for rule_id in results if rule_id in self.rules}
        return drift.Baseline(last.time, results, facts, last.run.setup.content_version, self.files)

    def _compare(
        self,
        baseline: drift.Baseline,
        run: RunState,
        results: Results,
        read: Mapping[str, Enforcement],
    ) -> None:
        for rule_id in (r for r, result in results.items() if result in drift.BAD):
            rule = self._rule(rule_id)
            now = replace(rule, result=results[rule_id], enforcement=read.get(rule_id))
            found = baseline.worsening(now, run.id, run.setup.content_version, self.files or {})
            rule.worsened = found or rule.worsened

    def _take_survey(self, run: RunState, survey: events.Surveyed, results: Results) -> None:
        self.host_name = survey.host_name or self.host_name
        self.known_rules = self.known_rules if survey.same_rules else list(survey.rules)
        for rule_id, facts in survey.rules.items():
            self._rule(rule_id).facts = facts
        run.setup = ScanSetup(
            survey.content or run.setup.content,
            survey.content_version,
            survey.profile or run.setup.profile,
            survey.tailoring,
            survey.identity or run.setup.identity,
        )
        self._boot(survey.boot)
        if (listed := survey.other_runs) is None:
            return
        self.unrecorded_fixes = {by: ids for by, ids in listed.items() if by not in self.runs}
        # The host was rolled back, or another controller has undone a run. A rule that still
        # passes only shows that someone has deleted the host's store.
        for change in (change for change in self.changes() if change.run_id != run.id):
            for fix in self.fixes_in_place(change):
                is_listed = fix.rule_ids[0] in listed.get(change.run_id, ())
                if not is_listed and Result.PASS not in map(results.get, fix.rule_ids):
                    self._undo(change, fix.rule_ids, _GONE)

    def _select(self, run: RunState, results: Results) -> None:
        """Rules outside the run's selection keep what earlier runs found out about them."""
        scope = run.options.scope
        rules = list(map(self._rule, results))
        if scope.drifted:
            rules = [rule for rule in rules if rule.has_drifted or rule.id in run.selected]
        run.selected = frozenset(
            r.id for r in rules if scope.holds(r.id, r.facts.stig_ids, r.facts.severity)
        )
        for rule in map(self._rule, run.selected):
            old = rule.selection
            rule.worsened = rule.worsened and replace(rule.worsened, awaits_a_run=False)
            if old.run_id == run.id:
                old.blocked = old.wants_key = old.just_undone = None
                continue
            was_left_out = rule.result is Result.NOT_SELECTED and rule.has_failed
            last_seen = replace(rule, result=Result.FAIL) if was_left_out else rule
            earlier, verdict = old.earlier, verdict_on(last_seen)
            if rule.result is Result.PASS or (was_left_out and rule.fixed_by):
                earlier = self._drift(rule) if results[rule.id] is Result.FAIL else None
            elif verdict.is_informed:
                earlier = EarlierReason(old.run_id or run.id, verdict.reason)
            rule.selection = Selection(run.id, earlier)

    def _drift(self, rule: RuleState) -> EarlierReason | None:
        kept = rule.fixed_by
        return EarlierReason(kept.run_id, "it was fixed, and fails again") if kept else None

    def _observe(
        self,
        run: RunState,
        results: Results,
        read: Mapping[str, Enforcement],
        kept: Sequence[Change],
    ) -> None:
        """`kept` are the changes since these rules were last scanned."""
        fixes = [(change, fix) for change in kept for fix in self.fixes_in_place(change)]
        for rule_id, result in results.items():
            rule = self._rule(rule_id)
            was, rule.result, rule.enforcement = rule.result, result, read.get(rule_id)
            rule.worsened = rule.worsened if result in drift.BAD else None
            if result is Result.FAIL:
                rule.has_failed = True
                rule.selection.was_finding |= rule_id in run.selected
                if was is Result.PASS and run.is_undo:
                    self._lose_fix(rule, f"it fails since the undo {run.id}")
                elif was is Result.PASS or (was is Result.NOT_SELECTED and rule.fixed_by):
                    self._relapse(rule, kept)
            elif result is Result.PASS and was is not Result.PASS and rule.has_failed:
                rule.closed_by = None if rule.fixed_by else fix_attribution.find(rule, fixes)
                rule.selection.just_undone = None

    def _relapse(self, rule: RuleState, kept: Sequence[Change]) -> None:
        own, touched = rule.fixed_by, set(rule.touched)
        rule.fixed_by = rule.closed_by = None
        if not own:
            return
        later = kept[kept.index(own) + 1 :] if own in kept else kept
        for change in reversed(later):
            files = change.evidence.differences.files if change.evidence.differences else ()
            if rule.id in change.evidence.regressed or not touched.isdisjoint(files):
                rule.selection.broken_by.append(change)
                return

    def _take_waivers(self, read: events.WaiversRead) -> None:
        for rule_id in (*read.rules, *read.expired):
            self._rule(rule_id)
        for rule in self.rules.values():
            ended = read.expired.get(rule.id) or rule.waiver or rule.ended_waiver
            rule.waiver = read.rules.get(rule.id)
            rule.ended_waiver = None if rule.waiver else ended

    def _recall(self, run: RunState, recalled: events.Recalled) -> None:
        for rule_id in run.selected:
            selection = self.rules[rule_id].selection
            selection.recalled = recalled.failures.get(rule_id, selection.recalled)
            selection.pending_reboot = rule_id in recalled.pending_reboot
            if selection.deferred is None:
                selection.deferred = recalled.given_up.get(rule_id)

    # Changes

    def _take_change(self, run: RunState, change: Change) -> None:
        earlier, run.changes[change.number] = run.changes.get(change.number), change
        for rule_id in change.rule_ids:
            self._rule(rule_id).changes[change.key] = change
        if change.state is State.OPEN:
            return
        if change.state is State.UNRESTORED:
            self.unrestored = change
        if earlier and earlier.state is State.KEPT:
            self._take_back(earlier, change)
            return
        if (
            health := change.evidence.health
            if change.state is State.KEPT
            else change.verdict.health_after
        ):
            self.last_probes = LastProbes(health, run.latest)
        self._note_remains(change)
        if change.state is State.KEPT:
            self._keep(run, change)

    def _keep(self, run: RunState, change: Change) -> None:
        self.steps.append(change)
        self._kept_since_scan.append(change)
        for rule in map(self._rule, change.effective):
            rule.fixed_by = change
            is_same_boot = change.boot == self.boot or not (change.boot and self.boot)
            rule.selection.pending_reboot = (
                rule.id in change.evidence.pending_reboot and is_same_boot
            )
        self._observe(run, change.evidence.results, change.evidence.enforcement, [change])

    def _note_remains(self, change: Change) -> None:
        """A rule that passes only by a change that was not kept is not fixed."""
        effective = set(change.effective)
        for rule in self.rules.values():
            is_known = bool(rule.remains_of and rule.remains_of.partly_remains)
            if change.state is State.KEPT:
                # Unless a leftover is known, any kept change may be what makes it pass.
                if rule.id in effective or not is_known:
                    rule.remains_of = None
            elif rule.result is Result.FAIL and change.evidence.runs and not is_known:
                rule.remains_of = change if _may_have_closed(change, rule.id) else rule.remains_of

    def _take_back(self, kept: Change, now: Change) -> None:
        """Within its own run: a reboot has failed, or a resumed run found it gone."""
        self.steps = [step for step in self.steps if step is not kept]
        self._kept_since_scan = [c for c in self._kept_since_scan if c is not kept]
        for rule in self.rules.values():
            if kept in (rule.fixed_by, rule.closed_by and rule.closed_by.change):
                self._lose_fix(rule, None)
                rule.remains_of = now

    def _take_traced_harm(self, change: Change, traced: events.HarmTraced) -> None:
        why = f"its fix did harm at the reboot, and was taken back: {traced.fault}"
        if not traced.is_cause:
            why = f"its fix was taken back, since a reboot failed: {traced.fault}"
        lost = self._undo(change, traced.rules, why)
        for rule in map(self._rule, traced.rules if traced.is_cause else ()):
            rule.harmful_at_boot[change.key] = traced.fault
        for rule in lost:
            rule.selection.just_undone = None  # the run goes on, and may try the rule again

    def _take_undo(self, run: RunState, undone: events.Undone) -> None:
        why = f"its fix was taken back by the undo {run.id}"
        if undone.run not in self.runs:  # a rollout's, or another controller's
            left = set(self.unrecorded_fixes.get(undone.run, ())) - set(undone.rules)
            self.unrecorded_fixes = {**self.unrecorded_fixes, undone.run: sorted(left)}
            for rule_id in undone.rules:
                self._lose_fix(self._rule(rule_id), why)
            return
        for change in self.runs[undone.run].changes.values():
            if change.state is State.KEPT:
                self._undo(change, own := [r for r in undone.rules if r in change.applied], why)
                for rule_id in own:
                    self.rules[rule_id].undone_by_a_person.add(change.key)
                    self.rules[rule_id].worsened = None

    def _undo(self, change: Change, rule_ids: Sequence[str], why: str) -> list[RuleState]:
        """Note that these rules' fixes are gone, and return all the rules that fail for it."""
        lost = []
        for rule in map(self._rule, rule_ids):
            rule.undone[change.key] = why
            if not rule.kept_by or rule.fixed_by is change:
                self._lose_fix(rule, why)
                lost.append(rule)
        for rule in self.rules.values():
            closer = rule.closed_by
            if closer and closer.change is change and set(closer.rule_ids) <= set(rule_ids):
                self._lose_fix(rule, f"the fix that closed it is gone: {why}")
                lost.append(rule)
        return lost

    def _lose_fix(self, rule: RuleState, why: str | None) -> None:
        """Until the next scan, the rule counts as failing again."""
        rule.fixed_by = rule.closed_by = rule.enforcement = None
        rule.selection = replace(rule.selection, just_undone=why, pending_reboot=False)
        if rule.result is Result.PASS:
            rule.result, rule.has_failed = Result.FAIL, True

    def _follow_course(self, run: RunState, event: events.Event) -> None:
        run.after = self.findings(run)
        said = f"{event.actor}: {event.kind} ({event.text})"
        revert = said if isinstance(event, events.ChangeReverted | events.HarmTraced) else None
        reboot = said if isinstance(event, events.Rebooting) else None
        run.course.append(Moment(run.clock, run.after.on_host, revert, reboot))


def _may_have_closed(change: Change, rule_id: str) -> bool:
    results = change.evidence.results
    is_unchecked = change.partly_remains and not results
    return is_unchecked or rule_id in change.rule_ids or results.get(rule_id) is Result.PASS


_ON_THE_CURVE = (
    *(events.Scanned, events.ChangeSaved, events.ChangeReverted),
    *(events.Rebooting, events.HarmTraced, events.Undone),
)


def _apply_to_run(run: RunState, event: events.Event) -> None:
    match event:
        case events.WorkStarted():
            run.models = dict(event.models)
            named = {"content": event.content, "profile": event.profile, "identity": event.identity}
            run.setup = replace(run.setup, **{k: v for k, v in named.items() if v})
        case events.InstructionsLoaded():
            run.instructions = event.roles
        case events.ModelReplied():
            run.model_calls += 1
            run.prompt_tokens += event.prompt_tokens
            run.completion_tokens += event.completion_tokens
        case events.Note(warning=str(warning)) if warning not in run.warnings:
            run.warnings.append(warning)
        case events.CopiesNamed():
            run.copies += event.copies
        case events.TimeSpent():
            run.phases.update(event.seconds)
        case events.RunEnded():
            run.status, run.error, run.reported_seconds = event.status, event.error, event.seconds
