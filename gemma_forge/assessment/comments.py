"""Write a requirement's finding details and comments, for an assessor who has not seen the run."""

from gemma_forge import text
from gemma_forge.assessment import open_requirements
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.protocol.messages.offenders import excepted_among
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.change import Change
from gemma_forge.record.change_text import fix_label
from gemma_forge.record.outcome import NO_VERDICT, Outcome, verdict_on
from gemma_forge.record.rule import RuleState
from gemma_forge.record.state import HostState
from gemma_forge.scap.content.origin import RuleOrigin
from gemma_forge.site.answers import Status

_MOST_NAMES = 40


def details(found: Assessment, name: str) -> str:
    """Say how the requirement was checked, and with what result."""
    results = [f"{rule.id}: {_result(rule, found.state)}" for rule in found.rules.get(name, ())]
    lines = [found.source, *(results or ["No rule of the content checks this."])]
    if name in found.verdicts and (evidence := found.evidence(name)):
        digest = found.verdicts[name].evidence
        lines += [f"From the host, with the digest `evidence: {digest}`:", evidence]
    return "\n".join(lines)


def _result(rule: RuleState, state: HostState) -> str:
    said = rule.not_in_force or f"{rule.result}{f' ({rule.evidence})' if rule.evidence else ''}"
    if rule.check_error:
        said = text.printable(f"{rule.result}: {rule.check_error.reason}")
    if rule.origin is RuleOrigin.BENCHMARK and not rule.not_in_force:
        last = state.last_inspection
        when = f", on {last.beside.time:%Y-%m-%d}" if last and not state.benchmark_results() else ""
        said = f"{rule.result} (DISA's benchmark{when})"
    return said + _values(rule, state)


def _values(rule: RuleState, state: HostState) -> str:
    """List the values that the rule was checked against, and where each came from."""
    site = state.site
    values = {n: (v, site.origins.get(n, "the profile")) for n, v in rule.facts.values.items()}
    values |= {n: (v, "the site file") for n, v in rule.facts.demand.inputs}
    return "".join(
        f"\n  {name} = {text.printable(text.shorten(' '.join(value.split()), 300))}, from {origin}"
        for name, (value, origin) in values.items()
    )


def comments(found: Assessment, name: str) -> str:
    """Say what was changed, why the requirement is open if it is, and what a reviewer answered."""
    by_rule = ((rule.id, on_rule(rule, found.state)) for rule in found.rules.get(name, ()))
    said = [f"{rule_id}: {text.printable(words)}" for rule_id, words in by_rule if words]
    verdict, reviews = found.verdicts[name], found.reviews
    is_answered = reviews.answered(name, verdict)
    is_open_by_scan = verdict.status is Status.OPEN and not (is_answered or name in reviews.by_hand)
    if is_open_by_scan and (reason := open_requirements.described(found, name).reason):
        said.append(f"Open: {reason}.")
    if not (answer := reviews.answers.get(name)):
        return "\n\n".join(said)
    if not is_answered:
        why = reviews.why_not(answer, verdict)
        return "\n\n".join([*said, f"The answer {answer.status} does not count: {why}. {answer}"])
    flag = "\nReview it again: DISA's text has changed." if name in reviews.outdated else ""
    return "\n\n".join([f"{answer}{flag}", *([] if verdict.takes_answer else said)])


def by_hand(found: Assessment, name: str) -> str:
    """Say what a person has set in a checklist, if that is the requirement's status."""
    chosen = found.reviews.by_hand.get(name)
    if not chosen or chosen.status is not found.status(name):
        return ""
    return f"{chosen.status.replace('_', ' ').capitalize()} in the checklist. {chosen.comment}"


def on_rule(rule: RuleState, state: HostState) -> str:
    """Say what was changed for one rule, and how it stands unless that has simply fixed it."""
    verdict, kept = verdict_on(rule), rule.kept_by
    lines = _what_changed(rule.id, kept, state) if kept else []
    if verdict.outcome is Outcome.FIXED and not kept:
        runs = (run_id for run_id, fixed in state.unrecorded_fixes.items() if rule.id in fixed)
        lines += [f"A change of run {run_id} covers it." for run_id in runs]
    is_explained = verdict.outcome is Outcome.FIXED and (rule.fixed_by or (lines and not kept))
    lines += offenders(rule)
    if rule.granted and rule.granted.mitigation and rule.result is Result.FAIL:
        lines.append(f"Mitigation: {rule.granted.mitigation}")
    if verdict.outcome is Outcome.WAIVED:
        return "\n".join([*lines, f"It is {verdict.reason}"])
    if rule.exceptions and rule.result is Result.FAIL:
        lines.append(f"It is {rule.granted}")
        if rule.offenders is None:
            return "\n".join([*lines, "No scan has yet listed whether it has other offenders."])
    if (rule.has_failed or rule.result in NO_VERDICT) and not is_explained:
        lines.append(f"{verdict.outcome.replace('_', ' ').capitalize()}: {verdict.reason}")
    if rule.ended_waiver and rule.result is Result.FAIL:
        lines.append(f"Its waiver no longer holds. It was {rule.ended_waiver}")
    return "\n".join(lines)


def offenders(rule: RuleState) -> list[str]:
    """List in sentences the offenders of a rule with exceptions: fixed, excepted, and the rest."""
    left = rule.offenders or ()
    excepted = excepted_among(left, rule.exceptions)
    groups = {
        "Offenders that were fixed": [o for o in rule.fixed_offenders if o not in left],
        "Offenders that the waiver excepts": excepted,
        "Offenders that it does not except": [one for one in left if one not in excepted],
    }
    return [
        f"{title}: {some(list(dict.fromkeys(map(str, listed))), _MOST_NAMES)}."
        for title, listed in groups.items()
        if listed
    ]


def _what_changed(rule_id: str, change: Change, state: HostState) -> list[str]:
    run, label = change.run_for(rule_id), fix_label(change, rule_id)
    day = state.runs[change.run_id].started
    lines = [
        f"Changed by the {label} on {day:%Y-%m-%d} (run {change.run_id}, change {change.number})."
    ]
    if not run:
        return lines
    files = [*run.touched, *(diff.path for diff in run.diffs or ())]
    moved = change.evidence.differences
    if moved and len(change.evidence.distinct_runs) == 1:  # then all that changed is this fix's
        files += moved.files
        kinds = {
            "Packages installed": moved.installed,
            "Packages removed": moved.removed,
            "Services started": moved.started,
            "Services stopped": moved.stopped,
        }
        lines += [f"{kind}: {some(names, _MOST_NAMES)}." for kind, names in kinds.items() if names]
    if files:
        lines.append(f"Files changed: {some(list(dict.fromkeys(files)), _MOST_NAMES)}.")
    return [*lines, *(f"The fix also {effect.text}." for effect in run.side_effects)]
