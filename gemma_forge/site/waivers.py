"""Exceptions on record: rules that are scanned, never changed, and stay open."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

import yaml
from dateutil import parser as dates

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap.names import suggestion
from gemma_forge.scap.results import short_id
from gemma_forge.settings import ENCODING

FORMAT = "1"
LARGEST_FILE = 256 << 10
LARGEST_TEXT = 2 << 20  # all texts together, with every alias written out
DEEPEST = 20
_COMMENT = re.compile(r"\s+#\w")
_FIELDS = ("rule", "reason", "approver", "expires")
_OTHER_NAMES = {"stig_id": "rule", "expiry": "expires"}
_SHAPE = "Give each waiver `rule`, `reason`, `approver` and `expires`, as docs/control.md shows."


@dataclass(frozen=True)
class Waiver:
    name: str  # of a rule, or a STIG ID
    reason: str
    approver: str
    expires: date  # the last day on which it holds

    @property
    def has_expired(self) -> bool:
        return self.expires < date.today()

    @property
    def expiry_warning(self) -> str:
        return f"the waiver of {self.name} expired on {self.expires}. It does not hold."

    def __str__(self) -> str:
        return f"waived until {self.expires} by {self.approver}: {self.reason}"


def read(path: Path | None) -> list[Waiver]:
    if path is None:
        return []
    if path.stat().st_size > LARGEST_FILE:
        raise UsageError(f"{path} is larger than 256 KB.", "Set FORGE_WAIVERS to a waiver file.")
    try:
        return _Reader(path).waivers(path.read_text(ENCODING))
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise UsageError(
            f"{path}{f', line {mark.line + 1},' if mark else ''} is not YAML.",
            "Indent with spaces, and put a text that holds a colon in quotes.",
        ) from error


def unexpired(waivers: Sequence[Waiver], warn: Callable[[str], None]) -> list[Waiver]:
    holding = [waiver for waiver in waivers if not waiver.has_expired]
    renewed = {waiver.name.lower() for waiver in holding}
    for waiver in (waiver for waiver in waivers if waiver.name.lower() not in renewed):
        warn(waiver.expiry_warning)
    return holding


def by_rule(waivers: Sequence[Waiver], stig_ids: Mapping[str, Sequence[str]]) -> dict[str, Waiver]:
    """Given each rule's STIG IDs. Of several waivers for one rule, the longest counts."""
    covered: dict[str, list[str]] = defaultdict(list)
    for rule_id, ids in stig_ids.items():
        for name in (rule_id, *ids):
            covered[name.lower()].append(rule_id)
    waived: dict[str, Waiver] = {}
    for waiver in sorted(waivers, key=lambda waiver: waiver.expires):
        if (wanted := short_id(waiver.name.lower())) not in covered:
            raise UsageError(
                f"The waiver of {text.shorten(waiver.name, 60)!r} names no rule or STIG ID.",
                suggestion(
                    wanted[:200], [name for r, ids in stig_ids.items() for name in (r, *ids)]
                ),
            )
        waived |= dict.fromkeys(covered[wanted], waiver)
    return waived


def expired_by_rule(
    waivers: Sequence[Waiver], stig_ids: Mapping[str, Sequence[str]]
) -> dict[str, Waiver]:
    """An expired waiver may name a rule that the content no longer has."""
    known = {name.lower() for rule_id, ids in stig_ids.items() for name in (rule_id, *ids)}
    return by_rule(
        [w for w in waivers if w.has_expired and short_id(w.name.lower()) in known], stig_ids
    )


