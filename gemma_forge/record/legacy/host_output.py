"""Recorded host output, without the secrets that an older release did not know."""

import re
from typing import Any

from gemma_forge import named_secrets, text
from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.inspection.facts import LISTED_FILE, NOT_SHOWN, PRIVATE, SECRET_PATH
from gemma_forge.record.enums import Actor
from gemma_forge.record.reading import StoredRun

_QUOTED = re.compile(rf"(?<={re.escape(text.HOST_OUTPUT)}\n)>.*(?:\n>.*)*")


def without_secrets(said: str) -> str:
    """For what an agent was told."""
    return named_secrets.hide_in_prose(_QUOTED.sub(_redacted, said))


def _redacted(quoted: re.Match[str]) -> str:
    output = "\n".join(line[2:] for line in quoted[0].split("\n"))
    if listed := LISTED_FILE.match(output):
        is_private = privacy.is_listed_as_private(listed["path"], listed[0])
        if SECRET_PATH.search(listed["path"]) or (is_private and PRIVATE not in output):
            output = NOT_SHOWN
    return "\n".join(f"> {line}" for line in text.redact(output).split("\n"))


def request(run: StoredRun, turn: int) -> tuple[Actor, dict[str, Any]]:
    """Who was asked in that turn, and the body that was sent."""
    actor, body = run.request(turn)
    for message in body["messages"][1:]:
        message["content"] = _QUOTED.sub(_redacted, message["content"])
    return actor, body
