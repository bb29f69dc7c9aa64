"""Read the waiver file, and match its waivers to rules.

A waived rule is still scanned, but no run changes it, and it stays Open in the checklist.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, ClassVar

import yaml
from pydantic import BeforeValidator

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap.content.names import suggestion
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.site import schema
from gemma_forge.site.schema import Day, Entries, Format, Prose, SchemaError, Section, Text
from gemma_forge.site.yaml_file import YamlFile

_ADVICE = "Give each waiver `rule`, `reason`, `approver` and `expires`, as docs/control.md shows."


@dataclass(frozen=True)
class Waiver:
    """An approved exception: the rule may go on failing until the waiver expires."""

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


class WaiverEntry(Section, frozen=True):
    """The schema of one waiver in the file."""

    noun: ClassVar[str] = "waiver"
    synonyms: ClassVar[Mapping[str, str]] = {"stig_id": "rule", "expiry": "expires"}

    rule: Text
    reason: Prose
    approver: Prose
    expires: Day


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
    entries = schema.validate(file, WaiverFile, root).waivers
    return [Waiver(entry.rule, entry.reason, entry.approver, entry.expires) for entry in entries]


def unexpired(waivers: Sequence[Waiver], warn: Callable[[str], None]) -> list[Waiver]:
    """Return the waivers that still hold. Warn of each expired one that was not renewed."""
    holding = [waiver for waiver in waivers if not waiver.has_expired]
    renewed = {waiver.name.lower() for waiver in holding}
    for waiver in (waiver for waiver in waivers if waiver.name.lower() not in renewed):
        warn(waiver.expiry_warning)
    return holding


def by_rule(waivers: Sequence[Waiver], stig_ids: Mapping[str, Sequence[str]]) -> dict[str, Waiver]:
    """Return the waiver of each waived rule. `stig_ids` has every known rule, with its STIG IDs.

    Of several waivers for one rule, the one that expires last counts. A waiver that names no known
    rule raises UsageError.
    """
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
    """Return each rule's expired waiver. One for a rule that the content has dropped is ignored."""
    return of_named([waiver for waiver in waivers if waiver.has_expired], stig_ids)


def of_named(waivers: Sequence[Waiver], stig_ids: Mapping[str, Sequence[str]]) -> dict[str, Waiver]:
    """Return the same as `by_rule`, but ignore the waivers that name none of these rules."""
    known = {name.lower() for rule_id, ids in stig_ids.items() for name in (rule_id, *ids)}
    return by_rule([w for w in waivers if short_id(w.name.lower()) in known], stig_ids)
