"""What ended runs on the same content have shown: scripts that worked, and fixes that did not."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gemma_forge.named_secrets import hide_in_prose
from gemma_forge.record.database import query
from gemma_forge.record.events import Kind

MOST_RUNS = 20  # on one target; older failures are forgotten
_SAME_CONTENT = (
    "summary IS NOT NULL AND EXISTS (SELECT 1 FROM events WHERE run_id = runs.id "
    f"AND kind = '{Kind.START}' AND json_extract(data, '$.identity') = ?)"
)


@dataclass(frozen=True)
class ProvedScript:
    run_id: str
    script: str
    rule_ids: Sequence[str]  # that it was written for
    fixed: Sequence[str]  # those that it closed, and that the run's last scan passed
    vendor_fixes_were_on: bool


@dataclass(frozen=True)
class EndedRun:
    run_id: str
    by_agents: bool
    is_complete: bool
    outcomes: dict[str, str]
    deferred: dict[str, str]
    last_scan: dict[str, str]
    changes: Sequence[str]  # as JSON, in their order


def _outcomes(summary: str) -> dict[str, str]:
    return {rule_id: rule["outcome"] for rule_id, rule in json.loads(summary)["rules"].items()}


def proved_scripts(state_dir: Path, identity: str) -> list[ProvedScript]:
    """From any target, newest first."""
    rows = query(
        state_dir,
        "SELECT runs.id, summary, data, (SELECT json_extract(data, '$.vendor_fixes') FROM events "
        f"WHERE run_id = runs.id AND kind = '{Kind.OPTIONS}') FROM runs JOIN changes ON run_id = "
        f"runs.id WHERE {_SAME_CONTENT} AND state = 'kept' AND json_extract(data, '$.script') IS "
        "NOT NULL ORDER BY runs.rowid DESC, number DESC",
        identity,
    )
    proved = []
    for run_id, summary, data, vendor_fixes in rows:
        change, outcomes = json.loads(data), _outcomes(summary)
        fixed = [
            rule_id
            for rule_id in change["rule_ids"]
            if outcomes.get(rule_id) == "fixed"
            and (change["results"].get(rule_id) == "pass" or rule_id in change["pending_reboot"])
        ]
        script = change["script"]["fix"]
        proved.append(ProvedScript(run_id, script, change["rule_ids"], fixed, bool(vendor_fixes)))
    return proved


def ended_runs(state_dir: Path, identity: str, target: str, *, but: str) -> list[EndedRun]:
    """Oldest first."""
    runs = query(
        state_dir,
        f"SELECT id, mode, status, summary FROM runs WHERE {_SAME_CONTENT} AND target = ? "
        "AND id != ? ORDER BY rowid DESC LIMIT ?",
        *(identity, target, but, MOST_RUNS),
    )
    ended = []
    for run_id, mode, status, summary in reversed(runs):
        statement = "SELECT data FROM events WHERE run_id = ? AND kind = ? ORDER BY id"
        scans, deferrals = (
            [json.loads(data) for (data,) in query(state_dir, statement, run_id, kind)]
            for kind in (Kind.SCAN, Kind.DEFER)
        )
        statement = "SELECT data FROM changes WHERE run_id = ? ORDER BY number"
        ended.append(
            EndedRun(
                run_id,
                by_agents=mode == "agents",
                is_complete=status == "complete",
                outcomes=_outcomes(summary),
                deferred={
                    rule: hide_in_prose(d["reason"]) for d in deferrals for rule in d["rules"]
                },
                last_scan=scans[-1]["results"],
                changes=[data for (data,) in query(state_dir, statement, run_id)],
            )
        )
    return ended
