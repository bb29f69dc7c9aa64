"""Read the waiver file, and match its waivers to a host's rules.

A waived rule is still scanned, and stays Open in the checklist. No run changes it, or, if the
waiver has exceptions, those accounts and paths.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, ClassVar

import yaml
from pydantic import BeforeValidator

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.protocol.addresses import names_host
from gemma_forge.protocol.places import normalised
from gemma_forge.scap.content.names import suggestion
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.site import schema
from gemma_forge.site.schema import Day, Entries, Format, Prose, SchemaError, Section, Text
from gemma_forge.site.yaml_file import YamlFile

_ADVICE = (
    "Give each waiver `rule`, `reason`, `approver` and `expires`, "
    "as docs/reference/control.md shows."
)
_MOST_NAMES = 1000
_HOST = re.compile(r"[\w.:*?-]{1,253}", re.ASCII)
_NO_NAMES = {"all", "any", "every", "not", "no", "except", "but", "and", "or", "only"}
_ACCOUNT = re.compile(r"%?\w[\w.-]{0,31}\$?", re.ASCII)
_PATH = re.compile(r"/[^*?\x00-\x1f]{1,4000}")

NamesByRule = Mapping[str, Sequence[str]]  # each rule's other names: STIG IDs and V-numbers


@dataclass(frozen=True)
class Waiver:
    """An approved exception: the rule may go on failing until the waiver expires."""

    name: str  # of a rule, or a STIG ID or a V-number
    reason: str
    approver: str
    expires: date  # the last day on which it holds
    hosts: tuple[str, ...] = ()  # names or globs; none means all hosts
    exceptions: tuple[str, ...] = ()  # accounts and paths; none means the whole rule
    mitigation: str = ""  # for the POA&M
    completion: date | None = None  # the POA&M's scheduled completion date

    @property
    def has_expired(self) -> bool:
        return self.expires < date.today()

    @property
    def expiry_warning(self) -> str:
        return f"the waiver of {self.name} expired on {self.expires}. It does not hold."

    def as_entry(self) -> dict[str, object]:
        """Return the waiver as the file has it."""
        narrowing = {"hosts": list(self.hosts), "except": list(self.exceptions)}
        for_poam = {"mitigation": self.mitigation, "completion": self.completion}
        return {
            "rule": self.name,
            **{key: value for key, value in narrowing.items() if value},
            "reason": self.reason,
            "approver": self.approver,
            "expires": self.expires,
            **{key: value for key, value in for_poam.items() if value},
        }

    def __str__(self) -> str:
        only = f" for {', '.join(self.exceptions)}" if self.exceptions else ""
        return f"waived{only} until {self.expires} by {self.approver}: {self.reason}"


def _listed(node: yaml.Node, key: str) -> list[tuple[str, yaml.Node]]:
    """Return the names in a list, or in one line with commas, each with its node.

    An empty list is refused, since leaving the key out would widen the waiver.
    """
    is_list = isinstance(node, yaml.SequenceNode)
    names = [
        (name.strip(), item)
        for item in schema.items_of(node)
        for name in ([schema.exact_text(item)] if is_list else schema.exact_text(item).split(","))
    ]
    if not any(name not in ("", "~", "null") for name, _ in names):
        raise SchemaError(f"`{key}` is empty", "List the names, or take the key out.")
    if words := _NO_NAMES.intersection(
        " ".join(name for name, _ in names if "/" not in name).lower().split()
    ):
        cause = f"`{key}` takes only names, and not the word `{min(words)}`"
        raise SchemaError(cause, "List each one. For all of them, take the key out.")
    if len(names) > _MOST_NAMES:
        raise SchemaError(f"`{key}` has {len(names)} names", f"Give at most {_MOST_NAMES}.")
    return [(name, item) for name, item in names if name]


def _hosts(node: yaml.Node) -> tuple[str, ...]:
    found = []
    for written, item in _listed(node, "hosts"):
        if not all(map(_HOST.fullmatch, written.split())):
            cause = f"{schema.display_text(item)[:80]!r} is not a host"
            raise SchemaError(cause, "Give its name or address, such as db1 or `db*`.", item)
        found += [name.lower().removesuffix(".") for name in written.split()]
    return tuple(dict.fromkeys(found))


def _exceptions(node: yaml.Node) -> tuple[str, ...]:
    found = []
    for written, item in _listed(node, "except"):
        is_path = _PATH.fullmatch(written) and " /" not in written and "/../" not in f"{written}/"
        if is_path and normalised(written) != "/":
            found.append(normalised(written))
        elif all(map(_ACCOUNT.fullmatch, written.split())):
            found += written.split()
        else:
            cause = f"{schema.display_text(item)[:80]!r} is not one account or one full path"
            raise SchemaError(cause, "Put commas between them, and use no wildcard.", item)
    return tuple(dict.fromkeys(found))


class WaiverEntry(Section, frozen=True):
    """The schema of one waiver in the file."""

    noun: ClassVar[str] = "waiver"
    synonyms: ClassVar[Mapping[str, str]] = {
        "stig_id": "rule",
        "expiry": "expires",
        "host": "hosts",
        "except": "exceptions",
        "mitigations": "mitigation",
        "scheduled_completion_date": "completion",
    }
    never_blank: ClassVar[tuple[str, ...]] = ("hosts", "exceptions")

    rule: Text
    reason: Prose
    approver: Prose
    expires: Day
    hosts: Annotated[tuple[str, ...], BeforeValidator(_hosts)] = ()
    exceptions: Annotated[tuple[str, ...], BeforeValidator(_exceptions)] = ()
    mitigation: Prose = ""
    completion: Annotated[date | None, BeforeValidator(schema.day)] = None


def _must_be_a_list(node: yaml.Node) -> yaml.Node:
    if isinstance(node, yaml.SequenceNode):
        return node
    if not node.value:  # `{}`
        return yaml.SequenceNode(node.tag, [])
    raise SchemaError("the waivers are not a list", "Begin each with `- rule:`.")


class WaiverFile(Section, frozen=True):
    """The schema of the whole file."""

    noun: ClassVar[str] = "waiver"

    format: Format = schema.FORMAT
    waivers: Annotated[Entries[WaiverEntry], BeforeValidator(_must_be_a_list)] = ()


def read(path: Path | None) -> list[Waiver]:
    """Return the file's waivers, expired ones included. Without a file there are none."""
    if path is None:
        return []
    file = YamlFile(path, "FORGE_WAIVERS", _ADVICE)
    root = file.root
    if root is None:
        return []
    if isinstance(root, yaml.SequenceNode):  # the list alone stands for `waivers:` with that list
        root = yaml.MappingNode("", [(yaml.ScalarNode("", "waivers"), root)], root.start_mark)
    entries = (dict(entry) for entry in schema.validate(file, WaiverFile, root).waivers)
    return [Waiver(entry.pop("rule"), **entry) for entry in entries]


