"""Read a reply from its raw text, so that only calls that the model wrote are run.

Gemma 4's syntax is read here, strictly. Other models have too many syntaxes for that: the server
reads their calls, and the text after the thoughts must then end with exactly those.
"""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import cast

from gemma_forge.models import gemma4, recovery
from gemma_forge.models.arguments import BadCallError, decoded
from gemma_forge.models.chat_format import Json
from gemma_forge.models.completion import Message
from gemma_forge.models.gemma4 import CLOSE, OPEN, QUOTE
from gemma_forge.models.raw_text import RawText
from gemma_forge.models.recovery import CallLocation, ParsedReply, RawCall

_CHANNEL_MARKERS = ("<|channel>", "<channel|>")
_GEMMA_MARKERS = (OPEN, CLOSE, QUOTE, *_CHANNEL_MARKERS, "<turn|>", "<|tool_response>")
_MID_SENTENCE = re.compile(rf"(?:[\w,] +|[`\"'(]){re.escape(OPEN)}")

_ARGUMENTS = ("arguments", "parameters")
_TAG = re.compile(r"<[^<>\n]*>|\[/?[A-Z_]+\]")
_WORD = re.compile(r"""\w+|[^\w\s"'`=,:;()\[\]{}<>]""")


def read(raw: RawText, message: Message, tools: Collection[str]) -> ParsedReply:
    """Read the reply's calls from its raw text. `message` is what the server made of it."""
    parsed = recovery.read(message, tools)
    thoughts = (message.reasoning or message.reasoning_content or "").strip()
    if gemma4.starts_call(raw.text) or any(marker in raw.text for marker in _GEMMA_MARKERS):
        return _read_gemma(raw, parsed, bool(thoughts), tools)
    answer = raw.text.replace(thoughts, "", 1).rpartition("</think>")[2].partition("<think>")[0]
    if parsed.place is CallLocation.TOOL_CALLS and (fault := _fault_of_calls(answer, parsed.calls)):
        return replace(parsed, calls=[], fault=fault)
    return replace(parsed, is_verbatim=True)


def _read_gemma(
    raw: RawText, parsed: ParsedReply, has_thoughts: bool, tools: Collection[str]
) -> ParsedReply:
    """Read Gemma 4's calls from the raw text. `parsed` is the server's reading of it."""
    text = raw.text
    if has_thoughts and not any(marker in text for marker in _CHANNEL_MARKERS):
        text = f"<|channel>thought\n{text}"  # the prompt had opened the channel
    reading = replace(recovery.read(Message(content=text), tools), is_verbatim=True)
    if reading.calls and parsed.calls:
        # `probe` reports in which field the server puts calls.
        reading = replace(reading, place=parsed.place)
    if raw.is_exact or not reading.calls:
        return reading
    # llama.cpp's grammar ends the reply after a call, and so cuts off "... would be unsafe".
    if _MID_SENTENCE.search(text.rpartition("<channel|>")[2]):
        return replace(reading, calls=[], fault=recovery.AMONG_WORDS)
    # A token may have been decoded wrongly, so the server must have read the same calls.
    confirmed = [(call.name, _arguments(call)) for call in parsed.calls]
    if any((call.name, call.arguments) not in confirmed for call in reading.calls):
        return replace(reading, calls=[], fault=recovery.UNFINISHED)
    return reading


def _fault_of_calls(answer: str, calls: Sequence[RawCall]) -> str | None:
    """Check the server's calls against the answer's text, and say why they differ, if so.

    The answer must end with exactly these calls, in JSON or in another syntax.
    """
    read = [(call.name, _arguments(call)) for call in calls]
    if not all(name in answer and isinstance(arguments, dict) for name, arguments in read):
        return recovery.UNFINISHED
    objects = list(_json_objects(answer))
    if all(any(_holds(found, arguments) for found, _ in objects) for _, arguments in read):
        rest = answer[max((end for _, end in objects), default=len(answer)) :]
        return recovery.AMONG_WORDS if _words(rest) else None
    keys = [key for _, arguments in read for key in cast(Json, arguments)]
    if any(re.search(rf'"{re.escape(key)}"\s*:', answer) for key in (*keys, *_ARGUMENTS)):
        return recovery.UNFINISHED  # it wrote JSON, and not this
    if not all(
        _has_string(answer, value) for _, arguments in read for value in _strings(arguments)
    ):
        return recovery.UNFINISHED
    # A parser that cuts a value short, or overlooks "but I will not", leaves words unread.
    known = _words(f"{json.dumps(read, ensure_ascii=False)} {' '.join(_strings(read))} none")
    unread = _words(answer[answer.index(calls[0].name) :]) - known
    return recovery.UNFINISHED if unread else None


def _holds(found: Json, arguments: object) -> bool:
    """Tell whether a JSON object is these arguments, or has them encoded once more."""
    encoded = (RawCall("", value) for key in _ARGUMENTS if isinstance(value := found.get(key), str))
    return found == arguments or arguments in map(_arguments, encoded)


def _has_string(answer: str, value: str) -> bool:
    return value in answer or json.dumps(value, ensure_ascii=False) in answer


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [string for item in value for string in _strings(item)]
    return [value] if isinstance(value, str) else []


def _words(text: str) -> Counter[str]:
    """Count the words and signs that are no part of any syntax for calls."""
    return Counter(_WORD.findall(_TAG.sub(" ", text).lower()))


def _json_objects(answer: str) -> Iterator[tuple[Json, int]]:
    """Yield each JSON object in the text, with the place where it ends."""
    for brace in re.finditer(r'\{\s*["}]', answer):
        with contextlib.suppress(ValueError, RecursionError):
            yield gemma4.JSON.raw_decode(answer, brace.start())


def _arguments(call: RawCall) -> object:
    try:
        return decoded(call.arguments)
    except (BadCallError, RecursionError):
        return None
