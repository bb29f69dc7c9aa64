"""Everything that the agents are told, beyond their instructions.

Each message ends with the call that comes next, because a small model follows that and not a
sequence in its instructions. Numbers passed to `shorten` and `as_output` are tokens.
"""

import contextlib

from gemma_forge.history.change import Change, State
from gemma_forge.history.outcome import last_failure
from gemma_forge.remediation import menu
from gemma_forge.remediation.operations import MOST_ATTEMPTS, Operations
from gemma_forge.remediation.task import Task
from gemma_forge.remediation.worklist import Worklist
from gemma_forge.scap.results import Result, ScanError
from gemma_forge.settings import Role
from gemma_forge.target.channel import HelperError
from gemma_forge.text import as_output, count, shorten, some

BRIEFING_TOKENS = 3600
RECENT = 2  # changes told in full
OLDER = 6  # rules with one line each
OFFERS = 8
DETAILED = 2  # rules that the Worker gets in full
REMEMBERED = 4  # scripts of earlier runs that the Auditor gets in full
DOUBT_AFTER = 2  # failures of a rule's own, after which deferring is named first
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


async def opening(role: Role, operations: Operations) -> str:
    if role is Role.ARCHITECT:
        lines = _history(operations.worklist)
    elif role is Role.WORKER:
        lines = await _assignment(operations)
    else:
        lines = _applied(operations.open_change, operations.worklist)
    return f"{shorten(_join(lines), BRIEFING_TOKENS)}\n{next_call(role, operations)}"


def next_call(role: Role, operations: Operations, *, refused: bool = False) -> str:
    change, assignment = operations.open_change, operations.assignment
    if role is Role.ARCHITECT:
        return scan_summary(operations) if refused else "Call run_stig_scan."
    if role is Role.WORKER and assignment:
        if not refused and any(operations.worklist[r].ready_fix for r in assignment.rule_ids):
            return "Call apply_vendor_fix."
        return "Call apply_fix with a script of your own, or inspect_host."
    if role is Role.AUDITOR and change:
        return _verdicts(change, operations) if change.health else "Call check_health."
    return ""


def _join(lines: list[str]) -> str:
    return "\n".join(filter(None, lines))


def _harm(change: Change, tokens: int) -> str:
    """A probe's fault quotes the host, so ours is the last word."""
    if not change.harm:
        return ""
    return f"Failed probes. {as_output(change.harm, tokens)}\nThe change broke the host."


# The Architect


def _history(worklist: Worklist) -> list[str]:
    recent = worklist.changes[-RECENT:]
    told = {rule_id for change in recent for rule_id in change.rule_ids}
    older = [worklist[r] for r in worklist.open_rules() if worklist[r].attempts and r not in told]
    older = [task for task in older if task.own_failures]
    older.sort(key=lambda task: task.attempts[-1].number)
    return [
        *(
            f"Earlier, {s.rule.id}: {shorten(last_failure(s.state) or '', 50)}"
            for s in older[-OLDER:]
        ),
        *(line for change in recent for line in _retell(change)),
        "" if recent else "The run begins.",
    ]


def _retell(change: Change) -> list[str]:
    title = f"Change {change.number} ({change.rule_names(2)})"
    words = shorten(change.reason, 350)
    if change.state is State.ABANDONED:
        return [f"{title} was not made. {words}"]
    verdict = f'{title}, {shorten(change.label, 60)}: {change.state}. {change.actor}: "{words}"'
    if change.state is State.KEPT:
        return [verdict]
    touched = [
        f"{r or 'script'}: {some(run.touched, 2)}"
        for r, run in change.runs.items()
        if run.touched and change.culprit in (None, r)
    ]
    return [
        verdict,
        _harm(change, 150),
        f"The harm began right after the fix of {change.culprit}." if change.culprit else "",
        f"Files touched. {as_output(_join(touched), 400)}" if touched else "",
    ]


