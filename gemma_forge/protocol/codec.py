"""Convert typed values to JSON data and back, guided by their type hints.

- A dataclass is an object. A missing key takes its field's default, and an unknown key is ignored.
- A union of dataclasses is such an object with its class's name under the key `type`.
- A NamedTuple, tuple, list, Sequence or set is an array. A Sequence is decoded as a tuple.
- A dict or Mapping is an object, so its keys must be strings or enums of strings.
- An Enum is its value, and bytes are compressed and then written in base64.

A file name that is not UTF-8 survives as long as `json.dumps` keeps its default of ASCII output.
"""

from __future__ import annotations

import ast
import base64
import dataclasses
import enum
import functools
import sys
import types
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from gemma_forge.protocol.screening import Screening

T = TypeVar("T")
Screen = Callable[[str, Screening], str]  # alters a text as its declaration asks

_UNIONS = (Union, getattr(types, "UnionType", Union))
_NONE = type(None)
_TAG = "type"


class DecodeError(ValueError):
    """JSON data does not have the shape that its type requires."""


def to_json(value: object) -> Any:
    """Return a dataclass as JSON data."""
    return encode(type(value), value)


def from_json(kind: type[T], data: object) -> T:
    """Build a value of the type from JSON data, or raise `DecodeError`."""
    return cast(T, decode(kind, data))


def encode(hint: Any, value: Any) -> Any:
    """Return the JSON data for a value of the hinted type."""
    origin, arguments = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin is Annotated:
        return encode(arguments[0], value)
    if origin in _UNIONS:
        members = [member for member in arguments if member is not _NONE]
        if len(members) == 1:
            return encode(members[0], value)
        return {**to_json(value), _TAG: type(value).__name__}
    if origin in (dict, Mapping):
        return {encode(arguments[0], k): encode(arguments[1], v) for k, v in value.items()}
    if origin in (set, frozenset):
        return sorted(encode(arguments[0], item) for item in value)
    if origin in (tuple, list, Sequence):
        return list(map(encode, _item_hints(hint, len(value)), value))
    if _is_dataclass(hint):
        return {name: encode(own, getattr(value, name)) for name, own in _fields(hint).items()}
    if _is_named_tuple(hint):
        return list(map(encode, _fields(hint).values(), value))
    if isinstance(value, enum.Enum):
        return value.value
    if hint is bytes:
        return base64.b64encode(zlib.compress(value, 1)).decode()
    return value


def decode(hint: Any, data: object, screen: Screen | None = None) -> Any:
    """Build a value of the hinted type from JSON data. `screen` is applied to every string."""
    try:
        return _decode(hint, data, screen or _unchanged, Screening.FULL)
    except (TypeError, ValueError, KeyError, zlib.error) as error:
        raise DecodeError(f"{type(error).__name__}: {error}") from error


def _decode(hint: Any, data: object, screen: Screen, screening: Screening) -> Any:
    def inner(own_hint: Any, own_data: object) -> Any:
        return _decode(own_hint, own_data, screen, Screening.FULL)

    origin, arguments = get_origin(hint), get_args(hint)
    if hint is str:
        return screen(_expect(str, data), screening)
    if origin is Annotated:
        if arguments[1] is Screening.AS_ONE_TEXT:
            lines = [_expect(str, line) for line in _expect(list, data)]
            screened = screen("\n".join(lines), Screening.AS_ONE_TEXT)
            return tuple(screened.split("\n")) if lines else ()
        return _decode(arguments[0], data, screen, arguments[1])
    if origin in _UNIONS:
        return inner(_member_for(arguments, data), data)
    if origin in (dict, Mapping):
        items = _expect(dict, data).items()
        return {inner(arguments[0], key): inner(arguments[1], item) for key, item in items}
    if origin in (tuple, list, Sequence, set, frozenset):
        listed = _expect(list, data)
        container = tuple if origin is Sequence else origin
        return container(map(inner, _item_hints(hint, len(listed)), listed))
    if origin is Literal:
        if data not in arguments:
            raise ValueError(f"expected one of {arguments}")
        return data
    if _is_dataclass(hint):
        given = _expect(dict, data)
        own = {
            name: inner(one, given[name]) for name, one in _fields(hint).items() if name in given
        }
        return cast(Any, hint)(**own)
    if _is_named_tuple(hint):
        return hint(*map(inner, _fields(hint).values(), _expect(list, data)))
    return _decode_scalar(hint, data)


def _decode_scalar(hint: Any, data: object) -> object:
    if hint is bytes:
        return zlib.decompress(base64.b64decode(_expect(str, data)))
    if hint is float and isinstance(data, int):
        return data
    if hint in (bool, int, float, _NONE):
        return _expect(hint, data)
    if isinstance(hint, enum.EnumMeta):
        return hint(data)
    raise NotImplementedError(f"the codec does not support {hint}")


def _expect(kind: type[T], data: object) -> T:
    if not isinstance(data, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(data).__name__}")
    return data


def _unchanged(text: str, _: Screening) -> str:
    return text


def _member_for(members: Sequence[Any], data: object) -> Any:
    """Return the member of a union that the data belongs to."""
    if data is None and _NONE in members:
        return _NONE
    others = [member for member in members if member is not _NONE]
    if len(others) == 1:
        return others[0]
    return {member.__name__: member for member in others}[_expect(dict, data)[_TAG]]


def _item_hints(hint: Any, length: int) -> Sequence[Any]:
    """Return the hint for each item of a collection of that length."""
    arguments = get_args(hint)
    if get_origin(hint) is not tuple or arguments[-1] is ...:
        return [arguments[0]] * length
    if length != len(arguments):
        raise ValueError(f"expected {len(arguments)} items, not {length}")
    return arguments


def _is_dataclass(hint: Any) -> bool:
    return dataclasses.is_dataclass(hint)


def _is_named_tuple(hint: Any) -> bool:
    return hasattr(hint, "_fields")


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    """Return the type of each field of a dataclass or a NamedTuple, in order."""
    names = kind._fields if _is_named_tuple(kind) else [f.name for f in dataclasses.fields(kind)]
    hints = {}
    for name in names:
        owner = next(base for base in kind.__mro__ if name in getattr(base, "__annotations__", ()))
        hints[name] = _evaluate(owner.__annotations__[name], owner.__module__)
    return hints


def _evaluate(annotation: Any, module: str) -> Any:
    """Turn an annotation's text into a type. Python 3.9's `get_type_hints` fails on `X | None`."""
    source = getattr(annotation, "__forward_arg__", annotation)  # NamedTuple wraps the text
    if not isinstance(source, str):
        return annotation
    tree = ast.fix_missing_locations(_SpellOutUnions().visit(ast.parse(source, mode="eval")))
    return eval(compile(tree, module, "eval"), vars(sys.modules[module]), {"Union": Union})


class _SpellOutUnions(ast.NodeTransformer):
    """Rewrites `X | Y` as `Union[X, Y]`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        members = ast.Tuple([self.visit(node.left), self.visit(node.right)], ast.Load())
        return ast.Subscript(ast.Name("Union", ast.Load()), members, ast.Load())
