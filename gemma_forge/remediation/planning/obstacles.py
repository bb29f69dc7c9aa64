"""Record why no script is likely to close a rule, as soon as that is known."""

import base64
import contextlib
from collections import defaultdict
from collections.abc import Iterable

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.blame import counts_as_try
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.scap.content import tailoring
from gemma_forge.scap.content.names import matches
from gemma_forge.scap.content.origin import RuleOrigin, stig_id_of
from gemma_forge.scap.scanning.results import ScanError
from gemma_forge.scap.scanning.scanner import Scanner

_MOST_OFFENDERS = 10


def note_needs_of_people(worklist: Worklist, record: Record, rule_ids: Iterable[str]) -> None:
    """Record which of these rules need a person, going by `order.toml` and their fixes' output."""
    found = {}
    for task in (worklist[r] for r in rule_ids if not worklist[r].state.selection.needs_person):
        rule_id, order = task.rule.id, worklist.order
        runs = (c.run_for(rule_id) for c in task.state.tries if counts_as_try(c, rule_id))
        entry = order.manual_entry(rule_id, "\n".join(run.output for run in runs if run))
        if not entry:
            continue
        has_own_fix = any(f.source not in (FixSource.VENDOR, FixSource.PROVED) for f in task.fixes)
        # A built-in or site's fix brings what a person would. Only its failure can show otherwise.
        has_shown_it = entry.output and not task.ready_fix
        if has_shown_it or not has_own_fix:
            found[rule_id] = entry.reason
    if found:
        record.add(events.ObstaclesFound(needs_person=found))


def note_what_the_site_leaves(worklist: Worklist, record: Record) -> None:
    """Block a rule of DISA's benchmark if the site has ruled out its requirement.

    The site does that by waiving, declining, excluding or tailoring out the content's rule. Fixing
    the benchmark's rule would make the same change all the same.
    """
    state, blocked = record.state, {}
    excluded, tailored = record.run.options.excluded, base64.b64decode(record.run.setup.tailoring)
    by_stig_id = defaultdict(list)
    for rule in (
        state.rules[r] for r in state.known_rules if state.rules[r].origin is RuleOrigin.CONTENT
    ):
        for stig_id in rule.facts.stig_ids:
            by_stig_id[stig_id].append(rule)
    for rule_id in (
        task.rule.id for task in worklist.selected() if task.rule.origin is RuleOrigin.BENCHMARK
    ):
        own = by_stig_id[stig_id_of(rule_id)]
        is_unscanned = all(rule.result is Result.NOT_SELECTED for rule in own)
        for rule in own:
            if rule.is_held or rule.exceptions or rule.refusals or matches(rule.id, excluded):
                blocked[rule_id] = f"is the requirement of {rule.id}, which is to stay as it is"
            elif is_unscanned and tailoring.may_leave_out(tailored, rule.id):
                blocked[rule_id] = (
                    f"is the requirement of {rule.id}, which the tailoring leaves out"
                )
    if blocked:
        record.add(events.ObstaclesFound(blocked=blocked))


def note_unlisted_offenders(worklist: Worklist, record: Record) -> None:
    """Block a rule with exceptions whose offenders are unknown, since its fix could change them."""
    why = "could change what a waiver excepts, since the scanner cannot list the rule's offenders"
    rules = (task.state for task in worklist.selected() if task.is_open)
    if blocked := {rule.id: why for rule in rules if rule.exceptions and rule.offenders is None}:
        record.add(events.ObstaclesFound(blocked=blocked))


async def note_offenders(worklist: Worklist, scanner: Scanner, record: Record) -> None:
    """Record the offenders of each open rule that a person will close by such a list."""
    for entry in (entry for entry in worklist.order.needs_person if entry.lists_offenders):
        failing = (task for task in worklist.selected() if task.result is Result.FAIL)
        for task in (task for task in failing if entry.names(task.rule.id)):
            with contextlib.suppress(ScanError):
                unmet = await scanner.unmet(task.rule)
                if found := [
                    str(one) for condition in unmet.nearest for one in condition.offenders
                ]:
                    why = f"{entry.reason}: {some(found, _MOST_OFFENDERS)}"
                    record.add(events.ObstaclesFound(needs_person={task.rule.id: why}))


def lacking(worklist: Worklist, given_up: Iterable[str]) -> events.ObstaclesFound:
    """Find the open rules that build on one of the rules that were given up."""
    needs = {r: worklist.builds_on(r) for r in worklist.open_rules()}
    return events.ObstaclesFound(
        lacks={r: lacked for lacked in given_up for r in needs if matches(lacked, needs[r])}
    )


def note_lacks(worklist: Worklist, record: Record, given_up: Iterable[str]) -> None:
    """Record what `lacking` finds, if anything."""
    if (found := lacking(worklist, given_up)).lacks:
        record.add(found)
