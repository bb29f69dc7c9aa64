"""A run in a few figures. They come from its events, so a run that crashed has them too."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from pydantic import BaseModel

from gemma_forge.record.events import Kind
from gemma_forge.record.reading import StoredEvent, StoredRun
from gemma_forge.scap.results import Result


class Overview(BaseModel, frozen=True):
    run_id: str
    started: datetime
    target: str
    mode: str
    status: str
    models: list[str]
    findings_before: int | None
    findings_after: int | None
    seconds: float
    prompt_tokens: int
    completion_tokens: int

    @classmethod
    def of(cls, run: StoredRun, events: Sequence[StoredEvent]) -> "Overview":
        replies = [event.data for event in events if event.kind is Kind.MODEL_REPLY]
        starts = [event.data["models"] for event in events if event.kind is Kind.START]
        scans = [event.data for event in events if event.kind is Kind.SCAN]
        before = after = None
        if scans:
            # An event counts the findings within --rule, and a scan those of the whole profile.
            before, last = (list(scans[n]["results"].values()).count(Result.FAIL) for n in (0, -1))
            latest = next(e.data["findings"] for e in reversed(events) if "findings" in e.data)
            after = last + latest - scans[-1]["findings"]
        return cls(
            run_id=run.id,
            started=run.started,
            target=run.target,
            mode=run.mode,
            status=run.status,
            models=list(dict.fromkeys(name for models in starts for name in models.values())),
            findings_before=before,
            findings_after=after,
            seconds=run.summary.get("seconds") or round(clock(events)[-1], 1),
            prompt_tokens=sum(reply["prompt_tokens"] for reply in replies),
            completion_tokens=sum(reply["completion_tokens"] for reply in replies),
        )


def clock(events: Sequence[StoredEvent]) -> list[float]:
    """Seconds into the run at each event, without the pauses before it was resumed."""
    seconds = [0.0]
    for earlier, later in pairwise(events):
        gap = 0 if later.kind is Kind.OPTIONS else (later.time - earlier.time).total_seconds()
        seconds.append(seconds[-1] + max(gap, 0))
    return seconds


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
