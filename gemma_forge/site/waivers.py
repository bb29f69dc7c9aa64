"""Exceptions on record: rules that are scanned, never changed, and stay open."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import yaml

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap.content.names import suggestion
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.site.yaml_nodes import NodeReader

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
    reader = NodeReader(path, "FORGE_WAIVERS", _SHAPE) if path else None
    if not reader or (listed := reader.top()) is None:
        return []
    if not isinstance(listed, yaml.SequenceNode):
        top = reader.fields(listed, "a waiver", ("format", "waivers"), {})
        reader.check_format(top)
        if "waivers" not in top or not top["waivers"].value:
            return []
        listed = top["waivers"]
    if not isinstance(listed, yaml.SequenceNode):
        raise reader.fault(listed, "the waivers are not a list", "Begin each with `- rule:`.")
    return [_waiver(reader, node) for node in dict.fromkeys(listed.value)]


def _waiver(reader: NodeReader, node: yaml.Node) -> Waiver:
    found = reader.entry(node, "waiver", _FIELDS, _OTHER_NAMES)
    reason, approver = reader.prose(found["reason"]), reader.prose(found["approver"])
    return Waiver(reader.text(found["rule"]), reason, approver, reader.day(found["expires"]))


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
    return of_named([waiver for waiver in waivers if waiver.has_expired], stig_ids)


def of_named(waivers: Sequence[Waiver], stig_ids: Mapping[str, Sequence[str]]) -> dict[str, Waiver]:
    """As `by_rule`, but it passes over the waivers that name none of these rules."""
    known = {name.lower() for rule_id, ids in stig_ids.items() for name in (rule_id, *ids)}
    return by_rule([w for w in waivers if short_id(w.name.lower()) in known], stig_ids)
