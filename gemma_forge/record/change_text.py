"""Describe a change, and why it failed, in sentences for people and models."""

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.wording import some
from gemma_forge.record import blame, leftovers
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import RuleFacts


def fix_label(change: Change, *rule_ids: str) -> str:
    """Name the kind of fix that the change has for these rules, or for all its rules."""
    if change.script:
        edited = "edited " if change.script.is_edited else ""
        return f"{edited}script ({change.script.summary})"
    if not change.fixes:
        return FixSource.UNKNOWN.label
    sources = dict.fromkeys(map(change.source_of, rule_ids or change.rule_ids))
    return " and ".join(source.label for source in sources)


def observed_failure(change: Change, rule_id: str) -> str | None:
    """Say what the probes and the scanner held against the rule's fix, whatever a model said."""
    run, evidence = change.run_for(rule_id), change.evidence
    if not run or not blame.was_judged(change) or rule_id in blame.unblamed_rules(change):
        return None
    fix = f"the {change.source_of(rule_id).label}"
    if change.harm and rule_id not in evidence.dropped:
        return f"{fix} breaks the host: {change.harm}"
    if obstacle := blame.local_obstacle(change, rule_id):
        return f"{fix} {obstacle}"
    if rule_id not in change.effective and (evidence.differences or run.status):
        said = f" (it said: {run.complaint})" if run.complained else ""
        return f"{fix} does not make it pass{said}"
    if evidence.regressed and change.state is not State.KEPT:
        clash = "undo each other" if evidence.conflicts else "cannot both hold"
        return f"its fix and {some(evidence.conflicts or evidence.regressed, 3)} {clash}"
    return None


def why_not_closed(change: Change, rule_id: str) -> str:
    """Say why the change did not close the rule."""
    label, verdict = fix_label(change, rule_id), change.verdict
    is_dropped = rule_id in change.evidence.dropped
    obstacle = blame.local_obstacle(change, rule_id)
    if obstacle and (change.state is State.KEPT or is_dropped):
        return f"the {label} {obstacle}"
    if blame.was_cut_short_before(change, rule_id):
        culprit = blame.culprit_of(change)
        return f"its fix did not run: the batch ended when the fix of {culprit} did harm"
    if is_dropped:
        return f"the {label} did not make it pass, and was taken out again"
    if change.state is State.KEPT:
        return f"the {label} was kept for other rules, and did not make this one pass"
    if verdict.left_out:
        return f"the {label} failed on the twin, and was left out"
    if change.state is State.ABANDONED:
        return verdict.reason
    if change.state is State.UNRESTORED:
        return f"the {label} was not kept ({verdict.reason}), and could not be restored whole"
    if verdict.actor is Actor.WORKER:
        summary = change.script.summary if change.script else ""
        return f"the try ({summary}) failed: {verdict.reason}"
    why = f" The Auditor: {verdict.auditors_reason}" if verdict.auditors_reason else ""
    return f"{label} {change.state} by the {verdict.actor}: {verdict.reason}{why}"


def passes_by_remains(change: Change, rule: RuleFacts) -> str:
    """Say that a rule may pass only because of what is left of a change that was not kept."""
    left = leftovers.concerning(change, rule)
    where = f" in {some(left, 3)}" if left else ""
    return f"change {change.number} was not kept, so it may pass only by what is left{where}"
