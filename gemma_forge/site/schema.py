"""Check a YAML file against a pydantic model, and report the first mistake with its line.

A `Section` is the model of one YAML mapping. Its fields use the types below, such as `Text`, `Day`
and `Entries`, which turn YAML nodes into values. `validate` checks a whole file.

A small file can repeat one value many thousand times through aliases. So a list takes each node
only once, a text is worked out only once, and all texts together have a limit.
"""

import difflib
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Annotated, ClassVar, Self, TypeVar

import yaml
from dateutil import parser as dates
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    FailFast,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.site.yaml_file import YamlFile

FORMAT = "1"
LARGEST_TEXT = 2 << 20  # all texts together, with every alias written out
_DATE_CURE = "Write it as YYYY-MM-DD."

T = TypeVar("T")
S = TypeVar("S", bound="Section")


class SchemaError(ValueError):
    """A validator found a mistake. Without a `node`, it is in the field that was being checked.

    The cause is shown to the user, so it may quote a value only after `display_text`.
    """

    def __init__(self, cause: str, cure: str, node: yaml.Node | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.cure = cure
        self.node = node


@dataclass
class _Context:
    """What the validators share while one file is checked."""

    file: YamlFile
    texts: dict[yaml.Node, str] = field(default_factory=dict)
    text_length: int = 0

    def text(self, node: yaml.Node) -> str:
        if node not in self.texts:
            self.texts[node] = display_text(node)
        return self.texts[node]


def _context(info: ValidationInfo) -> _Context:
    assert isinstance(info.context, _Context)
    return info.context


def count_texts(mapping: yaml.MappingNode, info: ValidationInfo) -> None:
    """Add the mapping's keys and texts to the file's total, and raise if that is over the limit."""
    context = _context(info)
    for pair in mapping.value:
        context.text_length += sum(len(n.value) for n in pair if isinstance(n, yaml.ScalarNode))
    if context.text_length > LARGEST_TEXT:
        raise SchemaError("aliases repeat more than 2 MB of text", "Shorten the texts.", mapping)


class Section(BaseModel, frozen=True, extra="forbid"):
    """The model of a YAML mapping. A key may be written in any case, and with spaces or dashes."""

    noun: ClassVar[str]  # what messages call the mapping, such as "waiver"
    synonyms: ClassVar[Mapping[str, str]] = {}  # other keys that people write, with their fields
    blanks: ClassVar[tuple[str, ...]] = ("",)  # a key with one of these values counts as left out
    never_blank: ClassVar[tuple[str, ...]] = ()  # but for these, whose validators refuse that

    _nodes: Mapping[str, yaml.Node] = PrivateAttr()

    def node_of(self, name: str) -> yaml.Node:
        """Return the node of a field that was given, for a message about its line."""
        return self._nodes[name]

    @model_validator(mode="wrap")
    @classmethod
    def _from_node(
        cls, node: yaml.Node, check: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """Let pydantic check the mapping's fields, and give its first complaint a line."""
        context = _context(info)
        if not isinstance(node, yaml.MappingNode):
            article = "an" if cls.noun[0] in "aeiou" else "a"
            raise SchemaError(f"this is not {article} {cls.noun}", context.file.advice, node)
        count_texts(node, info)
        keys, values = cls._nodes_by_name(node, context)
        try:
            section = check(values)
        except ValidationError as error:
            # A misspelled key also shows up as a missing one, so unknown keys come first.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                raise cls._unknown_key(name, keys[name]) from None
            if first["type"] == "missing":
                cause = f"the {cls.noun} has no `{name}`"
                raise SchemaError(cause, context.file.advice, node) from None
            mistake = _mistake_in(first, context.file)
            raise SchemaError(mistake.cause, mistake.cure, mistake.node or values[name]) from None
        section._nodes = values
        return section

    @classmethod
    def _nodes_by_name(
        cls, mapping: yaml.MappingNode, context: _Context
    ) -> tuple[dict[str, yaml.Node], dict[str, yaml.Node]]:
        """Return the nodes of the keys, and those of the values that are given, by field name."""
        keys, values, known = {}, {}, cls.model_fields
        for key, value in mapping.value:
            name = re.sub("[ -]", "_", context.text(key).lower())
            name = cls.synonyms.get(name, name)
            if name in keys:
                cure = "Give it once. In a list, begin each entry with a dash."
                raise SchemaError(f"`{text.shorten(name, 30)}` comes twice", cure, key)
            keys[name] = key
            is_blank = isinstance(value, yaml.ScalarNode) and value.value.strip() in cls.blanks
            if name not in known or not is_blank or name in cls.never_blank:
                values[name] = value
        return keys, values

    @classmethod
    def _unknown_key(cls, name: str, key: yaml.Node) -> SchemaError:
        cure = f"Use one of these here: {', '.join(cls.model_fields)}."
        if similar := difflib.get_close_matches(name[:99], cls.model_fields, 1):
            cure = f"Did you mean `{similar[0]}`? {cure}"
        return SchemaError(f"`{text.shorten(name, 30)}` is unknown", cure, key)


def validate(file: YamlFile, model: type[S], root: yaml.Node) -> S:
    """Check the file's top node against the model. The first mistake raises UsageError."""
    try:
        return model.model_validate(root, context=_Context(file))
    except ValidationError as error:
        mistake = _mistake_in(error.errors()[0], file)
        # pydantic's own error is left out, because it quotes the input, which may be a secret.
        place = file.place(mistake.node or root)
        raise UsageError(f"{place}: {mistake.cause}.", mistake.cure) from None


def _mistake_in(details: ErrorDetails, file: YamlFile) -> SchemaError:
    """Return the error that one of our validators raised, or else pydantic's words as one."""
    raised = details.get("ctx", {}).get("error")
    return raised if isinstance(raised, SchemaError) else SchemaError(details["msg"], file.advice)


def exact_text(node: yaml.Node) -> str:
    """Return a scalar as it was written. It may hold a secret, so no message may quote it."""
    if not isinstance(node, yaml.ScalarNode):
        raise SchemaError("this is not a single text", "Put it in quotes.", node)
    return str(node.value).strip()


def display_text(node: yaml.Node) -> str:
    """Return a scalar on one line, without credentials and control characters."""
    return text.printable(text.without_credentials(" ".join(exact_text(node).split())))


def items_of(node: yaml.Node) -> list[yaml.Node]:
    """Return a list's items, without the aliases that repeat one. Any other node is one item."""
    return list(dict.fromkeys(node.value)) if isinstance(node, yaml.SequenceNode) else [node]


def _text(node: yaml.Node, info: ValidationInfo) -> str:
    return _context(info).text(node)


def _prose(node: yaml.Node, info: ValidationInfo) -> str:
    if _context(info).file.is_cut_off_by_comment(node):
        raise SchemaError("the # would cut the text off", "Put it in quotes.")
    return _text(node, info)


def command(node: yaml.Node, info: ValidationInfo) -> str:
    """Return a shell command as it was written, and refuse one of which YAML has dropped a part.

    It may hold a secret, so no message quotes it.
    """
    written, file = exact_text(node), _context(info).file
    if file.has_tag(node):
        raise SchemaError("YAML would drop the ! from the command", "Put it in quotes.", node)
    if file.is_cut_off_by_comment(node):
        cure = "Put it in quotes, or put a space after the # of a comment."
        raise SchemaError("the # would cut the command off", cure, node)
    if "\0" in written:
        raise SchemaError("the command holds a null character", "Put it in single quotes.", node)
    return written


def day(node: yaml.Node, info: ValidationInfo) -> date:
    return _parse_day(_text(node, info))


@functools.lru_cache
def _parse_day(written: str) -> date:
    """Read a date in any common spelling, and refuse one that could mean two different days."""
    no_date = SchemaError(f"{written[:40]!r} is not a date", _DATE_CURE)
    if len(written) > 100:
        raise no_date
    year_first = bool(re.match(r"\d{4}", written))
    try:
        # A part that is missing comes from the default, and so differs between the two.
        one = dates.parse(written, default=datetime(2000, 1, 1))
        other = dates.parse(written, default=datetime(2004, 3, 3), dayfirst=not year_first)
    except (ValueError, ArithmeticError) as error:
        raise no_date from error
    has_year = str(one.year) in written or re.fullmatch(r"\d\d?[ -]?[A-Za-z]{3,}[ -]?\d\d", written)
    if one.date() != other.date() or not has_year:
        raise SchemaError(f"{written[:40]!r} could mean more than one day", _DATE_CURE)
    return one.date()


def _known_format(version: str) -> str:
    if version != FORMAT:
        raise SchemaError(f"the format is not {FORMAT}", "Upgrade gemma-forge.")
    return version


Text = Annotated[str, BeforeValidator(_text)]
Prose = Annotated[str, BeforeValidator(_prose)]  # a text that must not have lost its end to a `#`
Day = Annotated[date, BeforeValidator(day)]
Format = Annotated[Text, AfterValidator(_known_format)]
Entries = Annotated[tuple[T, ...], FailFast(), BeforeValidator(items_of)]  # one entry needs no dash
