"""Give runs of the first release the typed events that it did not write.

That release put some facts only into a note's text or the run's summary. No other module reads them
from there.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gemma_forge.record import events
from gemma_forge.record.events import Event
from gemma_forge.record.outcome import Outcome

_WARNING = "Warning: "
_AFTER_REBOOT = "since the reboot, "
_UNIT = re.compile(r"[^\s,]+\.(?:service|socket|timer|path)\b")


class OlderRun:
    def __init__(self) -> None:
        self._units_down: tuple[str, ...] | None = None

    def completed(self, event: Event) -> Event:
        match event:
            case events.Note(warning=None) if event.text.startswith(_WARNING):
                warning = event.text.removeprefix(_WARNING)
                if warning.startswith(_AFTER_REBOOT):
                    self._units_down = (*(self._units_down or ()), *_UNIT.findall(warning))
                return replace(event, warning=warning)
            case events.Probed(units_down=None):
                return replace(event, units_down=self._units_down)
            case _:
                return event


def memory_in(summary: Mapping[str, Any]) -> events.Recalled:
    """Only the summary says what the run recalled, what it refused and what still waited."""
    told = summary.get("rules", {})
    return events.Recalled(
        given_up={
            r: one["reason"] for r, one in told.items() if one["outcome"] == Outcome.DEFERRED
        },
        pending_reboot=[r for r, one in told.items() if one["outcome"] == Outcome.PENDING_REBOOT],
    )
