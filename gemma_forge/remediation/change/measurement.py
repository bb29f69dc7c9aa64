"""Ask the scanner about a change, without the cost of a full scan."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.engine import counting
from gemma_forge.engine.counting import by_site, of_passing, overlaid
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.changes import Differences
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload, SettingStatus
from gemma_forge.protocol.results import Result, Results
from gemma_forge.record.change import Change, FixRun
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.target import Target
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.scap.content.origin import RuleOrigin, benchmark_rule_id, stig_id_of
from gemma_forge.scap.content.rules import Rule, paths_in
from gemma_forge.scap.scanning import check_costs
from gemma_forge.scap.scanning.results import ScanError
from gemma_forge.scap.scanning.scanner import Scanner


@dataclass(frozen=True)
class Measurement:
    """What changed on the host, and what the scanner and the programs say about it."""

    differences: Differences = field(default_factory=Differences)
    diffs: tuple[FileDiff, ...] = ()
    results: Results = field(default_factory=dict)
    enforcement: Mapping[str, Enforcement] = field(default_factory=dict)
    overridden: Mapping[str, str] = field(default_factory=dict)
    effective: tuple[str, ...] = ()
    pending_reboot: tuple[str, ...] = ()
    regressed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    fault: str | None = None
    blamed: str | None = None  # the fix that the fault comes from, if that is known


async def measure(
    change: Change,
    worklist: Worklist,
    target: Target,
    unloaded: Sequence[PendingReload],
    differences: Awaitable[Differences],
    known: Results,
) -> Measurement:
    """The `known` results still hold, and are not scanned again."""
    found, scanner = Measurement(), target.scanner
    try:
        found = replace(found, differences=await differences)
        files = found.differences.files
        found = replace(found, diffs=await target.host.diffs(files))
        if tampered := [path for path in files if scanner.depends_on(path)]:
            return replace(found, fault=f"it altered the scanner or its content ({tampered[0]})")
        inspected = _of_benchmark(change, worklist)
        rules = [*_affected(change, found.differences, worklist), *inspected]
        scanned: Results = {**known, **await scanner.scan([r for r in rules if r.id not in known])}
        demands = {rule_id: task.rule.demand for rule_id, task in worklist.tasks.items()}
        read = await target.host.enforcement(demands, [*unloaded, *change.unloaded(change.applied)])
    except (HelperError, ScanError) as error:
        return replace(found, fault=f"the host can no longer be checked ({error.cause})")
    earlier = {r: task.state.kept_script for r, task in worklist.tasks.items()}
    read |= by_site(demands, earlier | dict.fromkeys(change.applied, ""))
    scanned = {**_moved_unscanned(read, worklist), **scanned}
    scanned = _with_disagreements(scanned, read, {rule.id for rule in inspected}, worklist)
    results = overlaid(scanned, enforcement := of_passing(scanned, read))
    passing = tuple(r for r in change.applied if results.get(r) is Result.PASS)
    found = replace(found, results=results, enforcement=enforcement, effective=passing)
    if waived := [r for r in results if _ends_waiver(worklist[r], results[r])]:
        fault = f"it also changes {text.some(waived, 3)}, which a waiver holds as it is"
        return replace(found, fault=fault, blamed=_only_fix_near(worklist[waived[0]].rule, change))
    regressed = tuple(
        r for r in results if results[r] is Result.FAIL and worklist[r].result is Result.PASS
    )
    breakers = [c for r in change.applied for c in worklist[r].state.selection.broken_by[-1:]]
    failing = (worklist[r].rule for r in change.applied if scanned.get(r) is Result.FAIL)
    waiting = [rule.id for rule in failing if await _waits_for_reboot(change, rule, scanner)]
    waiting += [r for r in change.applied if r in enforcement and r not in passing]
    overridden = {
        r: read[r].reason
        for r in waiting
        if r in read and read[r].force is SettingStatus.OVERRIDDEN
    }
    pending = tuple(rule_id for rule_id in waiting if rule_id not in overridden)
    return replace(
        found,
        effective=passing + pending,
        pending_reboot=pending,
        overridden=overridden,
        regressed=regressed,
        conflicts=tuple(r for r in regressed if any(r in c.applied for c in breakers)),
    )


def _of_benchmark(change: Change, worklist: Worklist) -> list[Rule]:
    """Its rules for the change's requirements, which are no findings of their own so far."""
    stig_ids = {stig_id for r in change.applied for stig_id in worklist[r].rule.stig_ids}
    tasks = filter(None, (worklist.tasks.get(benchmark_rule_id(name)) for name in sorted(stig_ids)))
    return [task.rule for task in tasks if task.result is Result.NOT_SELECTED]


