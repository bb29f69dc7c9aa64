"""What the Architect is told: how the last changes went, and what is ready."""

from gemma_forge.harness.briefing.common import harm, join, left_out, why_it_failed
from gemma_forge.harness.briefing.templates import Cue, Wording
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.blame import culprit_of, local_obstacle
from gemma_forge.record.change import Change, State
from gemma_forge.record.change_text import fix_label
from gemma_forge.record.outcome import last_failure
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.offers import Offer, on_offer
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.settings import Guidance
from gemma_forge.text import as_output, count, shorten

RECENT = 2  # changes told in full
OLDER = 6  # rules with one line each
OFFERS = 8  # the most that are listed
# Of those, the most that need a script. Each takes a turn, and the list is read in every turn.
SCRIPT_OFFERS = 3
DOUBT_AFTER = 2  # after so many failures of one rule, the briefing suggests deferring it


def history(worklist: Worklist, wording: Wording) -> str:
    """Tell how the latest attempts at open rules failed. Nothing else can help a decision."""
    latest = {(c.rule_ids, c.state): c for c in worklist.changes[-RECENT:]}
    recent = [c for c in latest.values() if any(worklist[r].is_open for r in c.rule_ids)]
    told = {rule_id for change in recent for rule_id in change.rule_ids}
    older = [worklist[r] for r in worklist.open_rules() if worklist[r].attempts and r not in told]
    listed = {rule_id for offer in listed_offers(worklist) for rule_id in offer.rule_ids}
    older = [task for task in older if task.own_failures and task.rule.id in listed]
    older = [task for task in older if task.is_ready]  # others have it in their offer's line
    older.sort(key=lambda task: task.attempts[-1].number)
    earlier = [
        {"id": task.rule.id, "failure": shorten(last_failure(task.state) or "", 50)}
        for task in older[-OLDER:]
    ]
    return wording.message("history", earlier=earlier, recent=[join(retell(c)) for c in recent])


def retell(change: Change) -> list[str]:
    """Tell how one change ended, and why. Some of the lines may be empty."""
    title = f"Change {change.number} ({some(change.rule_ids, 2)})"
    words = shorten(change.verdict.reason, 350)
    if change.verdict.left_out:
        return [f"{title} was not made.", left_out([change.verdict.reason], 200)]
    if change.state is State.ABANDONED:
        return [f"{title} was not made. {words}"]
    if change.state is State.FAILED:
        said = (
            change.verdict.explanation and f'worker: "{shorten(change.verdict.explanation, 100)}"'
        )
        return [
            f"{title}, {shorten(fix_label(change), 60)}: failed.",
            why_it_failed(change, 200),
            said,
        ]
    label, actor = shorten(fix_label(change), 60), change.verdict.actor
    verdict = f'{title}, {label}: {change.state}. {actor}: "{words}"'
    if change.state is State.KEPT:
        return [f"{title} was kept.", _cause(change)]
    touched = [
        f"{'script' if change.script else r}: {some(run.touched, 2)}"
        for r, run in change.evidence.runs.items()
        if run.touched and culprit_of(change) in (None, r)
    ]
    return [
        verdict,
        change.verdict.auditors_reason
        and f'auditor: "{shorten(change.verdict.auditors_reason, 350)}"',
        harm(change, 150),
        _cause(change),
        f"The harm began right after the fix of {culprit_of(change)}."
        if culprit_of(change)
        else "",
        f"Files touched. {as_output(join(dict.fromkeys(touched)), 400)}"
        if touched and change.harm
        else "",
    ]


def _cause(change: Change) -> str:
    """Tell why the change's fixes did not work, where that is known."""
    failed = [r for r in change.rule_ids if r not in change.effective and not change.harm]
    causes = (
        f"{r}: {cause}"
        for r in failed[:SCRIPT_OFFERS]
        if (run := change.run_for(r))
        and (cause := local_obstacle(change, r) or (run.complained and run.complaint))
    )
    return f"Cause. {as_output(told, 200)}" if (told := join(causes)) else ""


def scan_summary(operations: Operations, wording: Wording) -> str:
    """Count the findings, list what can be selected, and end with the Architect's cue."""
    worklist = operations.worklist
    fixed = sum(
        s.state.selection.was_finding and s.result is Result.PASS for s in worklist.selected()
    )
    offers = listed_offers(worklist)
    cue, only = _cue(offers, worklist)
    if only and wording.guidance is Guidance.FULL:  # a small model would select another instead
        offers = [only]
    return wording.message(
        "offers",
        findings=count(len(worklist.open_rules()), "finding"),
        fixed=fixed,
        offers=[_about(offer, worklist) for offer in offers],
        cue=wording.cue(cue),
    )


def _cue(offers: list[Offer], worklist: Worklist) -> tuple[Cue, Offer | None]:
    """Choose the Architect's cue. Return with it the offer that can only be deferred, if any."""
    if not offers:
        return Cue("finish"), None
    if worklist[offers[0].rule_ids[0]].state.obstacle and offers[0].needs_script:
        return Cue("needs_a_person", {"name": offers[0].name}), offers[0]
    if hopeless := [offer for offer in offers if any(map(worklist.why_hopeless, offer.rule_ids))]:
        return Cue("hopeless", {"name": hopeless[0].name}), hopeless[0]
    if doubtful := [offer.name for offer in offers if _is_doubtful(offer, worklist)]:
        return Cue("doubtful", {"name": doubtful[0]}), None
    return Cue("choose"), None


def listed_offers(worklist: Worklist) -> list[Offer]:
    """Return the offers that the Architect is shown."""
    offers = on_offer(worklist)[:OFFERS]
    scripts = [offer for offer in offers if offer.needs_script]
    return [offer for offer in offers if offer not in scripts[SCRIPT_OFFERS:]]


def _is_doubtful(offer: Offer, worklist: Worklist) -> bool:
    """Tell whether the offer's rule has failed so often or so badly that deferring may be best."""
    if not offer.needs_script:
        return False
    task = worklist[offer.rule_ids[0]]
    handed_back = sum(change.state is State.ABANDONED for change in task.attempts)
    failures = task.own_failures + handed_back + bool(task.left_out)
    if task.state.obstacle or task.state.harmful_at_boot:  # another fix would cost another reboot
        return True
    return failures >= DOUBT_AFTER


def _about(offer: Offer, worklist: Worklist) -> dict[str, str]:
    if not offer.needs_script:
        return {"name": offer.name, "note": count(len(offer.rule_ids), "rule"), "left_out": ""}
    task = worklist[offer.rule_ids[0]]
    note = "has no vendor fix, needs a script" if worklist.uses_vendor_fixes else "needs a script"
    if task.state.selection.in_use:
        note = "its ready fix would end something in use, needs a script"
    if task.left_out:
        note = "its ready fix was left out, needs a script"
    if failure := last_failure(task.state):
        last = task.state.tries[-1]
        failure = (
            last.verdict.explanation
            if last in task.attempts and last.verdict.explanation
            else failure
        )
        note = f"{count(len(task.state.tries), 'attempt')}, last: {shorten(failure, 45)}"
    note = task.state.obstacle or note
    return {"name": offer.name, "note": note, "left_out": left_out(task.left_out, 150)}
