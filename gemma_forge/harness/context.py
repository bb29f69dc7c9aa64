"""Fit a turn into the model's context, however long the turn or the run."""

import json
from collections.abc import Sequence

from google.adk.models.llm_request import LlmRequest
from google.genai import types

from gemma_forge import text
from gemma_forge.models import wire

CONTEXT_TOKENS = 8192
REPLY_TOKENS = 1024
TEMPLATE_TOKENS = 200  # what a chat template adds once
MESSAGE_TOKENS = 12  # and to each message
LAST_RESULT_TOKENS = 600


def said_by_user(words: str) -> types.Content:
    return types.Content(role="user", parts=[types.Part(text=words)])


def size(request: LlmRequest) -> int:
    messages = wire.messages(request)
    pieces = [
        json.dumps(wire.tools(request)),
        *(message["content"] for message in messages),
        *(json.dumps(call) for message in messages for call in message.get("tool_calls", ())),
    ]
    return TEMPLATE_TOKENS + MESSAGE_TOKENS * len(messages) + sum(map(text.count_tokens, pieces))


def fill(request: LlmRequest, briefing: str, exchanges: Sequence[types.Content]) -> None:
    """The briefing, then as many of this turn's newest replies, with their results, as fit."""
    starts = [index for index, content in enumerate(exchanges) if content.role == "model"]
    for start in starts or [0]:
        request.contents = [said_by_user(briefing), *exchanges[start:]]
        if size(request) <= CONTEXT_TOKENS - REPLY_TOKENS:
            return
    # Even the newest reply is too large to repeat, so only what came of it is told.
    results = [
        wire.result_text(part.function_response) if part.function_response else part.text or ""
        for content in exchanges[-1:]
        for part in content.parts or ()
    ]
    last = text.shorten(text.neutralise("\n".join(results)), LAST_RESULT_TOKENS)
    request.contents = [said_by_user(f"{briefing}\nWhat came of your last reply:\n{last}")]
