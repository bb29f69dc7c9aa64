"""Estimate a request's tokens, for a server that cannot count them. The estimate errs high."""

import json
import re
from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.models.chat_format import Json

TEMPLATE_TOKENS = 200  # what a chat template adds once
_MESSAGE_TOKENS = 12  # what it adds to each message
# Gemma's vocabulary is large, and its template adds no prose.
# docs/internals/results.md has the accuracy.
_GEMMA_PIECE = re.compile(rb" ?[A-Z]?[a-z]{1,5}| ?[^\w\s]| +|.", re.DOTALL)
_GEMMA_TEMPLATE_TOKENS = 20
_GEMMA_MESSAGE_TOKENS = 8


def for_any_model(messages: Sequence[Json], tools: Sequence[Json]) -> int:
    """Estimate for a model whose vocabulary and template are unknown."""
    pieces = [json.dumps(tools), *_words(messages), *map(json.dumps, _calls(messages))]
    return TEMPLATE_TOKENS + _MESSAGE_TOKENS * len(messages) + sum(map(text.count_tokens, pieces))


def for_gemma(messages: Sequence[Json], tools: Sequence[Json]) -> int:
    """Estimate for Gemma, whose template writes tools and calls without JSON's spaces and ids."""
    declarations = json.dumps(tools, separators=(",", ":")).replace('"', "")
    calls = (f"call:{c['function']['name']}{c['function']['arguments']}" for c in _calls(messages))
    written = "\n".join([declarations, *_words(messages), *calls]).encode(errors="replace")
    overhead = _GEMMA_TEMPLATE_TOKENS + _GEMMA_MESSAGE_TOKENS * len(messages)
    return overhead + len(_GEMMA_PIECE.findall(written))


def _words(messages: Sequence[Json]) -> list[str]:
    return [message["content"] + message.get("reasoning", "") for message in messages]


def _calls(messages: Sequence[Json]) -> list[Json]:
    return [call for message in messages for call in message.get("tool_calls", ())]
