"""Convert a change of record format 1 to today's shape."""

import re
from typing import Any

from gemma_forge.protocol.fix import FixSource

_ORIGINS = {
    "site's fix": FixSource.SITE,
    "site's unreviewed fix": FixSource.UNREVIEWED,
    "built-in fix": FixSource.BUILT_IN,
}
_WORKERS_SCRIPT = ""  # its key in `runs`
_PLACE = re.compile(r"(/[\w./@+-]+):(\d+)")  # as a side effect's sentence names a line
# Format 1 has these keys side by side.
_EVIDENCE = (
    "runs",
    "dropped",
    "first_harm",
    "results",
    "enforcement",
    "overridden",
    "overreach",
    "pending_reboot",
    "regressed",
    "conflicts",
    "fault",
    "differences",
    "diffs",
    "health",
)
_VERDICT = (
    "actor",
    "reason",
    "health_after",
    "helped",
    "explanation",
    "auditors_reason",
    "left_in_place",
)


def upgraded_change(row: dict[str, Any]) -> dict[str, Any]:
    """Return a stored change as today's release would write it. Raises ValueError if it is none."""
    if "evidence" in row:
        return row
    try:
        row = _with_fixes(_with_places(row))
    except (KeyError, AttributeError, TypeError) as error:
        raise ValueError(f"a change is malformed ({error})") from error
    return row | {
        "evidence": {key: row[key] for key in _EVIDENCE if key in row},
        "verdict": {key: row[key] for key in _VERDICT if key in row},
    }


def _with_places(row: dict[str, Any]) -> dict[str, Any]:
    """Give each side effect its places, which format 1 has only in the sentence."""

    def placed(effect: dict[str, Any]) -> dict[str, Any]:
        found = _PLACE.findall(effect["text"])
        return effect | {"places": [{"path": path, "line": int(line)} for path, line in found]}

    runs = {
        key: run | {"side_effects": list(map(placed, run.get("side_effects", ())))}
        for key, run in row.get("runs", {}).items()
    }
    return row | {"runs": runs}


def _with_fixes(row: dict[str, Any]) -> dict[str, Any]:
    rule_ids, runs = row["rule_ids"], row.get("runs", {})
    if not (script := row.get("script")):
        return row | {"fixes": [_ready_fix(row, rule_id) for rule_id in rule_ids]}
    ran = runs.get(_WORKERS_SCRIPT)
    return row | {
        "script": script | {"is_edited": bool(row.get("edited"))},
        "fixes": [{"rule_ids": rule_ids, "script": script["fix"], "source": FixSource.MODEL}],
        "runs": dict.fromkeys(rule_ids, ran) if ran else {},
    }


def _ready_fix(row: dict[str, Any], rule_id: str) -> dict[str, Any]:
    """Gather the rule's fix from four fields. Format 1 has a script only if it was started."""
    proved_in = row.get("proved", {}).get(rule_id)
    if rule_id in row.get("edited", ()):
        source = FixSource.EDITED
    elif proved_in:
        source = FixSource.PROVED
    elif origin := row.get("origins", {}).get(rule_id):
        source = _ORIGINS[origin]
    else:
        source = FixSource.VENDOR
    script = row.get("runs", {}).get(rule_id, {}).get("script", "")
    return {"rule_ids": [rule_id], "script": script, "source": source, "proved_in": proved_in}
