"""Render the report of one host: a single HTML file that needs no network."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta

from gemma_forge.assessment import comments, headline
from gemma_forge.assessment.review_notes import assessed
from gemma_forge.protocol.conventions import COPY_DAYS
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Activity
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.reports import (
    change_list,
    conversation_page,
    findings_plot,
    host_health,
    rehearsal,
    requirement_list,
    rule_table,
    templating,
)
from gemma_forge.reports.conversation import Conversation, ConversationEntry
from gemma_forge.reports.overview import Overview
from gemma_forge.reports.rule_table import SEVERITIES, Row
from gemma_forge.scap.content.manual import Manual

# The page's figures link to these filters, so they exist even if they match no row.
_ALWAYS = ("first", "fixed", "failing", "open", "selected")


def render(state: HostState, stored: StoredRun, manual: Manual | None) -> str:
    """Show the host's last known state, and the course, costs and conversation of one run."""
    run, runs = state.runs[stored.id], list(state.runs.values())
    table = rule_table.of_host(state, run, manual)
    tags = Counter(tag for row in table for tag in row.tags)
    iterations = Conversation(stored.events()).iterations
    entries = [entry for iteration in iterations for entry in iteration.entries]
    recent = [r for r in runs if r is run or runs[-1].latest - r.latest < timedelta(COPY_DAYS)]
    found = assessed(state, stored.state_dir, manual)
    return templating.render(
        "report",
        state.site.marking,
        parts=("frame", "conversation", "embedded_conversation"),
        headline=headline.of(found),
        requirements=requirement_list.of_host(found) if found else [],
        has_row={row.rule.id for row in table}.__contains__,
        offenders_of=comments.offenders,
        host=state.host_name or run.options.target,
        as_of=runs[-1].latest,
        run=Overview.of(run),
        runs=[Overview.of(one) for one in runs],
        scope="" if run.is_undo else str(run.options.scope),
        profile=state.last_scan and state.last_scan.run.setup.profile,
        scanned=bool(state.last_scan),
        unscanned=state.unscanned,
        instructions=run.instructions,
        health=host_health.of_host(state),
        rehearsal=rehearsal.of_host(state),
        warnings=_warnings(state, runs[runs.index(run) :]),
        copies=[notice for one in recent for notice in one.copies],
        wanted_keys=state.wanted_keys(),
        kept_days=COPY_DAYS,
        rows=table,
        count=tags.__getitem__,
        groups={
            tag: name for tag, name in rule_table.GROUPS.items() if tags[tag] or tag in _ALWAYS
        },
        severities=_by_severity(table),
        changes=change_list.of_host(state),
        mode_of={one.id: one.options.mode for one in runs},
        iterations=conversation_page.shown(iterations, run),
        requests=conversation_page.packed_requests(stored.requests()),
        iteration_of={(run.id, n): i.number for i in iterations for n in i.changes},
        deferral_of={rule: i.number for i in iterations if i.deferred for rule in i.rules},
        plot=findings_plot.of(run) if run.changes or run.is_undo else None,
        phases=_phases(run, entries),
        usage=conversation_page.usage(entries),
    )


def _warnings(state: HostState, runs: Sequence[RunState]) -> list[str]:
    """Collect the warnings of the report's run and of later ones, and the expired waivers."""
    said = [warning for run in runs for warning in run.warnings]
    if len(state.runs) > 1 and runs[-1].was_refused:
        said.append(f"the later run {runs[-1].id} failed. {runs[-1].error}")
    for rule in state.rules.values():
        waiver = rule.ended_waiver
        if waiver and waiver.has_expired and rule.result is Result.FAIL:
            said.append(waiver.expiry_warning)
    return list(dict.fromkeys(said))


def _by_severity(table: Sequence[Row]) -> dict[str, tuple[int, int]]:
    """Count the findings of each severity, at the first scan and now."""
    before = Counter(row.severity for row in table if "first" in row.tags)
    after = Counter(row.severity for row in table if "failing" in row.tags)
    return {name: (before[name], after[name]) for name in SEVERITIES if before[name] + after[name]}


def _phases(run: RunState, entries: Iterable[ConversationEntry]) -> list[tuple[str, float]]:
    """Return the seconds of each activity, longest first. A crashed run has only the model's."""
    phases: dict[str, float] = {phase.value: spent for phase, spent in run.phases.items()}
    phases[Activity.MODEL.value] = sum(entry.seconds or 0 for entry in entries if entry.is_reply)
    rest = ("everything else", run.seconds - sum(phases.values()))
    listed = [*sorted(phases.items(), key=lambda phase: -phase[1]), rest]
    return [(name, taken) for name, taken in listed if taken >= 0.5]