def scan_summary(operations: Operations) -> str:
    worklist = operations.worklist
    fixed = sum(
        s.state.selection.was_finding and s.result is Result.PASS for s in worklist.selected()
    )
    counts = f"{count(len(worklist.open_rules()), 'finding')} open, {fixed} fixed."
    offers = listed_offers(worklist)
    if not offers:
        return f"{counts} Nothing is left to try. Call finish."
    doubtful = [offer.name for offer in offers if _is_doubtful(offer, worklist)]
    if doubtful:
        cue = f"Select a rule only with a new plan for it. Else call defer_rule for {doubtful[0]}."
    else:
        cue = "Call select_rules with one name from this list."
    return _join([f"{counts} Ready next:", *(_offer_line(o, worklist) for o in offers), cue])


def listed_offers(worklist: Worklist) -> list[menu.Offer]:
    return menu.offers(worklist)[:OFFERS]


def _is_doubtful(offer: menu.Offer, worklist: Worklist) -> bool:
    if not offer.needs_script:
        return False
    task = worklist[offer.rule_ids[0]]
    handed_back = sum(change.state is State.ABANDONED for change in task.attempts)
    failures = task.own_failures + handed_back
    return failures >= DOUBT_AFTER or bool(task.state.obstacle)


def _offer_line(offer: menu.Offer, worklist: Worklist) -> str:
    if not offer.needs_script:
        return f"- {offer.name} ({count(len(offer.rule_ids), 'rule')})"
    task = worklist[offer.rule_ids[0]]
    note = "has no vendor fix, needs a script" if worklist.uses_vendor_fixes else "needs a script"
    if failure := last_failure(task.state):
        note = f"{count(len(task.state.tries), 'attempt')}, last: {shorten(failure, 45)}"
    return f"- {offer.name} ({task.state.obstacle or note})"


# The Worker


async def _assignment(operations: Operations) -> list[str]:
    assert operations.assignment
    rule_ids = operations.assignment.rule_ids
    tasks = [operations.worklist[rule_id] for rule_id in rule_ids]
    unfixable = [task for task in tasks if not task.ready_fix]
    lines = [
        f"The Architect selected {count(len(rule_ids), 'rule')}: {some(rule_ids, 6)}.",
        f"Plan: {shorten(operations.assignment.plan, 250)}",
    ]
    for task in tasks if len(tasks) == 1 else unfixable[:DETAILED]:
        lines += await _rule_details(task, operations)
    if len(tasks) > 1:
        reverted = [c for s in tasks for c in s.attempts if c.state is State.REVERTED]
        lines += _retell(max(reverted, key=lambda c: c.number))[:2] if reverted else []
    if any(_concerns_the_network(task) for task in unfixable):
        with contextlib.suppress(HelperError):
            ports = await operations.inspect("ports", "")
            lines.append(f"Ports that listen now. {as_output(ports, 300)}")
    usable = f"{len(tasks) - len(unfixable)} of {len(tasks)}"
    lines.append(f"Vendor fixes that can be applied: {usable}.")
    if proved := sum(bool(s.ready_fix and s.ready_fix.proved_in) for s in tasks):
        lines.append(f"For {proved}, that is a script which worked in an earlier run.")
    return lines


def _concerns_the_network(task: Task) -> bool:
    seen = [change.differences for change in task.state.tries if change.differences]
    return "firewall" in task.rule.id or any(d.firewall or d.network for d in seen)


async def _rule_details(task: Task, operations: Operations) -> list[str]:
    rule = task.rule
    try:
        why = await operations.why_failing(rule)
    except ScanError as error:
        why = error.cause
    values = ", ".join(f"{name}={value}" for name, value in rule.values.items())
    caution, key = task.state.obstacle, task.state.selection.wants_key
    return [
        f"Rule {rule.id}: {rule.title}",
        shorten(rule.description, 300),
        f"Values required: {shorten(values, 120)}" if values else "",
        f"The site has not set {key}. If you need it, call ask_site." if key else "",
        f"Caution: it {caution}." if caution else "",
        f"Why the check fails. {as_output(why, 300)}" if why else "",
        *(
            f"Attempt: {shorten(c.why_not(rule.id), 60)}"
            for c in task.state.tries[-MOST_ATTEMPTS:-RECENT]
        ),
        *(line for change in task.state.tries[-RECENT:] for line in _attempt(change, rule.id)),
    ]


