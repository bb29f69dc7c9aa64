"""Hide secrets in what is read from the record, since older releases recognised fewer of them."""

import re
from dataclasses import replace
from typing import Any

from gemma_forge import named_secrets, text
from gemma_forge.protocol.privacy import (
    NOT_SHOWN,
    PRIVATE,
    SECRET_PATH,
    is_listed_as_private,
)
from gemma_forge.record.change import Change, FixRun
from gemma_forge.record.legacy.diffs import screened_diff

_PROSE = ("reason", "reasoning", "plan", "summary", "fault", "error", "warning")
_LISTED_FILE = re.compile(r"-[-rwxsStT]{9}[^/\n]*(?P<path>/.*)")  # how a shown file begins
_QUOTED = re.compile(rf"(?<={re.escape(text.HOST_OUTPUT)}\n)>.*(?:\n>.*)*")


def screened_prose(data: Any) -> Any:
    """Hide secrets in the prose of decoded JSON, which may quote the host. Scripts stay whole."""
    if isinstance(data, list):
        return list(map(screened_prose, data))
    if not isinstance(data, dict):
        return data
    return {
        key: named_secrets.hide_in_prose(value)
        if key in _PROSE and isinstance(value, str)
        else screened_prose(value)
        for key, value in data.items()
    }


def screened_change(change: Change) -> Change:
    """Hide secrets in the output and the diffs of a change."""
    runs = {rule_id: _screened_run(run) for rule_id, run in change.evidence.runs.items()}
    diffs = tuple(screened_diff(diff) for diff in change.evidence.diffs)
    return replace(change, evidence=replace(change.evidence, runs=runs, diffs=diffs))


def _screened_run(run: FixRun) -> FixRun:
    diffs = run.diffs and tuple(screened_diff(diff) for diff in run.diffs)
    return replace(run, output=text.redact(run.output), diffs=diffs)


def screened_tool_result(said: str) -> str:
    """Hide secrets and private files in what a tool told an agent."""
    return named_secrets.hide_in_prose(_QUOTED.sub(_redacted, said))


def _redacted(quoted: re.Match[str]) -> str:
    output = "\n".join(line[2:] for line in quoted[0].split("\n"))
    if listed := _LISTED_FILE.match(output):
        is_private = is_listed_as_private(listed["path"], listed[0])
        if SECRET_PATH.search(listed["path"]) or (is_private and PRIVATE not in output):
            output = NOT_SHOWN
    return "\n".join(f"> {line}" for line in text.redact(output).split("\n"))


def screened_request(body: dict[str, Any]) -> dict[str, Any]:
    """Hide secrets and private files in the host output that a request to a model quotes."""
    instructions, *turns = body["messages"]
    screened = (turn | {"content": _QUOTED.sub(_redacted, turn["content"])} for turn in turns)
    return body | {"messages": [instructions, *screened]}
