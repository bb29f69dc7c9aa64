"""Between typed events and the cells of the record."""

import functools
import json
from dataclasses import fields, replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from gemma_forge import named_secrets, text
from gemma_forge.record import events
from gemma_forge.record.change import Change, FixRun
from gemma_forge.record.enums import Kind
from gemma_forge.record.events import Event
from gemma_forge.record.legacy import changes
from gemma_forge.record.machines import RunOnHost

_TYPES: dict[Kind, type] = {kind.kind: kind for kind in Event.__subclasses__()}
_PROSE = ("reason", "reasoning", "plan", "summary", "fault", "error", "warning")


def to_json(value: object) -> str:
    return json.dumps(value, default=to_jsonable_python)


def data_of(event: Event) -> dict[str, Any]:
    if isinstance(event, events.ModelAsked):
        return dict(event.body)
    return {
        f.name: getattr(event, f.name) for f in fields(event) if f.name not in ("actor", "text")
    }


def event_from(actor: str, kind: str, said: str, data: dict[str, Any]) -> Event:
    """Raises ValueError for a row that is no event."""
    cells = {"actor": actor, "text": named_secrets.hide_in_prose(said)}
    adapter = _adapter(_TYPES[Kind(kind)])
    event: Event = adapter.validate_python(without_secrets(data) | cells)
    return event


def place_from(run_id: str, target: str, data: dict[str, Any]) -> RunOnHost:
    """Read what a run has seen of its host. Raises ValueError for a row that is none."""
    cells = {"run_id": run_id, "target": target}
    place: RunOnHost = _adapter(RunOnHost).validate_python(data | cells)
    return place


def standing_from(data: dict[str, Any]) -> events.Standing:
    """Raises ValueError for a row that is none."""
    standing: events.Standing = _adapter(events.Standing).validate_python(data)
    return standing


def change_from(run_id: str, data: dict[str, Any]) -> Change:
    """Raises ValueError for a row that is no change."""
    try:
        data = changes.upgraded(data)
    except (KeyError, AttributeError) as error:
        raise ValueError(f"a change is malformed ({error})") from error
    change: Change = _adapter(Change).validate_python(without_secrets(data) | {"run_id": run_id})
    runs = {r: _screened(run) for r, run in change.evidence.runs.items()}
    diffs = tuple(diff.without_secrets() for diff in change.evidence.diffs)
    return replace(change, evidence=replace(change.evidence, runs=runs, diffs=diffs))


def _screened(run: FixRun) -> FixRun:
    diffs = run.diffs and tuple(diff.without_secrets() for diff in run.diffs)
    return replace(run, output=text.redact(run.output), diffs=diffs)


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def without_secrets(data: Any) -> Any:
    """Prose may quote the host, and an older release knew fewer kinds of secret.

    Scripts stay as they ran.
    """
    if isinstance(data, list):
        return list(map(without_secrets, data))
    if not isinstance(data, dict):
        return data
    return {
        key: named_secrets.hide_in_prose(value)
        if key in _PROSE and isinstance(value, str)
        else without_secrets(value)
        for key, value in data.items()
    }