def _with_disagreements(
    scanned: Results, read: Mapping[str, Enforcement], inspected: set[str], worklist: Worklist
) -> Results:
    """Of the `inspected` rules only those stay that fail although the content is satisfied."""
    own = {r: result for r, result in scanned.items() if r not in inspected}
    counted = {r: task.result for r, task in worklist.tasks.items()}
    counted |= overlaid(own, of_passing(own, read))
    requirements = {r: task.rule.stig_ids for r, task in worklist.tasks.items()}
    theirs = {r: scanned[r] for r in inspected if r in scanned}
    return {**own, **counting.disagreements(theirs, counted, requirements, ())}


def _moved_unscanned(read: Mapping[str, Enforcement], worklist: Worklist) -> Results:
    """Rules that the scanner last passed, and whose setting has come into force or gone out."""
    known = {rule_id: worklist[rule_id].state.enforcement for rule_id in read}
    return {r: Result.PASS for r, was in known.items() if was and was.force is not read[r].force}


def _ends_waiver(task: Task, result: Result) -> bool:
    return bool(task.state.waiver) and (task.result, result) == (Result.FAIL, Result.PASS)


def _only_fix_near(rule: Rule, change: Change) -> str | None:
    runs = {r: run for r in change.applied if (run := change.evidence.runs.get(r))}
    return only_writer(runs, rule.files.__contains__)


def only_writer(runs: Mapping[str, FixRun], is_near: Callable[[str], bool]) -> str | None:
    """In a batch, the one fix that wrote such a file, if there is just one."""
    near = [key for key, run in runs.items() if any(map(is_near, run.touched))]
    return near[0] if len(near) == 1 < len(runs) else None


async def _waits_for_reboot(change: Change, rule: Rule, scanner: Scanner) -> bool:
    """The content's flag is only a hint, so the fix must also show that it has worked."""
    run = change.run_for(rule.id)
    if not (rule.fix_needs_reboot and run and run.status == 0 and run.touched):
        return False
    # Nobody has tested a model's script, so the scanner must at least accept the files it wrote.
    if change.source_of(rule.id).is_by_model:
        return await scanner.fails_on_live_state_only(rule)
    return not run.complained


def _affected(change: Change, differences: Differences, worklist: Worklist) -> list[Rule]:
    """The selection, its neighbours, and rules whose text or kept fix touches what changed."""
    groups = {worklist[rule_id].rule.group for rule_id in change.rule_ids}
    names = [
        *differences.installed,
        *differences.removed,
        *(unit.rpartition(".")[0] for unit in (*differences.started, *differences.stopped)),
        *(key.replace(".", "_") for key in differences.sysctls),
    ]
    files = "\n" + "\n".join(differences.files)
    changed = set(differences.files)
    disas = {
        stig_id_of(r) for r in change.rule_ids if worklist[r].rule.origin is RuleOrigin.BENCHMARK
    }

    def is_near(task: Task) -> bool:
        rule = task.rule
        return (
            (rule.group in groups and task.result is not Result.PASS)
            or not disas.isdisjoint(rule.stig_ids)
            or bool(task.state.waiver)
            or (bool(differences.installed) and task.result is Result.NOT_APPLICABLE)
            or not changed.isdisjoint(task.state.touched)
            or any(name in rule.id for name in names)
            or any(f"\n{path}" in files for path in paths_in(rule.description))
        )

    return [
        task.rule
        for rule_id, task in worklist.tasks.items()
        if rule_id in change.rule_ids
        or (
            task.result is not Result.NOT_SELECTED
            and is_near(task)
            and not check_costs.is_slow(rule_id)
        )
    ]