class _Reader:
    """Works on YAML's nodes: they know their lines, keep repeated keys, and are all text."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[str] = []
        self._text_left = LARGEST_TEXT
        # An alias is the same node again, so what was worked out for that node is kept.
        self._text = functools.cache(self._read_text)
        self._day = functools.cache(self._read_day)

    def waivers(self, written: str) -> list[Waiver]:
        self._lines = [*re.split("[\n\x85\u2028\u2029]", written), ""]  # as YAML counts them
        self._check_depth(written)
        if (listed := yaml.compose(written, yaml.CBaseLoader)) is None:
            return []
        if not isinstance(listed, yaml.SequenceNode):
            top = self._fields(listed, ("format", "waivers"))
            if "format" in top and self._text(top["format"]) != FORMAT:
                raise self._fault(top["format"], "the format is not 1", "Upgrade gemma-forge.")
            if "waivers" not in top or not top["waivers"].value:
                return []
            listed = top["waivers"]
        if not isinstance(listed, yaml.SequenceNode):
            raise self._fault(listed, "the waivers are not a list", "Begin each with `- rule:`.")
        return list(map(self._waiver, dict.fromkeys(listed.value)))

    def _check_depth(self, written: str) -> None:
        """libyaml is many times quicker than PyYAML's own parser, but composes by recursion."""
        depth = 0
        for event in yaml.parse(written, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST:
                raise self._fault(event, "this is nested too deeply", _SHAPE)

    def _waiver(self, node: yaml.Node) -> Waiver:
        fields = self._fields(node, _FIELDS)
        said = {name: self._text(value) for name, value in fields.items()}
        self._text_left -= sum(map(len, said.values()))
        if self._text_left < 0:
            raise self._fault(node, "aliases repeat more than 2 MB of text", "Shorten the reasons.")
        if missing := [name for name in _FIELDS if not said.get(name)]:
            raise self._fault(node, f"the waiver has no `{missing[0]}`", _SHAPE)
        for value in (fields["reason"], fields["approver"]):
            if _COMMENT.match(self._lines[value.end_mark.line], value.end_mark.column):
                raise self._fault(value, "the # would cut the text off", "Put it in quotes.")
        return Waiver(said["rule"], said["reason"], said["approver"], self._day(fields["expires"]))

    def _fields(self, node: yaml.Node, known: Sequence[str]) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise self._fault(node, "this is not a waiver", _SHAPE)
        fields = {}
        for key, value in node.value:
            name = re.sub("[ -]", "_", self._text(key).lower())
            if (name := _OTHER_NAMES.get(name, name)) not in known:
                cure = f"Use one of these here: {', '.join(known)}."
                raise self._fault(key, f"`{text.shorten(name, 30)}` is unknown", cure)
            if name in fields:
                raise self._fault(key, f"`{name}` comes twice", "Begin each waiver with a dash.")
            fields[name] = value
        return fields

    def _read_text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._fault(node, "this is not a single text", "Put it in quotes.")
        return text.printable(text.without_credentials(" ".join(node.value.split())))

    def _read_day(self, node: yaml.Node) -> date:
        written, cure = self._text(node), "Write it as YYYY-MM-DD."
        if len(written) > 100:
            raise self._fault(node, f"{written[:40]!r} is not a date", cure)
        year_first = bool(re.match(r"\d{4}", written))
        try:
            # A part that is missing comes from the default, and so differs between the two.
            one = dates.parse(written, default=datetime(2000, 1, 1))
            other = dates.parse(written, default=datetime(2004, 3, 3), dayfirst=not year_first)
        except (ValueError, ArithmeticError) as error:
            raise self._fault(node, f"{written[:40]!r} is not a date", cure) from error
        has_year = str(one.year) in written or re.fullmatch(
            r"\d\d?[ -]?[A-Za-z]{3,}[ -]?\d\d", written
        )
        if one.date() != other.date() or not has_year:
            raise self._fault(node, f"{written[:40]!r} could mean more than one day", cure)
        return one.date()

    def _fault(self, node: yaml.Node | yaml.Event, what: str, cure: str) -> UsageError:
        assert node.start_mark
        return UsageError(f"{self._path}, line {node.start_mark.line + 1}: {what}.", cure)
