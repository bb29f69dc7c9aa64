"""Map ADK's requests to the chat-completions API."""

import json
from collections.abc import Iterable
from typing import Any

from google.adk.models.llm_request import LlmRequest
from google.genai import types

from gemma_forge.text import neutralise

Json = dict[str, Any]

_THOUGHTS = ("reasoning", "reasoning_content")  # for vLLM, and for llama.cpp


def messages(request: LlmRequest) -> list[Json]:
    """Return the request's instructions and conversation as chat messages."""
    instruction = request.config.system_instruction
    system = [{"role": "system", "content": neutralise(str(instruction))}] if instruction else []
    rest = [message for content in request.contents for message in _messages(content)]
    # Gemma 4 is given its thoughts back only within the turn that it is still in.
    turn = max((n for n, message in enumerate(rest) if message["role"] == "user"), default=0)
    earlier = [{k: v for k, v in m.items() if k not in _THOUGHTS} for m in rest[:turn]]
    return [*system, *earlier, *rest[turn:]]


def tools(request: LlmRequest) -> list[Json]:
    """Return the request's tools in the API's format."""
    return [
        {
            "type": "function",
            "function": {
                "name": declaration.name,
                "description": declaration.description or "",
                "parameters": _parameters(declaration),
            },
        }
        for declaration in declarations(request)
    ]


def schemas(offered: Iterable[Json]) -> dict[str, Json]:
    """Return the JSON schema of each tool's arguments, by the tool's name."""
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in offered}


def with_reminder(conversation: list[Json], words: str) -> list[Json]:
    """Add words at the end of a conversation, to its last message unless that is the model's.

    Some templates refuse two messages of the user in a row. After a tool's result, most of Gemma
    4's templates would begin the user's turn without closing the model's.
    """
    *earlier, last = conversation
    if last["role"] in ("user", "tool"):
        return [*earlier, last | {"content": f"{last['content']}\n{neutralise(words)}"}]
    return [*conversation, {"role": "user", "content": neutralise(words)}]


def declarations(request: LlmRequest) -> list[types.FunctionDeclaration]:
    offered = (tool for tool in request.config.tools or () if isinstance(tool, types.Tool))
    return [declaration for tool in offered for declaration in tool.function_declarations or ()]


def result_text(response: types.FunctionResponse) -> str:
    """Return a tool's result as text, without ADK's object around it, which only costs tokens."""
    body = response.response or {}
    if body.keys() == {"result"} and isinstance(body["result"], str):
        return body["result"]
    return json.dumps(body, ensure_ascii=False, default=str)


def _parameters(declaration: types.FunctionDeclaration) -> Json:
    schema = declaration.parameters_json_schema
    if schema is None and declaration.parameters:
        schema = declaration.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    return {"type": "object", "properties": {}} | _without_titles(schema or {})


def _without_titles(schema: Json) -> Json:
    """Remove the title that pydantic gives every property. It only repeats the name."""
    lean = {key: value for key, value in schema.items() if key != "title"}
    if "properties" in lean:
        lean["properties"] = {k: _without_titles(v) for k, v in lean["properties"].items()}
    return lean


def _messages(content: types.Content) -> list[Json]:
    parts = content.parts or []
    said = neutralise("".join(part.text for part in parts if part.text and not part.thought))
    if content.role == "model":
        calls = [_call(part.function_call) for part in parts if part.function_call]
        thoughts = neutralise("".join(part.text for part in parts if part.text and part.thought))
        extras: Json = {"tool_calls": calls, **dict.fromkeys(_THOUGHTS, calls and thoughts)}
        # After words beside a call, older Gemma 4 templates leave the model no open turn.
        words = "" if calls else said
        return [{"role": "assistant", "content": words} | {k: v for k, v in extras.items() if v}]
    results = [
        {
            "role": "tool",
            "tool_call_id": response.id or response.name,
            "content": neutralise(result_text(response)),
        }
        for part in parts
        if (response := part.function_response)
    ]
    return [*results, {"role": "user", "content": said}] if said else results


def _call(call: types.FunctionCall) -> Json:
    arguments = json.dumps(call.args or {})
    return {
        "id": call.id or call.name,
        "type": "function",
        "function": {"name": call.name, "arguments": neutralise(arguments)},
    }
