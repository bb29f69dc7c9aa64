"""Check a call against its tool's schema. An argument may be a root script: nothing is guessed."""

import contextlib
import re
import shlex
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from gemma_forge import text
from gemma_forge.models import gemma4
from gemma_forge.models.chat_format import Json
from gemma_forge.models.gemma4 import QUOTE
from gemma_forge.models.recovery import RawCall

# Arguments that a tool no longer has, and that nothing ever used. A user's own instructions and
# recorded conversations may still lead a model to send one, so it is dropped and not refused.
_RETIRED = {"apply_fix": "revert_script"}


class BadCallError(Exception):
    """A call cannot be used. The message is sent to the model, and tells it what was wrong."""


def checked(call: RawCall, schemas: Mapping[str, Json], *, is_verbatim: bool = False) -> Json:
    """Return the call's arguments, or raise BadCallError.

    `is_verbatim` means that they are as the model wrote them, so no parser can have added quotes.
    """
    if call.name not in schemas:
        known = ", ".join(schemas) or "none"
        raise BadCallError(f"there is no tool {text.shorten(call.name, 20)} (there are: {known})")
    try:
        arguments = _clean(decoded(call.arguments), is_verbatim)
    except RecursionError:
        raise BadCallError("the arguments are nested too deeply") from None
    schema = {"additionalProperties": False} | schemas[call.name]
    retired = _RETIRED.get(call.name)
    if isinstance(arguments, dict) and retired not in schemas[call.name].get("properties", {}):
        arguments.pop(retired, None)
    if error := best_match(Draft202012Validator(schema).iter_errors(arguments)):
        where = ".".join(map(str, [call.name, *error.path]))
        raise BadCallError(f"{where} has wrong arguments: {text.shorten(error.message, 50)}")
    return dict(arguments)


def decoded(arguments: object) -> object:
    """Decode what servers send: an object, JSON, JSON twice, Gemma's own syntax, or nothing."""
    for _ in range(2):
        if isinstance(arguments, str):
            arguments = _parsed(arguments.strip() or "{}")
    return {} if arguments is None else arguments


def _parsed(source: str) -> object:
    with contextlib.suppress(ValueError):
        return gemma4.JSON.decode(source)
    with contextlib.suppress(ValueError):
        cursor = gemma4.Cursor(source)
        if isinstance(found := cursor.value(), dict) and cursor.at == len(source):
            return found
    raise BadCallError("the arguments are not a whole JSON object")


def _clean(value: Any, is_verbatim: bool) -> Any:
    """Remove the delimiters that a server's parser has left around strings, at any depth."""
    if isinstance(value, dict):
        return {_plain(key): _clean(item, is_verbatim) for key, item in value.items()}
    if isinstance(value, list):
        items = value if is_verbatim else map(_without_plain_quotes, value)
        return [_clean(item, is_verbatim) for item in items]
    if isinstance(value, str):
        if not is_verbatim and _is_in_plain_quotes(value):
            raise BadCallError("a value arrived inside plain quotes; write it without them")
        wrapped = len(value) >= 2 * len(QUOTE) and value.startswith(QUOTE) and value.endswith(QUOTE)
        return _plain(value[len(QUOTE) : -len(QUOTE)] if wrapped else value)
    return value


def _is_in_plain_quotes(value: str) -> bool:
    """Detect quotes that a parser may have kept, where the model wrote them for its delimiter."""
    if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
        with contextlib.suppress(ValueError):
            return len(shlex.split(value)) == 1  # `"$program" "$file"` is a script
        return True
    return False


def _without_plain_quotes(item: object) -> object:
    """Strip the quotes from a plain name in a list, which leaves nothing to guess."""
    name = isinstance(item, str) and re.fullmatch(r"""(["'])([\w.*?-]+)\1""", item)
    return name[2] if name else item


def _plain(value: str) -> str:
    """Return a string unchanged, or refuse it if it holds a control token or is not Unicode."""
    half_a_delimiter = value.startswith(('<|"|', '<|\\"|')) or value.endswith(('|"|>', '|\\"|>'))
    if half_a_delimiter or text.has_token(value):
        raise BadCallError("an argument holds a control token; write quotes as plain characters")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise BadCallError("an argument is not valid Unicode")
    return value
