"""Map a chat completion to ADK's response. The SDK validates nothing, so this does."""

import json
import uuid
from typing import Any

from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import BaseModel, Field


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class ToolCall(BaseModel):
    id: str | None = None
    function: Function


class Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None  # vLLM's name
    reasoning_content: str | None = None  # llama.cpp's name
    tool_calls: list[ToolCall] | None = None


class Choice(BaseModel):
    message: Message
    finish_reason: str | None = None


class PromptDetails(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: PromptDetails | None = None


class Completion(BaseModel):
    model: str | None = None
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None


def to_response(completion: Completion, max_tokens: int) -> LlmResponse:
    choice, usage = completion.choices[0], completion.usage or Usage()
    message = choice.message
    parts = []
    if thoughts := message.reasoning or message.reasoning_content:
        parts.append(types.Part(text=thoughts, thought=True))
    if message.content:
        parts.append(types.Part(text=message.content))

    # Some vLLM releases say "tool_calls" for a reply that was cut off, so the count is checked too.
    if choice.finish_reason == "length" or usage.completion_tokens >= max_tokens:
        finish = types.FinishReason.MAX_TOKENS
        error = f"The reply was cut off at {max_tokens} tokens, so no call in it was run."
    else:
        try:
            parts += [_call(call) for call in message.tool_calls or ()]
            finish, error = types.FinishReason.STOP, None
        except ValueError:
            finish = types.FinishReason.MALFORMED_FUNCTION_CALL
            error = "The arguments were not a JSON object, so no call in the reply was run."

    details = usage.prompt_tokens_details
    return LlmResponse(
        content=types.Content(role="model", parts=parts or [types.Part(text="")]),
        finish_reason=finish,
        error_code=finish.value if error else None,
        error_message=error,
        model_version=completion.model,
        usage_metadata=types.GenerateContentResponseUsageMetadata(
            prompt_token_count=usage.prompt_tokens,
            candidates_token_count=usage.completion_tokens,
            total_token_count=usage.prompt_tokens + usage.completion_tokens,
            cached_content_token_count=details.cached_tokens if details else None,
        ),
    )


def _call(call: ToolCall) -> types.Part:
    arguments = call.function.arguments or {}
    if isinstance(arguments, str):
        arguments = json.loads(arguments.strip() or "{}")
    json.dumps(arguments, ensure_ascii=False).encode()  # half a surrogate pair is no text
    return types.Part(
        function_call=types.FunctionCall(
            id=call.id or f"call_{uuid.uuid4().hex[:8]}", name=call.function.name, args=arguments
        )
    )
