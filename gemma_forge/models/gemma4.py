"""Read Gemma 4's call syntax, strictly: `<|tool_call>call:NAME{key:<|"|>text<|"|>}<tool_call|>`.

A string is everything between two delimiters, with no escapes. Whatever does not parse to its
closing marker raises ValueError; nothing is ever completed or guessed.
"""

import json
import re
from typing import Any

OPEN, CLOSE, QUOTE = "<|tool_call>", "<tool_call|>", '<|"|>'
_HEAD = re.compile(r"\s*call\s*:\s*([\w.-]+)\s*(?=\{)")
_KEY = re.compile(r"[\w.$-]+")
_LITERAL = re.compile(r"true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_SPACE = re.compile(r"\s*")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("an argument is given twice")
    return found


JSON = json.JSONDecoder(object_pairs_hook=_unique)


def starts_call(text: str) -> bool:
    """Tell whether the text begins with `call:NAME{`."""
    return bool(_HEAD.match(text))


class Cursor:
    """A position in a text. Each method reads something there, and moves past it."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self.at = at

    def take(self, expected: str) -> bool:
        """Move past the expected text if it comes next, and tell whether it did."""
        self._skip_space()
        found = self.text.startswith(expected, self.at)
        self.at += len(expected) if found else 0
        return found

    def expect(self, expected: str) -> None:
        if not self.take(expected):
            raise ValueError(f"{expected} is missing")

    def call(self) -> dict[str, Any]:
        """Read the call between the two markers, and return it in the shape of a JSON call."""
        if not (head := _HEAD.match(self.text, self.at)):
            return self._json_object()
        self.at = head.end()
        if re.compile(r'\{\s*"').match(self.text, self.at):  # some fine-tunes write JSON here
            return {"name": head[1], "arguments": self._json_object()}
        return {"name": head[1], "arguments": self.value()}

    def value(self) -> Any:
        """Read one string, object, list, number, boolean or null."""
        if self.take(QUOTE):
            return self._rest_of_string()
        if self.take("{"):
            return _unique(self._items("}", self._pair))
        if self.take("["):
            return self._items("]", self.value)
        return json.loads(self._match(_LITERAL))

    def _items(self, closer: str, read: Any) -> list[Any]:
        items: list[Any] = []
        while not self.take(closer):
            if items:
                self.expect(",")
            items.append(read())
        return items

    def _pair(self) -> tuple[str, Any]:
        key = self._rest_of_string() if self.take(QUOTE) else self._match(_KEY)
        self.expect(":")
        return key, self.value()

    def _rest_of_string(self) -> str:
        start, end = self.at, self.text.index(QUOTE, self.at)
        self.at = end + len(QUOTE)
        return self.text[start:end]

    def _json_object(self) -> dict[str, Any]:
        self._skip_space()
        found, self.at = JSON.raw_decode(self.text, self.at)
        if not isinstance(found, dict):
            raise ValueError("not an object")
        return found

    def _match(self, pattern: re.Pattern[str]) -> str:
        if not (found := pattern.match(self.text, self.at)):
            raise ValueError("a key or a value is missing")
        self.at = found.end()
        return found[0]

    def _skip_space(self) -> None:
        self._match(_SPACE)