def _attempt(change: Change, rule_id: str) -> list[str]:
    run = change.run_for(rule_id)
    return [
        f"Attempt: {shorten(change.why_not(rule_id), 250)}",
        _harm(change, 120),
        _in_the_way(change, rule_id),
        _what_changed(change) if change.harm else "",
        f"Its script:\n{shorten(run.script, 300)}"
        if run and (change.script or rule_id in change.proved)
        else "",
        as_output(run.output, 150) if run and run.output else "",
    ]


def _in_the_way(change: Change, rule_id: str) -> str:
    """With the lines that the fix lost, so that the Worker can make the exact edit."""
    if not (change.met_local_setting(rule_id) and (run := change.run_for(rule_id))):
        return ""
    said = [f"it {effect}" for effect in run.overreach] or [change.overridden[rule_id]]
    return f"What stood in its way. {as_output(_join(said), 400)}"


def _what_changed(change: Change) -> str:
    changed = [f"{kind}: {some(names, 4)}" for kind, names in change.differences or () if names]
    return f"What changed. {as_output(_join(changed), 250)}"


# The Auditor


def _applied(change: Change | None, worklist: Worklist) -> list[str]:
    assert change
    rules = f"{count(len(change.applied), 'rule')}: {some(change.applied, 3)}"
    shown = (worklist[r].rule for r in change.applied if len(change.applied) <= DETAILED)
    about = [f"Rule {rule.id}: {rule.title}. {shorten(rule.description, 120)}" for rule in shown]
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
    failing = [rule_id for rule_id in change.applied if rule_id not in change.effective]
    overridden = [f"{r}: {change.overridden[r]}" for r in failing if r in change.overridden]
    effects = _side_effects(change)
    lines = [
        _what_changed(change),
        *_own_work(change),
        f"Scanner: {len(change.passing)} of {len(change.applied)} selected rules now pass.",
        f"Waiting for a reboot: {some(change.pending_reboot, 4)}." if change.pending_reboot else "",
        f"Not passing: {some(failing, 4)}." if failing else "",
        f"Not in force. {as_output(_join(overridden), 200)}" if overridden else "",
        f"Side effects. {as_output(_join(effects), 400)}" if effects else "",
        f"Passed before and fail now: {some(change.regressed, 6)}." if change.regressed else "",
        f"This fix and that of {some(change.conflicts, 3)} undo each other."
        if change.conflicts
        else "",
        _harm(change, 500) or "The host works: every probe passed.",
        "" if change.effective else "The change fixed nothing.",
    ]
    return _join([*lines, _verdicts(change, operations)])


def _side_effects(change: Change) -> list[str]:
    runs = ((key, run) for key, run in change.runs.items() if key not in change.dropped)
    found = [(effect, key or "the script") for key, run in runs for effect in run.side_effects]
    found.sort(key=lambda pair: not pair[0].is_forbidden)
    return list(dict.fromkeys(f"{whose} {effect.text}" for effect, whose in found))


def _own_work(change: Change) -> list[str]:
    """The lines and the output of a model's scripts, or of a fix that came alone."""
    shown = [r for r in change.applied if change.is_models(r) or len(change.applied) == 1]
    runs = {run.script: run for r in shown if (run := change.run_for(r))}.values()
    edits = [
        line
        for run in runs
        for diff in run.diffs or ()
        if (own := [line for line in diff.lines or () if line[:1] in "+-"])
        for line in (f"{diff.path}:", *own)
    ]
    output = _join([run.output for run in runs])
    return [
        f"Lines changed. {as_output(_join(edits), 400)}" if edits else "",
        f"It printed. {as_output(output, 150)}" if output else "",
    ]


def _verdicts(change: Change, operations: Operations) -> str:
    if change.harm or not change.effective:
        return VERDICTS
    if change.overreach:
        return ASK_A_PERSON if operations.has_a_person else BEYOND_ITS_RULE
    return WEIGH if change.regressed or _side_effects(change) else VERDICTS
