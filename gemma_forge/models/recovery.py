"""Find a reply's thoughts, words and calls, in whichever field the server has put them."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from gemma_forge import text
from gemma_forge.models import gemma4
from gemma_forge.models.completion import Message
from gemma_forge.models.gemma4 import CLOSE, OPEN, QUOTE, Cursor

_THOUGHT = re.compile(
    r"<\|channel>(?:thought\b)?(.*?)(?:<channel\|>|\Z)"
    r"|\A\s*<think>(.*?)(?:</think>|\Z)"
    r"|\A(?:thought\b)?((?:(?!<\|channel>).)*?)<channel\|>",  # the prompt had opened the channel
    re.DOTALL,
)
_TRAILER = re.compile(r"(?:\s|<\|tool_response>|<turn\|>|<eos>|<\|channel>thought\s*<channel\|>)*")
# The wrappers that other models' templates put around a call in JSON.
_FRAME = re.compile(
    r"\s*(?:```(?:json|tool_call|tool_code)?\s*\n(.*?)\s*```|<tool_call>(.*?)</tool_call>"
    r"|(?:Call:)?\s*([\[{].*))\s*",
    re.DOTALL,
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
UNFINISHED = "a call in it is unfinished or malformed"
AMONG_WORDS = "a call in it stands among words; end the reply with the call, on a line of its own"


class CallLocation(StrEnum):
    """The field of the server's message in which the calls were found."""

    TOOL_CALLS = "tool_calls"
    CONTENT = "content"
    REASONING = "reasoning"


@dataclass(frozen=True)
class RawCall:
    """A call as it was found. Its arguments are not yet decoded or checked."""

    name: str
    arguments: object
    id: str | None = None


@dataclass(frozen=True)
class ParsedReply:
    """A reply, taken apart into its thoughts, its words and its calls."""

    thoughts: str
    words: str
    calls: list[RawCall] = field(default_factory=list)
    place: CallLocation | None = None  # where the calls were
    fault: str | None = None  # why none of this reply may be used
    is_verbatim: bool = False  # the calls were read from the raw text, or found in it


class _QuotedCallError(ValueError):
    """The model went on talking after a call, so it may only have quoted it."""


def read(message: Message, tools: Collection[str]) -> ParsedReply:
    """Take a server's message apart. `tools` has the names of the tools that were offered."""
    inline, words = _split(message.content or "")
    reading = ParsedReply(message.reasoning or message.reasoning_content or inline, words)
    try:
        reading = _with_calls(reading, message, tools)
    except _QuotedCallError:
        reading = replace(reading, fault=AMONG_WORDS)
    except (ValueError, RecursionError):
        reading = replace(reading, fault=UNFINISHED)
    thoughts, words = text.without_tokens(reading.thoughts), text.without_tokens(reading.words)
    if not (reading.calls or words or reading.fault):
        reading = replace(reading, fault="it held neither an answer nor a call")
    return replace(reading, thoughts=thoughts, words=words)


def _split(content: str) -> tuple[str, str]:
    """Separate the thoughts from the answer. Nothing is cut out once a call has begun."""
    thoughts, words, at = "", "", 0
    for thought in _THOUGHT.finditer(content):
        before = content[at : thought.start()]
        if OPEN in before or gemma4.starts_call(words + before):
            break
        thoughts += "".join(thought.groups(""))
        words += before
        at = thought.end()
    return thoughts, words + content[at:]


def _with_calls(reading: ParsedReply, message: Message, tools: Collection[str]) -> ParsedReply:
    """Add the calls from `tool_calls`, or else from the answer, or else from the thoughts."""
    if message.tool_calls:
        calls = [
            RawCall(call.function.name, call.function.arguments, call.id)
            for call in message.tool_calls
        ]
        words = reading.words.partition(OPEN)[0]  # the parser may have left a copy of the calls
        return replace(reading, calls=calls, words=words, place=CallLocation.TOOL_CALLS)
    if not _TRAILER.fullmatch(reading.words):
        # There is an answer, so a call in the thoughts is only a draft.
        calls, words = _in_answer(reading.words, tools)
        place = CallLocation.CONTENT if calls else None
        return replace(reading, calls=calls, words=words, place=place)
    calls, thoughts = _ending(reading.thoughts, tools)
    place = CallLocation.REASONING if calls else None
    return replace(reading, calls=calls, thoughts=thoughts, place=place)


def _in_answer(words: str, tools: Collection[str]) -> tuple[list[RawCall], str]:
    """Return the calls that end the answer, and the words before them."""
    if OPEN not in words:
        whole = _unmarked(words, tools)
        if not whole and (CLOSE in words or (QUOTE in words and gemma4.starts_call(words))):
            raise ValueError("the start of a call is lost")
        return whole, "" if whole else words
    said, marker, after = words.partition(OPEN)
    calls, rest = _marked(marker + after)
    if "<|tool_response>" in said or QUOTE in said:
        raise ValueError("a call inside a string, or after a result that the model made up")
    if OPEN in rest or not _TRAILER.fullmatch(rest.partition("<|tool_response>")[0]):
        raise _QuotedCallError
    return calls, said


def _ending(thoughts: str, tools: Collection[str]) -> tuple[list[RawCall], str]:
    """Return the calls that end the thoughts. Earlier ones are drafts."""
    for start in re.finditer(
        rf"{re.escape(OPEN)}|^(?=[\[{{`]|<tool_call>)", thoughts, re.MULTILINE
    ):
        before, tail = thoughts[: start.start()], thoughts[start.start() :]
        if before.count(QUOTE) % 2 or before.count("```") % 2:
            continue
        with contextlib.suppress(ValueError):
            calls, rest = _marked(tail) if start[0] else (_unmarked(tail, tools), "")
            if calls and _TRAILER.fullmatch(rest):
                return calls, before
    return [], thoughts


def _marked(source: str) -> tuple[list[RawCall], str]:
    """Read the calls between Gemma 4's markers at the start. Return them and the rest."""
    cursor, calls = Cursor(source), []
    while cursor.take(OPEN):
        calls.append(_from_json(cursor.call()))
        cursor.expect(CLOSE)
    return calls, source[cursor.at :]


def _unmarked(source: str, tools: Collection[str]) -> list[RawCall]:
    """Read a call that has no markers. It must be the whole text, or it is a quotation."""
    source = re.sub(r"(?:<turn\|>|<eos>|<\|tool_response>)+\s*\Z", "", source)
    if gemma4.starts_call(source):
        with contextlib.suppress(ValueError):
            cursor = Cursor(source)
            call = _from_json(cursor.call())
            if source[cursor.at :].strip() in ("", CLOSE):
                return [call]
    frame = _FRAME.fullmatch(source)
    body = "".join(frame.groups("")) if frame else source
    names = re.findall(r'"(?:name|tool)"\s*:\s*"([^"]+)"', body)
    looks_like_one = frame or source.lstrip().startswith(("```", "<tool_call>"))
    if not (looks_like_one and set(names) & set(tools)):
        return []
    found = gemma4.JSON.decode(body)
    listed = found.get("tool_calls", [found]) if isinstance(found, dict) else found
    if not isinstance(listed, list):
        raise ValueError("not a list of calls")
    return [_from_json(item) for item in listed]


def _from_json(item: Any) -> RawCall:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict) or not isinstance(
        name := item.get("name", item.get("tool")), str
    ):
        raise ValueError("a call without a name")
    others = item.keys() - {"name", "tool", "id", "type"}
    if len(others) > 1 or not others <= set(_ARGUMENT_KEYS):
        raise ValueError("unclear where the arguments are")
    return RawCall(name, item[others.pop()] if others else {})
