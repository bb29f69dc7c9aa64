"""Remove secrets from the host's replies. This is the one place where that happens.

Each text of a reply is treated as its type declares (`protocol/screening.py`). Files that come
back as bytes, such as the scanner's results, are not touched here: their parser must redact what it
quotes from them.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

from gemma_forge import text
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import Reply, Request
from gemma_forge.protocol.messages.inspection import FoundLine, Search
from gemma_forge.protocol.screening import Screening

T = TypeVar("T")
Redact = Callable[[str], str]


def read_reply(request: Request[Reply], data: object, redact: Redact) -> Reply:
    """Decode the reply to a request, without its secrets. Raises `codec.DecodeError`."""
    reply = codec.decode(request.reply_type(), data, partial(_screen, redact))
    if isinstance(request, Search):
        reply = _still_matching(reply, request.words)
    return cast(Reply, reply)


def redacted(value: T) -> T:
    """Remove the secrets from a part of a reply that came another way, as in a fetched scan."""
    return cast(T, codec.decode(type(value), codec.to_json(value), partial(_screen, text.redact)))


def _screen(redact: Redact, words: str, screening: Screening) -> str:
    if screening is Screening.NONE:
        return words
    if screening is Screening.ESCAPE_ONLY:
        return text.printable(words)
    return text.printable(redact(words))


def _still_matching(lines: tuple[FoundLine, ...], words: str) -> tuple[FoundLine, ...]:
    """Drop the lines that matched only inside a secret, or a search could confirm a guess at it."""
    return tuple(line for line in lines if words.lower() in line.text.lower())
