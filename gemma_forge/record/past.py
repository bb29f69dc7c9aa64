"""Read earlier runs back from the record."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from gemma_forge.errors import UsageError
from gemma_forge.named_secrets import hide_in_prose
from gemma_forge.record.database import check, parse, query, reporting_damage
from gemma_forge.record.events import Kind

UNDO = "undo"  # the mode of a run that takes changes back


@dataclass(frozen=True)
class PastRun:
    run_id: str
    mode: str
    options: dict[str, Any]
    first_scan: dict[str, str]
    changes: Sequence[str]  # as JSON, in their order
    deferred: dict[str, str]
    seconds: float
    model_calls: int
    prompt_tokens: int
    completion_tokens: int


def to_resume(state_dir: Path, target: str) -> PastRun:
    """The latest run, passing over those that were refused before their first scan."""
    check(state_dir)
    runs = query(
        state_dir,
        "SELECT id, mode FROM runs WHERE target = ? AND mode != ? AND (status != 'failed' OR "
        "EXISTS (SELECT 1 FROM events WHERE run_id = runs.id AND kind = ?)) ORDER BY rowid DESC",
        *(target, UNDO, Kind.SCAN),
    )
    if not runs:
        raise UsageError(
            f"The record in {state_dir} has no run on {target} to resume.",
            "Check FORGE_TARGET and FORGE_STATE_DIR, or start a new run without --resume.",
        )
    run_id, mode = runs[0]
    events = query(
        state_dir,
        "SELECT time, kind, iif(kind = ?, '{}', data) FROM events WHERE run_id = ? ORDER BY id",
        *(Kind.MODEL_REQUEST, run_id),
    )

    def data(wanted: Kind) -> list[dict[str, Any]]:
        return [parse(state_dir, text) for _, kind, text in events if kind == wanted]

    changes = query(state_dir, "SELECT data FROM changes WHERE run_id = ? ORDER BY number", run_id)
    replies, options = data(Kind.MODEL_REPLY), data(Kind.OPTIONS)[-1]
    with reporting_damage(state_dir):
        seconds = sum(
            (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
            for (earlier, _, _), (later, kind, _) in pairwise(events)
            if kind != Kind.OPTIONS
        )
    return PastRun(
        run_id=run_id,
        mode=mode,
        options=options,
        first_scan=next((scan["results"] for scan in data(Kind.SCAN)), {}),
        changes=[text for (text,) in changes],
        deferred={
            rule: hide_in_prose(d["reason"]) for d in data(Kind.DEFER) for rule in d["rules"]
        },
        seconds=seconds,
        model_calls=len(replies),
        prompt_tokens=sum(reply["prompt_tokens"] for reply in replies),
        completion_tokens=sum(reply["completion_tokens"] for reply in replies),
    )


def runs_that_kept(state_dir: Path, target: str) -> list[str]:
    """Oldest first."""
    rows = query(
        state_dir,
        "SELECT id FROM runs WHERE target = ? AND EXISTS (SELECT 1 FROM changes WHERE "
        "run_id = runs.id AND state IN ('kept', 'undone')) ORDER BY rowid",
        target,
    )
    return [run_id for (run_id,) in rows]
