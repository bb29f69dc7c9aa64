"""Give the runs of older releases the typed events and fields that they did not write.

The first release put some facts only into a note's text, the run's summary or the event `start`.
No other module reads them from there.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gemma_forge.record import events
from gemma_forge.record.enums import Kind
from gemma_forge.record.events import Event, Recorded
from gemma_forge.record.outcome import Outcome

_WARNING = "Warning: "
_AFTER_REBOOT = "since the reboot, "
_UNIT = re.compile(r"[^\s,]+\.(?:service|socket|timer|path)\b")


@dataclass(frozen=True, kw_only=True)
class _StartWithSetup(events.WorkStarted):
    """The event `start` of record format 1, which also says what the run scans with."""

    content: str = ""
    identity: str = ""
    profile: str = ""


def older_event_type(kind: Kind, data: Mapping[str, Any]) -> type[Event] | None:
    """Return the type to read a row as, if the row has fields that today's type lacks."""
    return _StartWithSetup if kind is Kind.START and "content" in data else None


def completed_run(rows: Sequence[Recorded], summary: Mapping[str, Any]) -> list[Recorded]:
    """Return one run's events as today's release would have written them."""
    completed = list(_with_warnings(_with_setup(rows)))
    if _is_of_first_release(rows) and summary.get("rules"):
        completed.append(replace(rows[-1], event=_memory_in(summary)))
    return completed


def _with_setup(rows: Sequence[Recorded]) -> list[Recorded]:
    """Complete each survey from the event `start` that follows it."""
    completed, start = [], _StartWithSetup(models={})
    for row in reversed(rows):
        event = row.event
        if isinstance(event, _StartWithSetup):
            start = event
        elif isinstance(event, events.OptionsGiven):  # earlier rows are from before a resumption
            start = _StartWithSetup(models={})
        elif isinstance(event, events.Surveyed):
            event = replace(
                event,
                content=event.content or start.content,
                profile=event.profile or start.profile,
                identity=event.identity or start.identity,
            )
        completed.append(row if event is row.event else replace(row, event=event))
    return completed[::-1]


def _with_warnings(rows: Sequence[Recorded]) -> Iterator[Recorded]:
    """Find the warnings among the notes, and in them the units that a reboot left down."""
    units_down: tuple[str, ...] | None = None
    for row in rows:
        match event := row.event:
            case events.Note(warning=None) if event.text.startswith(_WARNING):
                warning = event.text.removeprefix(_WARNING)
                if warning.startswith(_AFTER_REBOOT):
                    units_down = (*(units_down or ()), *_UNIT.findall(warning))
                yield replace(row, event=replace(event, warning=warning))
            case events.Probed(units_down=None):
                yield replace(row, event=replace(event, units_down=units_down))
            case _:
                yield row


def _is_of_first_release(rows: Sequence[Recorded]) -> bool:
    """Tell whether the run has not identified its host since it began or was last resumed."""
    marks = (row.event.kind for row in reversed(rows))
    return next(kind for kind in marks if kind in (Kind.OPTIONS, Kind.HOST)) is Kind.OPTIONS


def _memory_in(summary: Mapping[str, Any]) -> events.Recalled:
    """Read from the summary which rules the run left deferred, and which wait for a reboot."""
    told = summary["rules"]
    return events.Recalled(
        given_up={
            r: one["reason"] for r, one in told.items() if one["outcome"] == Outcome.DEFERRED
        },
        pending_reboot=[r for r, one in told.items() if one["outcome"] == Outcome.PENDING_REBOOT],
    )
