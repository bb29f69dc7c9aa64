"""Bring what earlier runs proved, and what they saw fail, into a fresh ledger. Never advice."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gemma_forge import text
from gemma_forge.record.lessons import EndedRun, ProvedScript
from gemma_forge.remediation.change import Change, ReadyFix, State, read_changes
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.standing import Outcome, Standing
from gemma_forge.scap.results import Result, short_id
from gemma_forge.target.replies import Kept


@dataclass(frozen=True)
class Terms:
    patterns: Sequence[str]  # a rule that is named by its own id starts afresh
    may_reboot: bool


@dataclass
class _Memory:
    failures: list[tuple[str, Change]] = field(default_factory=list)  # with their run's id
    given_up: str | None = None
    waits_for_reboot: bool = False


def offer_proved(ledger: Ledger, proved: Sequence[ProvedScript]) -> None:
    """The newest for each rule. It goes first, unless the vendor's fix never had its chance."""
    offered: set[str] = set()
    for one in proved:
        # The script would change the others too.
        rules = [ledger.standings.get(rule_id) for rule_id in one.rule_ids]
        if all(standing and standing.in_scope and not standing.waiver for standing in rules):
            for rule_id in set(one.fixed) - offered:
                fixes = ledger[rule_id].fixes
                place = 0 if one.vendor_fixes_were_on else len(fixes)
                fixes.insert(place, ReadyFix(one.script, one.run_id))
            offered |= set(one.fixed)


def recall_failures(
    ledger: Ledger, runs: Sequence[EndedRun], kept: Sequence[Kept], boot: str, terms: Terms
) -> str | None:
    """Returns a sentence on what was recalled."""
    on_host = {change.label.run_id for change in kept}
    afresh = {short_id(pattern.strip()).lower() for pattern in terms.patterns}
    memories = {r: _Memory() for r in ledger.open_rules() if r.lower() not in afresh}
    for run in runs:
        changes = read_changes(run.changes)
        if not _was_on_this_host(run, changes, on_host, ledger):
            continue
        for rule_id in memories.keys() & run.outcomes.keys():
            if run.outcomes[rule_id] == Outcome.FIXED:
                memories[rule_id] = _Memory()  # it has drifted since, and can be fixed again
                continue
            own = [change for change in changes if rule_id in change.rule_ids]
            _take_in(memories[rule_id], ledger[rule_id], run, own, boot)
            # Without a kept change the host is as the user found it, and a new run is a new try.
            if run.by_agents and run.is_complete and on_host:
                _take_in_verdict(memories[rule_id], rule_id, run, own, ledger)
    recalled = [r for r, memory in memories.items() if _apply(memory, r, ledger, terms)]
    rules = text.count(len(recalled), "rule")
    return f"What failed or was given up in earlier runs holds for {rules}." if recalled else None


def _was_on_this_host(
    run: EndedRun, changes: Sequence[Change], on_host: set[str], ledger: Ledger
) -> bool:
    """A target's name says little: the host may have been reinstalled, reset or undone since."""
    if any(change.state is State.KEPT for change in changes):
        return run.run_id in on_host
    failing = {rule_id for rule_id, result in ledger.results().items() if result is Result.FAIL}
    return failing == {r for r, result in run.last_scan.items() if result == Result.FAIL}


def _take_in(
    memory: _Memory, standing: Standing, run: EndedRun, changes: Sequence[Change], boot: str
) -> None:
    rule_id = standing.rule.id
    for change in changes:
        was_kept = change.state is State.KEPT and rule_id in change.effective
        memory.waits_for_reboot = (
            was_kept and rule_id in change.pending_reboot and change.boot == boot
        )
        if (was_kept and not memory.waits_for_reboot) or change.observed_failure(rule_id):
            memory.failures.append((run.run_id, change))


def _take_in_verdict(
    memory: _Memory, rule_id: str, run: EndedRun, changes: Sequence[Change], ledger: Ledger
) -> None:
    # Whether an access rule is refused depends on this run's settings.
    was_refused = not changes and any(entry.names(rule_id) for entry in ledger.order.access)
    said = run.deferred.get(rule_id) or (changes and changes[-1].why_not(rule_id))
    if said and not was_refused and run.outcomes[rule_id] != Outcome.PENDING_REBOOT:
        memory.given_up = f"{said} (run {run.run_id})"


def _apply(memory: _Memory, rule_id: str, ledger: Ledger, terms: Terms) -> bool:
    standing = ledger[rule_id]
    # A run that may reboot applies the fix itself, so that a failed boot can take it back.
    standing.pending_reboot = memory.waits_for_reboot and not terms.may_reboot
    for run_id, change in memory.failures:
        standing.earlier.append(change)
        standing.own_failures += 1
        ledger.spend(rule_id, change, f"run {run_id}")
    has_new_script = standing.ready_fix and standing.ready_fix.proved_in
    if memory.given_up and not has_new_script:
        ledger.defer(rule_id, memory.given_up)
    return bool(memory.failures or standing.deferred)
