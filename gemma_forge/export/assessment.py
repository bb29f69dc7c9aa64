"""A run's final scan by STIG ID, with what was changed and why."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.record.events import Kind, RuleFacts
from gemma_forge.record.reading import StoredEvent, StoredRun, all_runs, latest
from gemma_forge.remediation import waivers
from gemma_forge.remediation.change import State, read_changes
from gemma_forge.remediation.waivers import Waiver
from gemma_forge.reports import stories
from gemma_forge.reports.stories import Attempt, Story
from gemma_forge.scap.results import Result

Say = Callable[[str], None]


class Status(StrEnum):
    OPEN = "open"
    NOT_A_FINDING = "not_a_finding"
    NOT_APPLICABLE = "not_applicable"
    NOT_REVIEWED = "not_reviewed"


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


@dataclass(frozen=True)
class Assessment:
    host_name: str
    time: datetime
    source: str
    by_stig_id: dict[str, list[Judged]]  # a rule that has none stands under its own id

    def status(self, stig_id: str) -> Status:
        return roll_up(rule.result for rule in self.by_stig_id.get(stig_id, ()))

    def comments(self, stig_id: str) -> str:
        rules = self.by_stig_id.get(stig_id, ())
        return "\n\n".join(f"{rule.rule_id}: {rule.comment}" for rule in rules if rule.comment)

    def details(self, stig_id: str) -> str:
        results = [f"{rule.rule_id}: {rule.result}" for rule in self.by_stig_id.get(stig_id, ())]
        return "\n".join([self.source, *(results or ["No rule of the content checks this."])])


def final_scan(run: StoredRun, events: Sequence[StoredEvent], say: Say) -> StoredEvent:
    last = [e for e in events if e.kind in (Kind.SCAN, Kind.APPLY, Kind.REBOOT)][-1:]
    if not (last and last[0].kind is Kind.SCAN and run.summary):
        raise UsageError(
            f"Run {run.id} is {run.status}, and did not end with a full scan.",
            "Let it end, or go on with `remediate --resume`. `gemma-forge runs` lists the others.",
        )
    if undone := run.undone_rules():
        rules = text.count(len(undone), "rule")
        say(f"Warning: the fixes of {rules} were undone after this scan. It is out of date.")
    return last[0]


def assess(run: StoredRun, newer_waivers: Sequence[Waiver] | None, say: Say) -> Assessment:
    """Waivers are often written after the run, so those given now replace the recorded ones."""
    events = run.events()
    scan, about = final_scan(run, events, say), latest(events, Kind.RULES)
    facts = stories.rule_facts(events)
    if not any(rule.stig_ids for rule in facts.values()):
        raise UsageError(
            f"Run {run.id} has no STIG IDs on record.",
            "Run `remediate` again, with content that has them. On a hardened host that is a scan.",
        )
    recorded = list(dict.fromkeys(stories.recorded_waivers(events).values()))
    holding = waivers.unexpired(recorded if newer_waivers is None else newer_waivers, say)
    waived = waivers.by_rule(holding, {rule_id: rule.stig_ids for rule_id, rule in facts.items()})
    told = {story.id: story for story in stories.tell(run, events, read_changes(run.changes()))}
    earlier = _earlier_changes(run, events, say)
    by_stig_id = defaultdict(list)
    for rule_id, rule in facts.items():
        result = Result(scan.data["results"].get(rule_id, Result.NOT_SELECTED))
        comment = _comment(run, result, told.get(rule_id), waived.get(rule_id))
        if result is Result.PASS and not comment:
            comment = earlier.get(rule_id, "")
        for name in rule.stig_ids or [rule_id]:
            by_stig_id[name].append(Judged(rule_id, rule, result, text.printable(comment)))
    source = (
        f"OpenSCAP with content {about.get('content_version') or 'of unknown version'}, "
        f"on {scan.time:%Y-%m-%d at %H:%M} UTC, in gemma-forge run {run.id}."
    )
    host_name = text.printable(about.get("host_name") or run.target)
    return Assessment(host_name, scan.time, text.printable(source), dict(by_stig_id))


def _earlier_changes(run: StoredRun, events: Sequence[StoredEvent], say: Say) -> dict[str, str]:
    """By rule. After a rollout, the record holds no such run for this target."""
    recorded = {other.id: other for other in all_runs(run.state_dir) if other.target == run.target}
    comments: dict[str, str] = {}
    for run_id, rule_ids in stories.other_runs(events).items():
        comments |= dict.fromkeys(rule_ids, f"A change of run {run_id} covers it.")
        if other := recorded.get(run_id):
            if other.undone_rules().keys() & rule_ids:
                say(f"Warning: fixes of run {run_id} were undone after this scan.")
            changes = read_changes(other.changes())
            attempts = (Attempt(r, c) for c in changes for r in c.rule_ids if r in rule_ids)
            comments |= {a.rule_id: _what_changed(other, a) for a in attempts if a.worked}
    return comments


def _comment(run: StoredRun, result: Result, story: Story | None, waiver: Waiver | None) -> str:
    kept = [a for a in (story.attempts if story else ()) if a.change.state is State.KEPT]
    lines = [_what_changed(run, attempt) for attempt in kept if attempt.worked]
    if waiver and result is not Result.PASS:
        lines.append(f"It is {waiver}")
    elif result is Result.FAIL and not story:
        lines.append("It was outside this run's selection.")
    elif story and story.outcome == "waived":
        lines.append(f"Its waiver no longer holds. It was {story.reason}")
    elif story and not (lines and result is Result.PASS):
        lines.append(f"{story.outcome.replace('_', ' ').capitalize()}: {story.reason}")
    return "\n".join(lines)


def _what_changed(run: StoredRun, attempt: Attempt) -> str:
    change, label = attempt.change, attempt.change.label_for(attempt.rule_id)
    files = text.some(attempt.run.touched if attempt.run else (), 12)
    lines = [
        f"Changed by the {label}, in change {change.number} of run {run.id}.",
        f"Plan: {change.plan}",
        f"Files: {files}" if files else "",
        f"Script:\n{text.shorten(change.script.fix, 1000)}" if change.script else "",
        f"Kept by the {change.actor}: {change.reason}",
    ]
    return "\n".join(filter(None, lines))
