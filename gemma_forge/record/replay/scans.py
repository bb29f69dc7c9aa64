"""Apply a scan of the whole profile: its results, the drift that it shows, and its setup."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gemma_forge.engine import counting
from gemma_forge.protocol.results import Result, Results
from gemma_forge.record import drift, events, leftovers
from gemma_forge.record.change import Change
from gemma_forge.record.replay import additions, changes, selections
from gemma_forge.record.replay.results import note_boot, observe, rule_of
from gemma_forge.record.rule import TakenBack
from gemma_forge.record.run import RunState, ScanSetup
from gemma_forge.record.state import HostState, LastInspection, LastScan


class ScanReplayer:
    """Applies scans, and holds what one event leaves for the next scan."""

    def __init__(self, state: HostState) -> None:
        self._state = state
        self._survey: events.Surveyed | None = None
        self._is_first = False  # the next scan is the first of a run or of a resumption
        self._assumed: Sequence[str] = ()  # rules that the last scan did not look at

    def begin(self, run: RunState) -> None:
        self._is_first, self._assumed = not run.is_undo, ()

    def expect(self, survey: events.Surveyed) -> None:
        """Hold a survey back until its scan, which is compared with the rules as they were."""
        self._survey = survey

    def apply(self, run: RunState, scan: events.Scanned) -> None:
        state, survey, is_first = self._state, self._survey, self._is_first
        results = counting.overlaid(scan.results, scan.enforcement)
        # Drift shows in a run's first scan, or in a later one for the rules that it left out.
        compared = results if is_first else {r: results[r] for r in self._assumed if r in results}
        self._survey, self._is_first, self._assumed = None, False, scan.assumed
        baseline = _baseline(state) if compared else None
        if baseline and not is_first:
            baseline = replace(baseline, files=None)  # the run has written to them since
        if survey:
            _apply_survey(state, run, survey, scan.results)
        if scan.files is not None:
            files = {**(state.files or {}), **scan.files}
            state.files = {path: file for path, file in files.items() if file}
        if baseline:
            _note_drift(state, run, baseline, compared, scan)
        if scan.offenders is not None:
            since = baseline.time if baseline and state.unscanned is not run else None
            additions.apply_offenders(state, run.id, scan.offenders, since)
        if run.options.mode.only_scans:
            additions.note_reported(state, run.id)
        if is_first:
            state.unrestored, state.kept_since_scan = None, []
        if is_first and run.options.mode.remediates:
            # A rule of the benchmark may become a finding of its own later in the run.
            of_benchmark = scan.benchmark.results if scan.benchmark else {}
            later = dict.fromkeys(of_benchmark, Result.NOT_SELECTED)
            selections.select(state, run, {**later, **results})
        _apply_results(state, run, scan, results, is_first=is_first)
        _note_scan(state, run, scan, results)


def _baseline(state: HostState) -> drift.PreviousScan | None:
    if not (last := state.last_scan):
        return None
    results = {**state.benchmark_results(), **state.results()}
    facts = {rule_id: state.rules[rule_id].facts for rule_id in results if rule_id in state.rules}
    return drift.PreviousScan(
        last.time, results, facts, last.run.setup.content_version, state.files
    )


def _note_drift(
    state: HostState,
    run: RunState,
    baseline: drift.PreviousScan,
    results: Results,
    scan: events.Scanned,
) -> None:
    for rule_id in (r for r, result in results.items() if result in drift.BAD):
        rule = rule_of(state, rule_id)
        now = replace(rule, result=results[rule_id], enforcement=scan.enforcement.get(rule_id))
        found = baseline.worsening(now, run.id, run.setup.content_version, state.files or {})
        rule.worsened = found or rule.worsened


def _apply_survey(
    state: HostState, run: RunState, survey: events.Surveyed, results: Results
) -> None:
    state.host_name = survey.host_name or state.host_name
    if not survey.same_rules:
        state.known_rules = list(survey.rules)
    for rule_id, facts in survey.rules.items():
        rule_of(state, rule_id).facts = facts
    run.setup = ScanSetup(
        survey.content or run.setup.content,
        survey.content_version,
        survey.profile or run.setup.profile,
        survey.tailoring,
        survey.identity or run.setup.identity,
    )
    note_boot(state, survey.boot)
    for rule in (rule_of(state, rule_id) for rule_id in survey.taken_back):
        rule.last_undo = rule.last_undo or TakenBack("", run.started, was_named=False)
    if survey.other_runs is not None:
        _compare_with_store(state, run, survey.other_runs, results)


def _compare_with_store(
    state: HostState, run: RunState, on_host: Mapping[str, Sequence[str]], results: Results
) -> None:
    """Note the fixes that only the host's store has, and those that only the record has.

    A fix is missing from the store if the host was rolled back, or another controller undid it.
    If its rule still passes, the fix is taken to be in place and the store to have been deleted.
    """
    state.unrecorded_fixes = {by: ids for by, ids in on_host.items() if by not in state.runs}
    for change in (change for change in state.changes() if change.run_id != run.id):
        for fix in state.fixes_in_place(change):
            is_listed = fix.rule_ids[0] in on_host.get(change.run_id, ())
            if not is_listed and Result.PASS not in map(results.get, fix.rule_ids):
                changes.remove_fixes(state, change, fix.rule_ids, "the host no longer has its fix")


def _apply_results(
    state: HostState, run: RunState, scan: events.Scanned, results: Results, *, is_first: bool
) -> None:
    absent = dict.fromkeys(state.results().keys() - scan.results.keys(), Result.NOT_SELECTED)
    kept = state.kept_since_scan
    if run.is_undo:  # a rule that it makes pass may owe that to any kept change
        kept = [step for step in state.steps if isinstance(step, Change)]
    observe(state, run, {**absent, **results}, scan.enforcement, kept)
    for rule in state.rules.values():
        if scan.error_causes is not None:
            rule.error_cause = scan.error_causes.get(rule.id)
        has_known_remains = leftovers.may_close(rule.remains_of, rule.facts)
        if rule.result is Result.FAIL or (is_first and not has_known_remains):
            rule.remains_of = None
    if not state.last_scan:
        for rule_id, result in results.items():
            state.rules[rule_id].failed_at_first = result is Result.FAIL


def _note_scan(state: HostState, run: RunState, scan: events.Scanned, results: Results) -> None:
    """Make this the latest scan of the run and of the host."""
    run.first_results = run.first_results or results
    run.first_scan = run.first_scan or scan.results
    run.last_results, run.has_arf = results, scan.arf
    run.before = run.before or state.findings(run)
    state.last_scan = LastScan(run, scan.made or run.latest)
    state.unscanned, state.kept_since_scan = None, []
    if scan.benchmark:
        alone = frozenset(r for r in scan.benchmark.results if results.get(r) is Result.FAIL)
        state.last_inspection = LastInspection(scan.benchmark, state.last_scan, alone)
