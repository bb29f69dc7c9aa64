"""What the Auditor is told: what was applied, and the evidence about it."""

from gemma_forge.harness.briefing.common import harm, join, what_changed
from gemma_forge.history.change import Change, FixRun
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.worklist import Worklist
from gemma_forge.text import as_output, count, shorten, some

DETAILED = 2  # rules that are told with their description
REMEMBERED = 4  # scripts of earlier runs that the Auditor gets in full
# It advises nothing. Small changes flip a small model's verdicts.
VERDICTS = (
    "If the host works, call keep_fix. "
    "If the change broke the host or fixed nothing, call revert_last_fix."
)
WEIGH = "If what it fixed outweighs what else it changed, call keep_fix. Else call revert_last_fix."
BEYOND_ITS_RULE = "The change goes beyond its rule. Call revert_last_fix, and say what it changed."
ASK_A_PERSON = (
    "The change goes beyond its rule. Call revert_last_fix, or keep_fix to let the administrator "
    "decide."
)


def opening(operations: Operations) -> list[str]:
    """A try has been checked already, so the Auditor gets the report with it."""
    change = operations.open_change
    assert change
    return [*_applied(change, operations.worklist), *(_evidence(change) if change.health else ())]


def _applied(change: Change, worklist: Worklist) -> list[str]:
    rules = f"{count(len(change.applied), 'rule')}: {some(change.applied, 3)}"
    shown = (worklist[r].rule for r in change.applied if len(change.applied) <= DETAILED)
    about = [f"Rule {rule.id}: {rule.title}. {shorten(rule.description, 120)}" for rule in shown]
    if change.script and change.script.is_typed:
        titles = (worklist[r].rule.title for r in change.applied[:DETAILED])
        edits = (
            "" if _edited_lines(change) else f" Its edits: {shorten(change.script.summary, 300)}"
        )
        return [f"The Worker edited the host for: {'; '.join(titles)}.{edits}"]
    if change.script:
        return [
            f"The Worker ran a script for {rules}.",
            *about,
            f"Its summary: {shorten(change.script.summary, 100)}",
            f"Its script:\n{shorten(change.script.fix, 600)}",
        ]
    remembered = {change.runs[r].script: r for r in change.applied if change.is_models(r)}
    others = (
        change.origins.get(r, "vendor fix") for r in change.applied if not change.is_models(r)
    )
    kinds = [f"{name}es" for name in dict.fromkeys(others)]
    kinds += ["a model's scripts from an earlier run"] * bool(remembered)
    return [
        f"The Worker applied {' and '.join(kinds)} for {rules}.",
        *about,
        *(
            f"For {r}, a model wrote this in {_earlier_run(change, r)}:\n{shorten(script, 400)}"
            for script, r in list(remembered.items())[:REMEMBERED]
        ),
    ]


def _earlier_run(change: Change, rule_id: str) -> str:
    return f"run {change.proved[rule_id]}" if rule_id in change.proved else "an earlier run"


def health_report(change: Change, operations: Operations) -> str:
    return join([*_evidence(change), verdicts(change, operations)])


def _evidence(change: Change) -> list[str]:
    failing = [rule_id for rule_id in change.applied if rule_id not in change.effective]
    overridden = [f"{r}: {change.overridden[r]}" for r in failing if r in change.overridden]
    effects = _side_effects(change)
    moved = [name for _, names in change.differences or () for name in names]
    is_told_by_lines = moved and {f"{name}:" for name in moved} <= set(_edited_lines(change))
    return [
        "" if is_told_by_lines else what_changed(change),
        *_own_work(change),
        f"Scanner: {len(change.passing)} of {len(change.applied)} selected rules now pass.",
        f"Waiting for a reboot: {some(change.pending_reboot, 4)}." if change.pending_reboot else "",
        f"Not passing: {some(failing, 4)}." if failing else "",
        f"Not in force. {as_output(join(overridden), 200)}" if overridden else "",
        f"Side effects. {as_output(join(effects), 400)}" if effects else "",
        f"Passed before and fail now: {some(change.regressed, 6)}." if change.regressed else "",
        f"This fix and that of {some(change.conflicts, 3)} undo each other."
        if change.conflicts
        else "",
        harm(change, 500) or "The host works: every probe passed.",
        "" if change.effective else "The change fixed nothing.",
    ]


def _side_effects(change: Change) -> list[str]:
    runs = ((key, run) for key, run in change.runs.items() if key not in change.dropped)
    found = [(effect, key or "the script") for key, run in runs for effect in run.side_effects]
    found.sort(key=lambda pair: not pair[0].is_forbidden)
    return list(dict.fromkeys(f"{whose} {effect.text}" for effect, whose in found))


def _own_runs(change: Change) -> list[FixRun]:
    """A model's scripts, or a fix that came alone."""
    shown = [r for r in change.applied if change.is_models(r) or len(change.applied) == 1]
    return list({run.script: run for r in shown if (run := change.run_for(r))}.values())


def _edited_lines(change: Change) -> list[str]:
    return [
        line
        for run in _own_runs(change)
        for diff in run.diffs or ()
        if (own := [line for line in diff.lines or () if line[:1] in "+-"])
        for line in (f"{diff.path}:", *own)
    ]


def _own_work(change: Change) -> list[str]:
    edits, output = _edited_lines(change), join(run.output for run in _own_runs(change))
    return [
        f"Lines changed. {as_output(join(edits), 400)}" if edits else "",
        f"It printed. {as_output(output, 150)}" if output else "",
    ]


def verdicts(change: Change, operations: Operations) -> str:
    if change.harm or not change.effective:
        return VERDICTS
    if change.overreach:
        return ASK_A_PERSON if operations.has_a_person else BEYOND_ITS_RULE
    if operations.worklist.mended_later(change):
        return f"Later fixes need this one, and the run has fixes for what it undid. {WEIGH}"
    return WEIGH if change.regressed or _side_effects(change) else VERDICTS