def for_host(waivers: Sequence[Waiver], host_names: Collection[str]) -> list[Waiver]:
    """Return the waivers that are for all hosts, or for one with any of these names."""
    return [w for w in waivers if not w.hosts or any(names_host(h, host_names) for h in w.hosts)]


def unexpired(waivers: Sequence[Waiver], warn: Callable[[str], None]) -> list[Waiver]:
    """Return the waivers that still hold. Warn of each expired one that was not renewed."""
    for waiver in lapsed(waivers):
        warn(waiver.expiry_warning)
    return [waiver for waiver in waivers if not waiver.has_expired]


def lapsed(waivers: Sequence[Waiver]) -> list[Waiver]:
    """Return the waivers that have expired and were not renewed."""
    renewed = {(w.name.lower(), w.exceptions) for w in waivers if not w.has_expired}
    return [
        waiver
        for waiver in waivers
        if renewed.isdisjoint((waiver.name.lower(), own) for own in ((), waiver.exceptions))
    ]


def all_by_rule(waivers: Sequence[Waiver], known: NamesByRule) -> dict[str, list[Waiver]]:
    """Return each waived rule's waivers. One that names no known rule raises UsageError."""
    covered: dict[str, list[str]] = defaultdict(list)
    for rule_id, names in known.items():
        for name in (rule_id, *names):
            covered[name.lower()].append(rule_id)
    found = defaultdict(list)
    for waiver in waivers:
        if (wanted := short_id(waiver.name.lower())) not in covered:
            raise UsageError(
                f"The waiver of {text.shorten(waiver.name, 60)!r} names no rule or STIG ID.",
                suggestion(wanted[:200], [n for r, names in known.items() for n in (r, *names)]),
            )
        for rule_id in covered[wanted]:
            found[rule_id].append(waiver)
    return dict(found)


def by_rule(waivers: Sequence[Waiver], known: NamesByRule) -> dict[str, Waiver]:
    """Return one waiver for each waived rule, given the waivers of one host."""
    return {rule_id: _as_one(own) for rule_id, own in all_by_rule(waivers, known).items()}


def _as_one(waivers: Sequence[Waiver]) -> Waiver:
    """Join the waivers of one rule.

    Of those for the whole rule, the one that expires last counts. Without one, the exceptions add
    up, and hold together until the first of them ends. Expired ones count only if all are.
    """
    by_exceptions = {w.exceptions: w for w in sorted(waivers, key=lambda one: one.expires)}
    parts = [w for w in by_exceptions.values() if not w.has_expired] or [*by_exceptions.values()]
    if whole := [waiver for waiver in parts if not waiver.exceptions]:
        return whole[0]

    def joined(texts: Sequence[str]) -> str:
        return "; ".join(dict.fromkeys(filter(None, texts)))

    return replace(
        min(parts, key=lambda waiver: waiver.expires),
        reason=joined([waiver.reason for waiver in parts]),
        approver=joined([waiver.approver for waiver in parts]),
        exceptions=tuple(dict.fromkeys(name for waiver in parts for name in waiver.exceptions)),
        mitigation=joined([waiver.mitigation for waiver in parts]),
        completion=max((w.completion for w in parts if w.completion), default=None),
    )


def of_known_rules(waivers: Sequence[Waiver], known: NamesByRule) -> list[Waiver]:
    """Leave out the waivers that name none of these rules."""
    names = {name.lower() for rule_id, own in known.items() for name in (rule_id, *own)}
    return [waiver for waiver in waivers if short_id(waiver.name.lower()) in names]
