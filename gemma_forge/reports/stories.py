"""What happened to each rule in a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from gemma_forge.record.events import Kind, RuleFacts
from gemma_forge.record.reading import StoredEvent, StoredRun, latest
from gemma_forge.remediation.change import Change, FixRun, State
from gemma_forge.remediation.scope import Scope
from gemma_forge.remediation.standing import Outcome
from gemma_forge.remediation.waivers import Waiver
from gemma_forge.scap.results import Result
from gemma_forge.target.diffs import FileDiff

SEVERITIES = ("high", "medium", "low", "unknown")
UNCHECKED = "unchecked"  # the scanner gives no verdict
UNDONE = "undone"
_NO_VERDICT = (Result.NOT_CHECKED, Result.ERROR, Result.UNKNOWN)


@dataclass(frozen=True)
class Attempt:
    rule_id: str
    change: Change

    @property
    def worked(self) -> bool:
        return self.change.state is State.KEPT and self.rule_id in self.change.effective

    @property
    def failed(self) -> bool:
        """By its own fault: not with a batch, and not because the run ended."""
        change = self.change
        judged = change.was_judged and change.state is not State.OPEN
        return judged and not self.worked and self.rule_id not in change.unblamed

    @property
    def verdict(self) -> str:
        if self.rule_id in self.change.unblamed and self.change.state is State.REVERTED:
            return "reverted with its batch"
        return "no effect" if self.failed and self.change.state is State.KEPT else self.change.state

    @property
    def run(self) -> FixRun | None:
        return self.change.run_for(self.rule_id)

    @property
    def diffs(self) -> list[FileDiff]:
        """In a batch, those of the files that this rule's fix wrote."""
        if self.change.script or len(self.change.rule_ids) == 1:
            return list(self.change.diffs)
        own = self.run.touched if self.run and self.rule_id not in self.change.dropped else ()
        return [diff for diff in self.change.diffs if diff.path in own]


@dataclass(frozen=True)
class Story:
    id: str
    facts: RuleFacts
    failed_before: bool
    fails_now: bool
    outcome: str
    reason: str
    attempts: Sequence[Attempt]

    @property
    def severity(self) -> str:
        return self.facts.severity if self.facts.severity in SEVERITIES else "unknown"

    @property
    def needs_person(self) -> bool:
        return self.outcome not in (Outcome.FIXED, Outcome.WAIVED)

    @property
    def is_comeback(self) -> bool:
        return self.outcome == Outcome.FIXED and any(attempt.failed for attempt in self.attempts)


def tell(run: StoredRun, events: Sequence[StoredEvent], changes: Sequence[Change]) -> list[Story]:
    """Every rule within the run's scope that failed at some time, or that has no verdict."""
    scans = [event.data["results"] for event in events if event.kind is Kind.SCAN]
    now = _latest_results(events, changes)
    scope, waived = Scope.recorded(latest(events, Kind.OPTIONS)), recorded_waivers(events)
    facts = rule_facts(events)
    deferred = {
        r: e.data["reason"] for e in events if e.kind is Kind.DEFER for r in e.data["rules"]
    }
    told, undone = run.summary.get("rules", {}), run.undone_rules()
    attempts = defaultdict(list)
    for change in changes:
        for rule_id in change.rule_ids:
            attempts[rule_id].append(Attempt(rule_id, change))
    stories = []
    for rule_id, result in now.items():
        failed_before = scans[0].get(rule_id) == Result.FAIL
        is_known = failed_before or rule_id in attempts or rule_id in told
        about = facts.get(rule_id, RuleFacts())
        is_in_scope = scope.holds(rule_id, about.stig_ids, about.severity)
        if not (is_in_scope and (is_known or result in (Result.FAIL, *_NO_VERDICT))):
            continue
        if rule_id in undone:
            outcome, reason = UNDONE, f"its fix was taken back later, by run {undone[rule_id]}"
        elif rule_id in told:
            outcome, reason = told[rule_id]["outcome"], told[rule_id]["reason"]
        elif rule_id in waived and result != Result.PASS:
            outcome, reason = Outcome.WAIVED, str(waived[rule_id])
        else:
            outcome, reason = _so_far(result, attempts[rule_id], deferred.get(rule_id))
        fails, tried = result == Result.FAIL, attempts[rule_id]
        stories.append(Story(rule_id, about, failed_before, fails, outcome, reason, tried))
    return sorted(stories, key=_most_pressing)


def rule_facts(events: Sequence[StoredEvent]) -> dict[str, RuleFacts]:
    return {r: RuleFacts(**f) for r, f in latest(events, Kind.RULES).get("rules", {}).items()}


def other_runs(events: Sequence[StoredEvent]) -> dict[str, list[str]]:
    """The runs whose fixes the host held when this one began, oldest first, with their rules."""
    return dict(latest(events, Kind.RULES).get("other_runs", {}))


def recorded_waivers(events: Sequence[StoredEvent]) -> dict[str, Waiver]:
    recorded = latest(events, Kind.WAIVERS).get("rules", {})
    return TypeAdapter(dict[str, Waiver]).validate_python(recorded)


def _most_pressing(story: Story) -> tuple[bool, bool, bool, int, str]:
    fixed, unchecked = story.outcome == Outcome.FIXED, story.outcome == UNCHECKED
    return fixed, not story.needs_person, unchecked, SEVERITIES.index(story.severity), story.id


def _latest_results(events: Sequence[StoredEvent], changes: Sequence[Change]) -> Mapping[str, str]:
    checked = {change.number: change.results for change in changes if change.state is State.KEPT}
    results: dict[str, str] = {}
    for event in events:
        if event.kind is Kind.SCAN:
            results = dict(event.data["results"])
        elif event.kind is Kind.KEEP:
            results |= checked.get(event.data["change"], {})
    return results


def _so_far(result: str, attempts: Sequence[Attempt], deferred: str | None) -> tuple[str, str]:
    """For a rule that no summary speaks of."""
    last = attempts[-1] if attempts else None
    if result == Result.PASS and last and last.change.partly_remains:
        return Outcome.REVERTED, last.change.why_it_remains()
    if result == Result.PASS:
        return Outcome.FIXED, last.change.reason if last else "passes since another rule's fix"
    if result in _NO_VERDICT:
        return UNCHECKED, f"the scanner says {result}, so a person must review it"
    if deferred is not None:
        return Outcome.DEFERRED, deferred
    if last and last.worked:
        return Outcome.PENDING_REBOOT, "the fix is in place and needs a reboot"
    if last and last.change.state is not State.OPEN:
        return Outcome.REVERTED, last.change.why_not(last.rule_id)
    return Outcome.NOT_ATTEMPTED, "its change has no verdict yet" if last else "not tried yet"
