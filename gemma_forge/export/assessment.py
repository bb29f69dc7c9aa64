"""A host as it last was, by STIG ID, with what was changed and why."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePath

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.history.change import Change
from gemma_forge.history.events import RuleFacts
from gemma_forge.history.outcome import NO_VERDICT, Outcome, verdict_on
from gemma_forge.history.rule import RuleState
from gemma_forge.history.state import HostState, LastScan
from gemma_forge.scap.manual import Manual
from gemma_forge.scap.results import Result
from gemma_forge.site.answers import Answer, Status

Say = Callable[[str], None]


def roll_up(results: Iterable[Result]) -> Status:
    found = set(results)
    if Result.FAIL in found:
        return Status.OPEN
    if not found or found - {Result.PASS, Result.FIXED, Result.NOT_APPLICABLE}:
        return Status.NOT_REVIEWED
    return Status.NOT_APPLICABLE if found == {Result.NOT_APPLICABLE} else Status.NOT_A_FINDING


@dataclass(frozen=True)
class Judged:
    rule_id: str
    facts: RuleFacts
    result: Result
    comment: str
    detail: str  # the result in words, with what it rests on


@dataclass(frozen=True)
class Assessment:
    host_name: str
    time: datetime
    source: str
    by_stig_id: dict[str, list[Judged]]  # a rule that has none stands under its own id
    answers: Mapping[str, Answer] = field(default_factory=dict)
    outdated: Collection[str] = ()  # answers whose requirement DISA has rewritten since
    open_by_hand: Mapping[str, str] = field(default_factory=dict)  # in a checklist; the comments
    review_evidence: Mapping[str, str] = field(default_factory=dict)

    def scanned(self, stig_id: str) -> Status:
        return roll_up(rule.result for rule in self.by_stig_id.get(stig_id, ()))

    def answered(self, stig_id: str) -> Status | None:
        """An Open always stands. Any other answer counts only where the scan decides nothing."""
        if not (answer := self.answers.get(stig_id)):
            return None
        return None if answer.status is not Status.OPEN and self.why_not(answer) else answer.status

    def why_not(self, answer: Answer) -> str | None:
        if self.scanned(answer.stig_id) is not Status.NOT_REVIEWED:
            return "the scan decides this requirement"
        if answer.has_expired:
            return f"it expired on {answer.expires}"
        return "DISA's text has changed since" if answer.stig_id in self.outdated else None

    def status(self, stig_id: str) -> Status:
        if stig_id in self.open_by_hand:
            return Status.OPEN
        return self.answered(stig_id) or self.scanned(stig_id)

    def comments(self, stig_id: str) -> str:
        rules = self.by_stig_id.get(stig_id, ())
        said = [f"{rule.rule_id}: {rule.comment}" for rule in rules if rule.comment]
        if (answer := self.answers.get(stig_id)) and self.answered(stig_id):
            is_alone = self.scanned(stig_id) is Status.NOT_REVIEWED
            flag = "\nReview it again: DISA's text has changed." * (stig_id in self.outdated)
            return "\n\n".join([f"{answer}{flag}", *([] if is_alone else said)])
        if answer:
            said.append(
                f"The answer {answer.status} does not count: {self.why_not(answer)}. {answer}"
            )
        return "\n\n".join(said)

    def details(self, stig_id: str) -> str:
        results = [f"{rule.rule_id}: {rule.detail}" for rule in self.by_stig_id.get(stig_id, ())]
        lines = [self.source, *(results or ["No rule of the content checks this."])]
        if stig_id in self.review_evidence and self.scanned(stig_id) is Status.NOT_REVIEWED:
            lines += ["For the reviewer, from the host:", self.review_evidence[stig_id]]
        return "\n".join(lines)


def last_scan(state: HostState, say: Say) -> LastScan:
    """It must have come after the last fix."""
    changer = state.unscanned
    if not state.last_scan or (changer and not changer.is_undo):
        run = changer or next(reversed(state.runs.values()))
        raise UsageError(
            f"Run {run.id} is {run.status}, and did not end with a full scan.",
            "Let it end, or go on with `remediate --resume`.",
        )
    if changer:
        say(
            f"Warning: the host was not scanned after the undo {changer.id}. The rules whose fixes "
            "it took back count as open."
        )
    return state.last_scan


def assess(state: HostState, say: Say, manual: Manual | None = None) -> Assessment:
    scan, by_stig_id = last_scan(state, say), defaultdict(list)
    rules, run = [state.rules[rule_id] for rule_id in state.known_rules], scan.run
    if not any(rule.facts.stig_ids or rule.facts.rule_numbers for rule in rules):
        raise UsageError(
            f"Run {run.id} has no STIG IDs on record.",
            "Run `remediate` again, with content that has them. On a hardened host that is a scan.",
        )
    for rule in rules:
        detail = (
            rule.not_in_force or f"{rule.result}{f' ({rule.evidence})' if rule.evidence else ''}"
        )
        comment = text.printable(_comment(rule, state))
        judged = Judged(rule.id, rule.facts, rule.result, comment, detail + _rests_on(rule, state))
        for name in _stig_ids(rule.facts, manual) or [rule.id]:
            by_stig_id[name].append(judged)
    source = (
        f"OpenSCAP with content {run.setup.content_version or 'of unknown version'}, "
        f"on {scan.time:%Y-%m-%d at %H:%M} UTC, in gemma-forge run {run.id}."
    )
    if state.site.tailoring:
        source += f" The tailoring is {state.site.tailoring}."
    if state.site.path:
        source += f" The site file is {PurePath(state.site.path).name}."
    if state.unscanned:
        source += f" Fixes were taken back since, by run {state.unscanned.id}."
    host_name = text.printable(state.host_name or run.options.target)
    return Assessment(
        host_name,
        scan.time,
        text.printable(source),
        dict(by_stig_id),
        {answer.stig_id: answer for answer in state.site.answers},
        review_evidence=state.review_evidence,
    )


def _stig_ids(facts: RuleFacts, manual: Manual | None) -> Sequence[str]:
    """As the manual has them, since it may be of another release than the content."""
    required = manual.checked_by(facts.stig_ids, facts.rule_numbers) if manual else []
    return [one.stig_id for one in required] or facts.stig_ids


def _rests_on(rule: RuleState, state: HostState) -> str:
    site = state.site
    values = {n: (v, site.origins.get(n, "the profile")) for n, v in rule.facts.values.items()}
    values |= {n: (v, "the site file") for n, v in rule.facts.demand.inputs}
    lines = (f"\n  {n} = {_one_line(v)}, from {origin}" for n, (v, origin) in values.items())
    return "".join(lines)


def _one_line(value: str) -> str:
    return text.printable(text.shorten(" ".join(value.split()), 300))


def _comment(rule: RuleState, state: HostState) -> str:
    verdict, kept = verdict_on(rule), rule.kept_by
    lines = [_what_changed(rule.id, kept)] if kept else []
    if verdict.outcome is Outcome.FIXED and not kept:
        runs = (run_id for run_id, fixed in state.unrecorded_fixes.items() if rule.id in fixed)
        lines += [f"A change of run {run_id} covers it." for run_id in runs]
    if verdict.outcome is Outcome.WAIVED:
        return "\n".join([*lines, f"It is {verdict.reason}"])
    is_explained = verdict.outcome is Outcome.FIXED and (rule.fixed_by or (lines and not kept))
    if (rule.has_failed or rule.result in NO_VERDICT) and not is_explained:
        lines.append(f"{verdict.outcome.replace('_', ' ').capitalize()}: {verdict.reason}")
    if rule.ended_waiver and rule.result is Result.FAIL:
        lines.append(f"Its waiver no longer holds. It was {rule.ended_waiver}")
    return "\n".join(lines)


def _what_changed(rule_id: str, change: Change) -> str:
    run, label = change.run_for(rule_id), change.label_for(rule_id)
    files = text.some(run.touched if run else (), 12)
    lines = [
        f"Changed by the {label}, in change {change.number} of run {change.run_id}.",
        f"Plan: {change.plan}",
        f"Files: {files}" if files else "",
        *(f"Side effect: it {effect.text}." for effect in (run.side_effects if run else ())),
        f"Script:\n{text.shorten(change.script.fix, 1000)}" if change.script else "",
        f"Kept by the {change.actor}: {change.reason}",
    ]
    return "\n".join(filter(None, lines))
