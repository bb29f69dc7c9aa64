"""Read a YAML file that a person wrote, as nodes: they know their lines, and are all text."""

import difflib
import functools
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path

import yaml
from dateutil import parser as dates

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.settings import ENCODING

FORMAT = "1"
LARGEST_FILE = 256 << 10
LARGEST_TEXT = 2 << 20  # all texts together, with every alias written out
DEEPEST = 20
_COMMENT = re.compile(r"\s+#\w")


class NodeReader:
    """`setting` names the file, and `shape` says how one of its entries is written."""

    def __init__(self, path: Path, setting: str, shape: str) -> None:
        self._path = path
        self._setting = setting
        self._shape = shape
        self._lines: list[str] = []
        self._text_left = LARGEST_TEXT
        # An alias is the same node again, so what was worked out for that node is kept.
        self.text = functools.cache(self._read_text)
        self.day = functools.cache(self._read_day)

    def top(self) -> yaml.Node | None:
        path = self._path
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is larger than 256 KB.", f"Check {self._setting}.")
        try:
            written = path.read_text(ENCODING)
            self._lines = [*re.split("[\n\x85\u2028\u2029]", written), ""]  # as YAML counts them
            self._check_depth(written)
            top: yaml.Node | None = yaml.compose(written, yaml.CBaseLoader)
        except UnicodeError as error:
            raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            raise UsageError(
                f"{path}{f', line {mark.line + 1},' if mark else ''} is not YAML.",
                "Indent with spaces, and put a text that holds a colon in quotes.",
            ) from error
        return top

    def _check_depth(self, written: str) -> None:
        """libyaml is many times quicker than PyYAML's own parser, but composes by recursion."""
        depth = 0
        for event in yaml.parse(written, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST:
                raise self.fault(event, "this is nested too deeply", self._shape)

    def check_format(self, top: Mapping[str, yaml.Node]) -> None:
        if "format" in top and self.text(top["format"]) != FORMAT:
            raise self.fault(top["format"], "the format is not 1", "Upgrade gemma-forge.")

    def fields(
        self, node: yaml.Node, what: str, known: Sequence[str], other_names: Mapping[str, str]
    ) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise self.fault(node, f"this is not {what}", self._shape)
        fields = {}
        for key, value in node.value:
            name = re.sub("[ -]", "_", self.text(key).lower())
            if (name := other_names.get(name, name)) not in known:
                near = "".join(
                    f"Did you mean `{n}`? " for n in difflib.get_close_matches(name[:99], known, 1)
                )
                cure = f"{near}Use one of these here: {', '.join(known)}."
                raise self.fault(key, f"`{text.shorten(name, 30)}` is unknown", cure)
            if name in fields:
                cure = "Give it once. In a list, begin each entry with a dash."
                raise self.fault(key, f"`{name}` comes twice", cure)
            fields[name] = value
        return fields

    def entry(
        self, node: yaml.Node, noun: str, names: Sequence[str], other_names: Mapping[str, str]
    ) -> dict[str, yaml.Node]:
        """A mapping in which each of these names has a text."""
        article = "an" if noun[0] in "aeiou" else "a"
        fields = self.fields(node, f"{article} {noun}", names, other_names)
        self._text_left -= sum(len(self.text(value)) for value in fields.values())
        if self._text_left < 0:
            raise self.fault(node, "aliases repeat more than 2 MB of text", "Shorten the texts.")
        if missing := [name for name in names if name not in fields or not self.text(fields[name])]:
            raise self.fault(node, f"the {noun} has no `{missing[0]}`", self._shape)
        return fields

    def prose(self, node: yaml.Node) -> str:
        if _COMMENT.match(self._lines[node.end_mark.line], node.end_mark.column):
            raise self.fault(node, "the # would cut the text off", "Put it in quotes.")
        return self.text(node)

    def raw(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.fault(node, "this is not a single text", "Put it in quotes.")
        return str(node.value).strip()

    def _read_text(self, node: yaml.Node) -> str:
        return text.printable(text.without_credentials(" ".join(self.raw(node).split())))

    def _read_day(self, node: yaml.Node) -> date:
        written, cure = self.text(node), "Write it as YYYY-MM-DD."
        if len(written) > 100:
            raise self.fault(node, f"{written[:40]!r} is not a date", cure)
        year_first = bool(re.match(r"\d{4}", written))
        try:
            # A part that is missing comes from the default, and so differs between the two.
            one = dates.parse(written, default=datetime(2000, 1, 1))
            other = dates.parse(written, default=datetime(2004, 3, 3), dayfirst=not year_first)
        except (ValueError, ArithmeticError) as error:
            raise self.fault(node, f"{written[:40]!r} is not a date", cure) from error
        has_year = str(one.year) in written or re.fullmatch(
            r"\d\d?[ -]?[A-Za-z]{3,}[ -]?\d\d", written
        )
        if one.date() != other.date() or not has_year:
            raise self.fault(node, f"{written[:40]!r} could mean more than one day", cure)
        return one.date()

    def place(self, node: yaml.Node | yaml.Event) -> str:
        assert node.start_mark
        return f"{self._path}, line {node.start_mark.line + 1}"

    def fault(self, node: yaml.Node | yaml.Event, what: str, cure: str) -> UsageError:
        return UsageError(f"{self.place(node)}: {what}.", cure)
