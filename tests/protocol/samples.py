"""A sample of every request and reply, built from their type hints. It runs on Python 3.9 too."""

import dataclasses
import enum
import importlib
import json
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, get_args, get_origin

from gemma_forge.protocol import codec, messages
from gemma_forge.protocol.link import Request

ODD_TEXT = "caf\udce9 \x1b\r \u00e9"
SCALARS = {bool: True, int: 7, float: 1.5, bytes: b"\0\xff", type(None): None}


def request_types():
    """List what the helper answers. The twin's own processes have more requests among them."""
    for module in pkgutil.iter_modules(messages.__path__, f"{messages.__name__}."):
        importlib.import_module(module.name)
    kinds = Request.__subclasses__()
    return [kind for kind in kinds if kind.__module__.startswith(messages.__name__)]


def sample(hint, text=ODD_TEXT):
    """Return a value in which no optional part is missing, and every string is `text`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is str:
        return text
    if origin is Literal:
        return arguments[0]
    if origin is Annotated or origin in codec._UNIONS:
        return sample(arguments[0], text)
    if origin in (dict, Mapping):
        return {sample(arguments[0], text): sample(arguments[1], text)}
    if origin:
        container = tuple if origin is Sequence else origin
        return container(sample(one, text) for one in arguments if one is not ...)
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        return hint(**{name: sample(own, text) for name, own in codec._fields(hint).items()})
    return next(iter(hint)) if issubclass(hint, enum.Enum) else SCALARS[hint]


def sent(hint, value, screen=None):
    """Return the value as it arrives at the other end."""
    return codec.decode(hint, json.loads(json.dumps(codec.encode(hint, value)).encode()), screen)


def check_round_trips():
    for kind in request_types():
        for hint in (kind, kind.reply_type()):
            assert sent(hint, sample(hint)) == sample(hint), hint
    return len(request_types())
