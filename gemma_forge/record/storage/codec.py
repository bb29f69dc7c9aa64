"""Convert events and changes to and from the JSON cells of the record."""

import functools
import json
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from gemma_forge import named_secrets
from gemma_forge.record import events, legacy
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Kind
from gemma_forge.record.events import Event
from gemma_forge.record.storage.machines import RunOnHost

_TYPES: dict[Kind, type] = {kind.kind: kind for kind in Event.__subclasses__()}


def to_json(value: object) -> str:
    return json.dumps(value, default=to_jsonable_python)


def data_of(event: Event) -> dict[str, Any]:
    """Return what the column `data` holds of an event."""
    if isinstance(event, events.ModelAsked):
        return dict(event.body)
    return {
        f.name: getattr(event, f.name) for f in fields(event) if f.name not in ("actor", "text")
    }


def event_from(actor: str, kind: str, said: str, data: dict[str, Any]) -> Event:
    """Read an event from its cells. Raises ValueError if they do not hold one."""
    cells = {"actor": actor, "text": named_secrets.hide_in_prose(said)}
    adapter = _adapter(legacy.older_event_type(Kind(kind), data) or _TYPES[Kind(kind)])
    event: Event = adapter.validate_python(legacy.screened_prose(data) | cells)
    return event


def place_from(run_id: str, target: str, data: dict[str, Any]) -> RunOnHost:
    """Read what a run has seen of its host. Raises ValueError if the data is malformed."""
    cells = {"run_id": run_id, "target": target}
    place: RunOnHost = _adapter(RunOnHost).validate_python(data | cells)
    return place


def standing_from(data: dict[str, Any]) -> events.Standing:
    """Read an event `standing`. Raises ValueError if the data is malformed."""
    standing: events.Standing = _adapter(events.Standing).validate_python(data)
    return standing


def end_from(summary: dict[str, Any]) -> events.RunEnded:
    """Read how a run has ended from its summary. Raises ValueError if that is malformed."""
    cells = {name: summary.get(name) for name in ("status", "error", "seconds")}
    end: events.RunEnded = _adapter(events.RunEnded).validate_python(cells)
    return end


def change_from(run_id: str, data: dict[str, Any]) -> Change:
    """Read a change of any format. Raises ValueError if the data is malformed."""
    row = legacy.screened_prose(legacy.upgraded_change(data)) | {"run_id": run_id}
    return legacy.screened_change(_adapter(Change).validate_python(row))


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
