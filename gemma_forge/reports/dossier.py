"""Gather what `show` tells of one requirement or rule: its text, state, evidence and history."""

import itertools
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from gemma_forge import text
from gemma_forge.assessment import comments, marks, open_requirements
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.open_requirements import Wait
from gemma_forge.errors import UsageError
from gemma_forge.record.rule import RuleState
from gemma_forge.record.state import HostState
from gemma_forge.reports.rule_table import Attempt
from gemma_forge.scap.content.names import suggestion
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.site.answers import Status


class HistoryStep(BaseModel, frozen=True):
    time: datetime  # when the run began
    run_id: str
    rule: str
    what: str


class Dossier(BaseModel, frozen=True):
    """One requirement on one host, or a rule that is in none. The fields are keys of the JSON."""

    id: str
    v_number: str | None
    category: str | None
    title: str
    description: str
    check: str  # DISA's text, which only the manual has
    fix: str  # likewise
    host_name: str
    status: Status
    waits_for: Wait | None
    comments: str  # as in the checklist
    evidence: str  # the checklist's finding details
    history: list[HistoryStep]


def named(found: Assessment, typed: str) -> list[Dossier]:
    """Describe the requirement with this STIG ID, V-number or CIS number, or those of this rule."""
    wanted, everything = short_id(typed.strip()).lower(), {**found.verdicts, **found.rules}
    meant: dict[str, list[str]] = {}
    for name in everything:
        for spelling in {name, *(rule.id for rule in found.rules.get(name, ()))}:
            meant.setdefault(spelling, []).append(name)
    names = [n for spelling, own in meant.items() if spelling.lower() == wanted for n in own]
    if wanted.startswith("v-"):
        numbered = (name for name in everything if (found.v_number(name) or "").lower() == wanted)
        names += itertools.islice(numbered, 1)
    if names:
        return [_dossier(found, name) for name in names]
    spellings = [*meant, *filter(None, map(found.v_number, everything))]
    raise UsageError(
        f"{text.shorten(typed, 60)!r} is no requirement or rule of {found.host_name}.",
        suggestion(typed, spellings, "Give a STIG ID, a V-number or a rule's id, as `scan` lists."),
    )


def _dossier(found: Assessment, name: str) -> Dossier:
    rules, required = found.rules.get(name, ()), found.in_manual(name)
    is_counted, is_open = name in found.verdicts, name in found.tally.open
    description = "\n\n".join(dict.fromkeys(filter(None, (r.facts.description for r in rules))))
    steps = (step for rule in rules for step in _history(rule, found.state))
    return Dossier(
        id=name,
        v_number=found.v_number(name),
        category=found.category(name),
        title=found.title(name),
        description=required.notes.get("VulnDiscussion", "") if required else description,
        check=required.check if required else "",
        fix=required.fix if required else "",
        host_name=found.host_name,
        status=found.status(name),
        waits_for=open_requirements.described(found, name).waits_for if is_open else None,
        comments=_state(found, name) if is_counted else comments.on_rule(rules[0], found.state),
        evidence=comments.details(found, name),
        history=sorted(steps, key=lambda step: step.time),
    )


def _state(found: Assessment, name: str) -> str:
    return marks.joined(comments.by_hand(found, name), comments.comments(found, name))


def _history(rule: RuleState, state: HostState) -> Iterator[HistoryStep]:
    def step(run_id: str, what: str) -> HistoryStep:
        began = state.runs[run_id].started
        return HistoryStep(time=began, run_id=run_id, rule=rule.id, what=text.one_line(what))

    last = None
    for run in state.runs.values():
        if (result := run.first_results.get(rule.id, last)) != last:
            yield step(run.id, f"the scan of run {run.id} gave {result}")
        last = run.last_results.get(rule.id, result)
    for change in rule.changes.values():
        attempt = Attempt.of(rule, change, state)
        why = rule.undone.get(change.key) or attempt.own_reason or change.verdict.reason
        named = f"{attempt.fix_name or 'no fix'}, in change {change.number}"
        yield step(change.run_id, f"{named}: {attempt.verdict}: {why}")
    if (undo := rule.last_undo) and undo.run_id:
        yield step(undo.run_id, f"a person undid its fix, in run {undo.run_id}")
