"""What the Auditor is told: what was applied, and the evidence about it."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from gemma_forge.harness.briefing.common import harm, join, what_changed
from gemma_forge.harness.briefing.templates import Cue, Wording
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.wording import some
from gemma_forge.record.blame import culprit_of, was_cut_short_before
from gemma_forge.record.change import Change, FixRun
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.text import as_output, count, shorten

DETAILED = 2  # rules that are told with their description
REMEMBERED = 4  # scripts of earlier runs that the Auditor gets in full


def opening(operations: Operations, wording: Wording) -> str:
    """Tell what was applied, with the evidence if the change was already checked or did harm."""
    change = operations.change_to_judge
    assert change
    report = _report(change, wording) if has_report(change, operations) else ""
    return join([_applied(change, operations.worklist, wording), report])


def next_call(change: Change, operations: Operations) -> Cue:
    """Choose the Auditor's cue: the check, or else the verdicts that are allowed."""
    if not has_report(change, operations):
        return Cue("check")
    if (
        operations.may_keep
        or change.harm
        or (change.evidence.overreach and not operations.has_a_person)
    ):
        return _verdicts(change, operations)
    return Cue("may_not_stay")


def has_report(change: Change, operations: Operations) -> bool:
    """Tell whether the Auditor has the evidence, or must still ask for it."""
    return operations.is_reported or bool(change.harm)


def _applied(change: Change, worklist: Worklist, wording: Wording) -> str:
    """Tell which rules the change is for, and show any script that a model wrote."""
    if change.script and change.script.is_typed:
        titles = "; ".join(worklist[r].rule.title for r in change.applied[:DETAILED])
        summary = "" if _edits(change) else shorten(change.script.summary, 300)
        return wording.message("edits", titles=titles, summary=summary)
    ran = [r for r in change.applied if not was_cut_short_before(change, r)]
    names = f"{count(len(ran), 'rule')}: {some(ran, 3)}"
    rules = [
        {"id": rule.id, "title": rule.title, "description": shorten(rule.description, 120)}
        for rule in (worklist[r].rule for r in ran if len(ran) <= DETAILED)
    ]
    if change.script:
        summary, script = shorten(change.script.summary, 100), shorten(change.script.fix, 600)
        return wording.message("script", names=names, rules=rules, summary=summary, script=script)
    by_model = {change.evidence.runs[r].script: r for r in ran if change.source_of(r).is_by_model}
    remembered = [
        {"rule": r, "run": _earlier_run(change, r), "script": shorten(script, 400)}
        for script, r in list(by_model.items())[:REMEMBERED]
    ]
    others = (s for s in map(change.source_of, change.applied) if not s.is_by_model)
    named = (FixSource.VENDOR if source is FixSource.EDITED else source for source in others)
    kinds = [source.plural for source in dict.fromkeys(named)]
    if remembered:
        kinds.append("a model's scripts from an earlier run")
    return wording.message(
        "ready_fixes", kinds=" and ".join(kinds), names=names, rules=rules, remembered=remembered
    )


def _earlier_run(change: Change, rule_id: str) -> str:
    fix = change.fix_for(rule_id)
    return f"run {fix.proved_in}" if fix and fix.proved_in else "an earlier run"


def health_report(change: Change, operations: Operations, wording: Wording) -> str:
    """Answer `check_health` with the evidence and the cue for the verdict."""
    return join([_report(change, wording), wording.cue(_verdicts(change, operations))])


def _report(change: Change, wording: Wording) -> str:
    """Tell what changed, and what the scanner and the probes found."""
    evidence, edits = change.evidence, _edits(change)
    is_scanned = bool(evidence.results or not change.harm)
    failing = [rule_id for rule_id in change.applied if rule_id not in change.effective]
    overridden = (f"{r}: {evidence.overridden[r]}" for r in failing if r in evidence.overridden)
    moved = {name for _, names in evidence.differences or () for name in names}
    if is_scanned:
        lists_changes = not (moved and moved <= {path for path, _ in edits})  # the lines tell it
    else:
        lists_changes = bool(moved)
    return wording.message(
        "report",
        changed=what_changed(change) if lists_changes else "",
        lines=_quoted((row for path, lines in edits for row in (f"{path}:", *lines)), 400),
        output=_quoted((run.output for run in _own_runs(change)), 150),
        is_scanned=is_scanned,
        passing=len(change.passing),
        applied=len(change.applied),
        pending=_listed(evidence.pending_reboot, 4),
        excepted=_listed(evidence.excepted, 4),
        failing=_listed(failing, 4),
        overridden=_quoted(overridden, 200),
        side_effects=_quoted(_side_effects(change), 400),
        regressed=_listed(evidence.regressed, 6),
        conflicts=_listed(evidence.conflicts, 3),
        culprit=culprit_of(change),
        harm=harm(change, 500),
        fixed_any=bool(change.effective),
    )


def _quoted(lines: Iterable[str], tokens: int) -> str:
    return as_output(said, tokens) if (said := join(lines)) else ""


def _listed(names: Sequence[str], most: int) -> str:
    return some(names, most) if names else ""


def _side_effects(change: Change) -> list[str]:
    """List the side effects of the fixes that are in place, the forbidden ones first."""
    runs = ((r, run) for r, run in change.evidence.runs.items() if r not in change.evidence.dropped)
    found = [
        (effect, "the script" if change.script else r)
        for r, run in runs
        for effect in run.side_effects
        if not effect.takes_sites_lines  # these are for people; the Auditor sees the edits
    ]
    found.sort(key=lambda pair: not pair[0].is_forbidden)
    return list(dict.fromkeys(f"{whose} {effect.text}" for effect, whose in found))


def _own_runs(change: Change) -> list[FixRun]:
    """Pick the runs to show in full: a model's, a fix that came alone, and one that did harm."""
    is_alone = len(change.applied) == 1
    shown = [
        r
        for r in change.applied
        if is_alone or change.source_of(r).is_by_model or r == culprit_of(change)
    ]
    return list({run.script: run for r in shown if (run := change.run_for(r))}.values())


def _edits(change: Change) -> list[tuple[str, list[str]]]:
    """List each edited file with its changed lines, without blank lines or direct repeats.

    Withheld lines all read the same, so they would otherwise fill the briefing.
    """
    edits = []
    for diff in (diff for run in _own_runs(change) for diff in run.diffs or ()):
        edited = (line for line in diff.lines or () if line[:1] in "+-" and line[1:].strip())
        if lines := [line for line, _ in groupby(edited)]:
            edits.append((diff.path, lines))
    return edits


def _verdicts(change: Change, operations: Operations) -> Cue:
    """Choose the cue for the verdicts that suit the evidence."""
    if change.harm:
        return Cue("harm")
    if not change.effective:
        return Cue("verdict")
    if change.evidence.overreach:
        return Cue("overreach_with_a_person" if operations.has_a_person else "overreach")
    if change.evidence.regressed or _side_effects(change):
        return Cue("weigh", {"is_mended_later": bool(operations.worklist.mended_later(change))})
    return Cue("verdict")
