"""Read a reply from its raw text, so that only calls that the model wrote are run.

Gemma 4's syntax is read here, strictly. Other models have too many syntaxes for that: the server
reads their calls, and each must then be found whole in the text.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from gemma_forge.models import gemma4, recovery
from gemma_forge.models.arguments import BadCallError, decoded
from gemma_forge.models.completion import Message
from gemma_forge.models.gemma4 import CLOSE, OPEN, QUOTE
from gemma_forge.models.raw_text import RawText
from gemma_forge.models.recovery import Place, RawCall, Reading

_CHANNEL_MARKERS = ("<|channel>", "<channel|>")
_GEMMA_MARKERS = (OPEN, CLOSE, QUOTE, *_CHANNEL_MARKERS, "<turn|>", "<|tool_response>")
_MID_SENTENCE = re.compile(rf"(?:[\w,] +|[`\"'(]){re.escape(OPEN)}")


def read(raw: RawText, message: Message, tools: Collection[str]) -> Reading:
    """`message` is what the server's parser made of the same text."""
    parsed = recovery.read(message, tools)
    thoughts = (message.reasoning or message.reasoning_content or "").strip()
    if gemma4.starts_call(raw.text) or any(marker in raw.text for marker in _GEMMA_MARKERS):
        return _read_gemma(raw, parsed, bool(thoughts), tools)
    answer = raw.text
    if thoughts:
        answer = answer.replace(thoughts, "", 1).rpartition("</think>")[2]
    if parsed.place is Place.TOOL_CALLS and not all(_is_in(answer, c) for c in parsed.calls):
        return replace(parsed, calls=[], fault=recovery.UNFINISHED)
    return replace(parsed, is_verbatim=True)


def _read_gemma(
    raw: RawText, parsed: Reading, has_thoughts: bool, tools: Collection[str]
) -> Reading:
    text = raw.text
    if has_thoughts and not any(marker in text for marker in _CHANNEL_MARKERS):
        text = f"<|channel>thought\n{text}"  # the prompt had opened the channel
    reading = replace(recovery.read(Message(content=text), tools), is_verbatim=True)
    if reading.calls and parsed.calls:
        reading.place = parsed.place  # `probe` reports where the server files calls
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


def _is_in(answer: str, call: RawCall) -> bool:
    """Tell whether the model wrote this call: as a whole JSON object, or value by value in tags."""
    arguments = _arguments(call)
    if call.name not in answer or not isinstance(arguments, dict):
        return False
    if any(found == arguments for found in _json_objects(answer)):
        return True
    names = [*arguments, "arguments", "parameters"]
    if any(re.search(rf'"{re.escape(name)}"\s*:', answer) for name in names):
        return False  # it wrote JSON, and not this
    return all(_has_value(answer, value) for value in arguments.values())


def _has_value(answer: str, value: object) -> bool:
    if isinstance(value, str):
        return value in answer or json.dumps(value, ensure_ascii=False) in answer
    if isinstance(value, dict):
        value = list(value.values())
    return not isinstance(value, list) or all(_has_value(answer, item) for item in value)


def _json_objects(answer: str) -> Iterator[object]:
    for brace in re.finditer(r'\{\s*["}]', answer):
        with contextlib.suppress(ValueError, RecursionError):
            yield gemma4.JSON.raw_decode(answer, brace.start())[0]


def _arguments(call: RawCall) -> object:
    try:
        return decoded(call.arguments)
    except (BadCallError, RecursionError):
        return None
