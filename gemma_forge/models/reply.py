"""Decide what may be used of a model's reply, and turn it into ADK's response."""

import uuid
from collections.abc import Mapping, Sequence

from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import BaseModel

from gemma_forge.models import arguments, raw_reading, recovery
from gemma_forge.models.chat_format import Json
from gemma_forge.models.completion import Completion, Details, Usage
from gemma_forge.models.raw_text import RawText
from gemma_forge.models.recovery import CallLocation

REPLIES = "replies"  # under this key, `LlmResponse.custom_metadata` lists every try


class CheckedCall(BaseModel, frozen=True):
    """A call whose arguments fit its tool's schema."""

    id: str
    name: str
    arguments: Json


class Reply(BaseModel, frozen=True):
    """One reply with its cost. It has calls only if they may be run."""

    words: str
    reasoning: str
    calls: list[CheckedCall] = []
    found_in: CallLocation | None = None
    error: str | None = None  # why it was not used
    cut_off: bool
    finish_reason: str | None
    prompt_tokens: int
    cached_tokens: int | None
    completion_tokens: int
    reasoning_tokens: int | None
    raw_text: str | None = None  # what the model wrote, if the server shows it


def judge(
    completion: Completion,
    schemas: Mapping[str, Json],
    max_tokens: int,
    raw: RawText | None = None,
) -> Reply:
    """Decide which calls may run: from the raw text, or without it from the server's message."""
    choice, usage = completion.choices[0], completion.usage or Usage()
    if raw:
        reading = raw_reading.read(raw, choice.message, schemas)
    else:
        reading = recovery.read(choice.message, schemas)
    reply = Reply(
        words=reading.words,
        reasoning=reading.thoughts,
        found_in=reading.place,
        error=reading.fault,
        cut_off=completion.is_cut_off(max_tokens),
        finish_reason=choice.finish_reason,
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=(usage.prompt_tokens_details or Details()).cached_tokens,
        completion_tokens=usage.completion_tokens,
        reasoning_tokens=(usage.completion_tokens_details or Details()).reasoning_tokens,
        raw_text=raw.text if raw else None,
    )
    if reply.cut_off:
        why = f"it was cut off after {usage.completion_tokens} tokens; be shorter"
        return reply.model_copy(update={"error": why})
    try:
        calls = [
            CheckedCall(
                id=call.id or f"call_{uuid.uuid4().hex[:8]}",
                name=call.name,
                arguments=arguments.checked(call, schemas, is_verbatim=reading.is_verbatim),
            )
            for call in reading.calls
        ]
    except arguments.BadCallError as error:
        return reply.model_copy(update={"error": str(error)})
    said = [(call.name, call.arguments) for call in calls]
    unique = [call for number, call in enumerate(calls) if said[number] not in said[:number]]
    return reply.model_copy(update={"calls": unique})


def to_response(replies: Sequence[Reply], model: str) -> LlmResponse:
    """Build ADK's response from the last try's content and the tokens of all tries."""
    last = replies[-1]
    parts = [types.Part(text=last.reasoning, thought=True)] if last.reasoning else []
    parts += [types.Part(text=last.words)] if last.words else []
    parts += [
        types.Part(function_call=types.FunctionCall(id=c.id, name=c.name, args=c.arguments))
        for c in last.calls
    ]
    reasons = types.FinishReason
    failure = reasons.MAX_TOKENS if last.cut_off else reasons.MALFORMED_FUNCTION_CALL
    prompt = sum(reply.prompt_tokens for reply in replies)
    written = sum(reply.completion_tokens for reply in replies)
    return LlmResponse(
        content=types.Content(role="model", parts=[types.Part(text="")] if last.error else parts),
        finish_reason=failure if last.error else reasons.STOP,
        error_code=last.error and failure.value,
        error_message=last.error
        and f"After {len(replies)} tries no call was run. The last reply failed: {last.error}.",
        model_version=model,
        custom_metadata={REPLIES: [reply.model_dump(mode="json") for reply in replies]},
        usage_metadata=types.GenerateContentResponseUsageMetadata(
            prompt_token_count=prompt,
            candidates_token_count=written,
            total_token_count=prompt + written,
            cached_content_token_count=sum(reply.cached_tokens or 0 for reply in replies),
            thoughts_token_count=sum(reply.reasoning_tokens or 0 for reply in replies),
        ),
    )
